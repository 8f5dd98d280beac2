"""Refuses a number that would turn into infinity or a zero divisor where it meets float32."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nonlin.engine import arrays
from nonlin.engine.dispatch import adapter_for, is_symbolic, to_host
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program, argument_name
from nonlin.expr.walk import ordered

_SMALLEST, _OVERFLOWS = 2.0**-126, 2.0**128 - 2.0**103


def check_numbers(program: Program, arguments: Sequence[Any]) -> None:
    """Check the numbers and the float64 parameters of a call on arrays of any library."""
    pairs = (*zip(program.arguments, arguments, strict=False), *program.fixed.items())
    for leaf, x in pairs:
        is_extreme = isinstance(x, float | int) and x and not _SMALLEST <= abs(x) < _OVERFLOWS
        if is_extreme and _is_float32(program, arguments):
            check_float32(program, [(leaf, x)])
    for leaf, x in narrowed_arrays(program, arguments):
        sizes = abs(to_host(x))
        largest, least = (
            sizes.max(where=sizes < np.inf, initial=0),
            sizes.min(where=sizes > 0, initial=1),
        )
        check_float32(program, [(leaf, float(largest)), (leaf, float(least))])


def narrowed_arrays(program: Program, arguments: Sequence[Any]) -> list[tuple[Expr, Any]]:
    """List the float64 parameters that this call rounds to float32, if their values can be read."""
    wide = [
        (leaf, x)
        for leaf, x in zip(program.arguments, arguments, strict=False)
        if leaf.op == "parameter" and not isinstance(x, float | int) and _is_float64(leaf, x)
    ]
    if not wide or not _is_float32(program, arguments):
        return []
    return [(leaf, x) for leaf, x in wide if not is_symbolic([x])]


def check_float32(program: Program, numbers: Iterable[tuple[Expr, float]]) -> None:
    for leaf, x in numbers:
        too_small = 0 < abs(x) < _SMALLEST and _divides_by(program.results, leaf)
        if too_small or _OVERFLOWS <= abs(x) < math.inf:
            raise ValueError(
                f"{argument_name(leaf)} is too {'small' if too_small else 'large'} for float32, "
                f"which {program.name} is computed in here: use float64"
            )


def _divides_by(roots: Sequence[Expr], leaf: Expr) -> bool:
    return any(
        _divides_by([expr.attr.expand(expr.args)], leaf)
        if expr.op == "call"
        else expr.op == "div" and expr.args[1] is leaf
        for expr in ordered(roots)
    )


def _is_float64(leaf: Expr, x: Any) -> bool:
    if isinstance(x, list | tuple) and not adapter_for(x):
        x = arrays.as_array(argument_name(leaf), x)
    dtype = getattr(x, "dtype", None)
    return dtype.char == "d" if isinstance(dtype, np.dtype) else str(dtype).endswith("float64")


def _is_float32(program: Program, arguments: Sequence[Any]) -> bool:
    """Return whether the call is computed in float32, as the 16-bit dtypes are too."""
    pairs = zip(program.arguments, arguments, strict=False)
    inputs = [x for leaf, x in pairs if leaf.op == "input" and type(x) not in (float, int)]
    return arrays.float_dtype([_dtype(x) for x in inputs]).itemsize < 8


def _dtype(x: object) -> arrays.DType:
    dtype = getattr(x, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype
    is_narrow = str(dtype).lower().endswith(("float16", "float32"))  # such as torch.bfloat16
    return np.dtype(np.float32) if is_narrow else arrays.FLOAT64
