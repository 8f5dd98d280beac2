"""Test vectors for exported C, with right answers from the float64 kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nonlin.engine.arrays import Array
from nonlin.engine.elementwise import Elementwise
from nonlin.engine.rows import AlongAxes
from nonlin.exporting.c_selftest import Case
from nonlin.exporting.routine import Routine, Table

_SIZES = np.array(
    [1e-20, 1e-6, 1e-3, 0.1, 0.3, 0.7, 1.1, 1.9, 2.7, 4.3, 5.5, 7, 10, 17, 40, 90, 1e4]
)
_POINTS = np.array([*_SIZES, *-_SIZES, 0, np.inf, -np.inf, np.nan], np.float32)
_ULPS = 32
_NEIGHBOURS = 4  # on each side of a point


def case_for(function: Routine | Table) -> Case:
    if isinstance(function, Table):
        codes = np.arange(256, dtype=np.uint8).view(function.entries.dtype)
        return Case(function, [codes], [function.entries], [np.zeros_like(codes)])
    first = _POINTS if function.is_elementwise else _POINTS[abs(_POINTS) <= 10]
    others = [
        np.linspace(0.5, 1.5 + i, len(first), dtype=np.float32)
        for i in range(len(function.inputs) - 1)
    ]
    with np.errstate(all="ignore"):
        expected, tolerances = _answers(function, first, others)
    return Case(function, [first, *others], list(expected), list(tolerances))


def _answers(routine: Routine, first: Array, others: Sequence[Array]) -> tuple[Array, Array]:
    """A formula may cancel or overflow in float32, so what it does near each point counts too."""
    steps = np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1, dtype=np.float32)[:, None]
    near = first * (1 + steps * 2.0**-23)
    exact, rounded = (_evaluate(routine, near, others, dtype) for dtype in ("f8", "f4"))
    expected = np.where(np.isfinite(rounded), exact, rounded)[:, _NEIGHBOURS]
    moves = np.maximum(abs(exact - expected[:, None]), 4 * abs(rounded - exact))
    size = (
        abs(expected) if routine.is_elementwise else abs(expected) + abs(expected).mean() * 2.0**-4
    )
    tolerances = np.where(np.isfinite(moves), moves, 0).max(axis=1) + _ULPS * 2.0**-23 * size
    tolerances = np.nan_to_num(tolerances.astype(np.float32), posinf=0)
    return expected.astype(np.float32), tolerances + np.finfo(np.float32).smallest_normal


def _evaluate(routine: Routine, first: Array, others: Sequence[Array], dtype: str) -> Array:
    program = routine.program
    program = replace(program, fixed={x: _rounded(v) for x, v in program.fixed.items()})
    operation = Elementwise(program) if routine.is_elementwise else AlongAxes(program, (1,), False)
    inputs = [np.broadcast_to(x, first.shape).astype(dtype) for x in (first, *others)]
    return np.stack(operation(*inputs, *map(_rounded, routine.parameters.values())))


def _rounded(parameter: float) -> float:
    return float(np.float32(parameter))
