"""Activations as source text for C, CUDA, GLSL ES and WGSL."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nonlin.codegen.element import Element
from nonlin.codegen.text.dialects import GLSL, WGSL
from nonlin.codegen.text.names import check_prefix, identifier
from nonlin.engine import arrays
from nonlin.engine.ranges import check_float32
from nonlin.exporting.c_header import c_header
from nonlin.exporting.cuda_source import cuda_source
from nonlin.exporting.routine import Routine, Table
from nonlin.exporting.shaders import LocalSize, compute_shader, shader_functions
from nonlin.expr import program
from nonlin.formulas.rows import SCALE
from nonlin.functions.activation import Activation
from nonlin.functions.quantization import Quantized, scalar_parameters
from nonlin.functions.registry import get
from nonlin.functions.softmax import Softmaxes

_ELEMENTS = {"bfloat16": Element("bfloat", 16)} | {
    f"float{n}": Element("float", n) for n in (16, 32, 64)
}
_DTYPES = {
    "c": ["float32"],
    "cuda": [*_ELEMENTS],
    "glsl": ["float32", "float16"],
    "wgsl": ["float32", "float16"],
}

# What follows the prefix in the names that a file makes for itself, in any letter case.
_OWN_NAMES = re.compile(
    r"(from_)?bits|select|packet|prelude|(from|to)_b?float16|function(_count)?|apply(_backward)?"
    r"|(default_)?parameters|selftest(_wrong)?"
)
_SUFFIXES = re.compile(r"(_backward(_dx\d+)?)?(_b?f\d\d|_[iu]8)?")


def export(
    functions: Any,
    /,
    to: str,
    *,
    dtype: Any = "float32",
    backward: bool | None = None,
    fixed: bool = False,
    form: str = "kernel",
    local_size: int | Sequence[int] | None = None,
    selftest: bool = False,
    prefix: str = "nonlin",
    **parameters: Any,
) -> str:
    """Source text for `to`: "c", "cuda", "glsl" or "wgsl". It opens with its calling convention.

    `functions` is an activation or its name, a list of them, or a dict from the names to give them.
    C also takes softmax, log_softmax and the result of `quantize`.

    A parameter is an argument of the exported code, unless it is given here, or `fixed` fixes all
    at their defaults. A file has both passes, except a compute shader, which is the forward one
    unless `backward`. For shaders, `form="function"` gives just the functions.
    """
    element = _check_options(to, dtype, form, local_size, selftest, prefix)
    named = _named(functions)
    if unknown := set(parameters).difference(*(getattr(f, "defaults", ()) for f in named.values())):
        raise TypeError(f"{min(unknown)!r} is neither an option of export nor a parameter")
    one_pass = to in ("glsl", "wgsl") and form == "kernel"
    passes = 2 if backward or (backward is None and not one_pass) else 1
    groups = {
        name: _routines(f"{prefix}_{name}", f, to, fixed, parameters)[:passes]
        for name, f in named.items()
    }
    every = [function for group in groups.values() for function in group]
    routines = [function for function in every if isinstance(function, Routine)]
    for routine in routines:
        if routine.is_elementwise and element.bits < 64:
            check_float32(routine.program, routine.defaults.items())
    if to == "c":
        return c_header(groups, prefix, selftest)
    if to == "cuda":
        return cuda_source(routines, element)
    dialect = GLSL if to == "glsl" else WGSL
    if not one_pass:
        return shader_functions(dialect, routines)
    if len(groups) > 1:
        raise ValueError("a compute shader runs one function: export each, or use form='function'")
    return compute_shader(dialect, routines[-1], element, _local_size(local_size))


def _check_options(
    to: str, dtype: Any, form: str, local_size: object, selftest: bool, prefix: str
) -> Element:
    if to not in _DTYPES:
        raise ValueError(f"to must be one of {', '.join(_DTYPES)}, not {to!r}")
    shader, dtypes = to in ("glsl", "wgsl"), _DTYPES[to]
    if (name := getattr(dtype, "__name__", str(dtype))) not in dtypes:
        raise ValueError(f"dtype must be {' or '.join(dtypes)} for {to}, not {name}")
    if form not in (forms := ["kernel", *["function"] * shader]):
        raise ValueError(f"form must be {' or '.join(map(repr, forms))} for {to}, not {form!r}")
    if local_size is not None and not (shader and form == "kernel"):
        raise ValueError("local_size is for a compute shader: to='glsl' or 'wgsl'")
    if selftest and to != "c":
        raise ValueError("selftest is for to='c'")
    check_prefix(prefix)
    return _ELEMENTS[name]


def _named(functions: Any) -> dict[str, Any]:
    if not isinstance(functions, Mapping | list | tuple):
        functions = [functions]
    if not functions:
        raise ValueError("there must be at least one function to export")
    pairs = functions.items() if isinstance(functions, Mapping) else [(None, f) for f in functions]
    named: dict[str, Any] = {}
    for text, given in pairs:
        function = get(given) if isinstance(given, str) else given
        name = identifier(str(text or getattr(function, "name", ""))) or "activation"
        if _OWN_NAMES.fullmatch(name.lower()) or any(_clash(name, other) for other in named):
            raise ValueError(f"the name {name!r} is taken: pass a dict of names and functions")
        named[name] = function
    return named


def _clash(*names: str) -> bool:
    shorter, longer = sorted((name.lower() for name in names), key=len)
    return longer.startswith(shorter) and bool(_SUFFIXES.fullmatch(longer, len(shorter)))


def _routines(
    name: str, function: Any, to: str, fix_all: bool, given: Mapping[str, Any]
) -> Sequence[Routine | Table]:
    """The forward one, and any backward one."""
    own = {key: value for key, value in given.items() if key in getattr(function, "defaults", ())}
    if isinstance(function, Activation) and function.kind != "axis":
        return _elementwise(
            name, function.with_defaults(**own), function.defaults if fix_all else own
        )
    if (
        to == "c"
        and isinstance(getattr(function, "family", None), Softmaxes)
        and function.formula.is_one_to_one
    ):
        return _softmax(name, function.with_defaults(**own))
    if to == "c" and isinstance(function, Quantized):
        scales = f"(scale, zero point) {tuple(function.input)} in, {tuple(function.output)} out"
        return [Table(name, function.table, scales)]
    more = ", softmax, log_softmax and quantized ones" if to == "c" else ""
    raise TypeError(f"{to} export takes elementwise activations{more}, not {function!r}")


def _elementwise(name: str, activation: Activation, fixed: Mapping[str, Any]) -> list[Routine]:
    formula = activation.formula
    leaves, count = formula.signature.leaves, len(formula.signature.inputs)
    defaults = dict(zip(leaves[count:], scalar_parameters(activation), strict=True))
    held = {
        leaves[i]: defaults[leaves[i]] for key in fixed for i in formula.signature.positions(key)
    }
    first, second = (
        replace(p, arguments=tuple(x for x in p.arguments if x not in held), fixed=held)
        for p in (program.forward(formula), program.backward(formula, range(count)))
    )
    forward = Routine.forward(name, first, defaults, set(leaves[:count]))
    return [forward, forward.backward(second)]


def _softmax(name: str, function: Activation) -> list[Routine]:
    """Its scale is always fixed."""
    scale = arrays.as_real("scale", function.defaults["scale"])
    function([0.0], axis=0)  # checks the scale
    values, form = [scale] * (scale != 1), function.formula
    first = program.forward(form).fixing(values)
    forward = Routine.forward(name, first, {SCALE: scale}, set(first.arguments))
    return [forward, forward.backward(program.backward(form, [0]).fixing(values))]


def _local_size(size: Any) -> LocalSize:
    sizes = [64] if size is None else [*size] if isinstance(size, list | tuple) else [size]
    if not 1 <= len(sizes) <= 3 or not all(hasattr(n, "__index__") and n > 0 for n in sizes):
        raise ValueError(f"local_size must be one to three positive integers, not {size!r}")
    x, y, z = [*map(int, sizes), 1, 1][:3]
    return x, y, z
