"""Refuses a number that would turn into infinity or a zero divisor where it meets float32."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nonlin.engine import arrays
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program, argument_name
from nonlin.expr.walk import ordered

_SMALLEST, _OVERFLOWS = 2.0**-126, 2.0**128 - 2.0**103


def check_numbers(program: Program, arguments: Sequence[Any]) -> None:
    """For a call on arrays of any library."""
    pairs = (*zip(program.arguments, arguments, strict=False), *program.fixed.items())
    for leaf, x in pairs:
        if isinstance(x, float | int) and x and not _SMALLEST <= abs(x) < _OVERFLOWS:
            dtypes = [_dtype(y) for own, y in pairs if own.op == "input" and not _is_number(y)]
            if arrays.float_dtype(dtypes).itemsize < 8:
                check_float32(program, [(leaf, x)])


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


def _is_number(x: object) -> bool:
    return type(x) is float or type(x) is int


def _dtype(x: object) -> arrays.DType:
    dtype = getattr(x, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype
    narrow = str(dtype).lower().endswith(("float16", "float32"))  # such as torch.bfloat16
    return np.dtype(np.float32) if narrow else arrays.FLOAT64
