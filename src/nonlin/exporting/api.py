"""`nl.export`: checks a request for source code, and passes it to the language's writer."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from nonlin.codegen.element import Element
from nonlin.codegen.text.dialects import GLSL, WGSL
from nonlin.codegen.text.names import check_prefix, identifier
from nonlin.engine.ranges import check_float32
from nonlin.exporting.c_header import c_header
from nonlin.exporting.cuda_source import cuda_source
from nonlin.exporting.request import Request
from nonlin.exporting.routine import Routine, Table
from nonlin.exporting.shaders import LocalSize, compute_shader, shader_functions
from nonlin.functions.activation import Activation
from nonlin.functions.quantization import Quantized
from nonlin.functions.registry import get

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
    r"(from_)?bits|select|packet|prelude|unroll|no_vectors|(from|to)_b?float16|function(_count)?|apply(_backward)?"
    r"|(default_)?parameters|selftest(_wrong)?"
)
_SUFFIXES = re.compile(r"(_y\d+|_backward(_dx\d+)?)?(_b?f\d\d|_[iu]8)?")


def export(
    functions: Any,
    /,
    to: str,
    *,
    dtype: Any = "float32",
    backward: bool | None = None,
    fixed: bool = False,
    arrays: str | Sequence[str] = (),
    wrt: str | Sequence[str] = (),
    form: str = "kernel",
    local_size: int | Sequence[int] | None = None,
    selftest: bool = False,
    prefix: str = "nonlin",
    **parameters: Any,
) -> str:
    """Return source code for functions' forward and backward passes, which needs no nonlin.

    `functions` is an activation or its name, a list of them, or a dict that chooses their names.
    `to` is "c", "cuda", "glsl" or "wgsl". C also takes row formulas, such as softmax and the norms,
    and the result of `quantize`. The text opens with a comment that gives its calling convention.

    A parameter becomes an argument, unless you give its value here, or `fixed` fixes them all at
    their defaults. In C, the parameters named in `arrays` have a value for each element, and the
    backward pass also gives the gradients by those named in `wrt`.

    A compute shader holds the forward pass or, with `backward`, the backward pass. Any other file
    holds both, unless `backward` is False. For shaders, `form="function"` gives only functions of
    one element. For C, `selftest` adds a function that checks the code on its target.

        header = nl.export(["gelu", "layer_norm"], to="c", arrays=["weight", "bias"])
    """
    element = _check_options(to, dtype, form, local_size, selftest, prefix)
    named, one_pass = _named(functions), to in ("glsl", "wgsl") and form == "kernel"
    both = bool(backward) or (backward is None and not one_pass)
    request = Request(parameters, fixed, _listed(arrays), _listed(wrt), both)
    if to != "c" and (request.arrays or request.wrt):
        raise ValueError("arrays and wrt are for to='c'")
    request.check_names([f for f in named.values() if isinstance(f, Activation)])
    groups = {name: _routines(f"{prefix}_{name}", f, to, request) for name, f in named.items()}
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


def _routines(name: str, function: Any, to: str, request: Request) -> Sequence[Routine | Table]:
    """Return the forward routine, and the backward one if there is one and it is wanted."""
    if to == "c" and isinstance(function, Quantized):
        scales = f"(scale, zero point) {tuple(function.input)} in, {tuple(function.output)} out"
        return [Table(name, function.table, scales)]
    if isinstance(function, Activation):
        routines = request.routines(name, function)
        if to == "c" or all(routine.is_elementwise for routine in routines):
            return routines
    if hasattr(function, "export"):
        raise TypeError('a network writes its own file: call its export, as in export("net.h")')
    more = ", row formulas and quantized ones" if to == "c" else "; only C takes row formulas"
    raise TypeError(f"cannot export {function!r}: {to} takes elementwise activations{more}")


def _listed(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def _local_size(size: Any) -> LocalSize:
    sizes = [64] if size is None else [*size] if isinstance(size, list | tuple) else [size]
    if not 1 <= len(sizes) <= 3 or not all(hasattr(n, "__index__") and n > 0 for n in sizes):
        raise ValueError(f"local_size must be one to three positive integers, not {size!r}")
    x, y, z = [*map(int, sizes), 1, 1][:3]
    return x, y, z
