"""Test vectors for exported C functions, with right answers from the float64 kernels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nonlin.codegen.text.dialects import C
from nonlin.codegen.text.writer import Writer
from nonlin.engine.arrays import Array
from nonlin.engine.rows import operation_for
from nonlin.exporting.c_loops import c_name
from nonlin.exporting.c_selftest import Call
from nonlin.exporting.routine import Routine, Table

_SIZES = np.array(
    [1e-20, 1e-6, 1e-3, 0.1, 0.3, 0.7, 1.1, 1.9, 2.7, 4.3, 5.5, 7, 10, 17, 40, 90, 1e4]
)
_POINTS = np.array([*_SIZES, *-_SIZES, 0, np.inf, -np.inf, np.nan], np.float32)
_ULPS = 32
_NEIGHBOURS = 4  # on each side of a point


def known_call(function: Routine | Table) -> Call:
    """Return a call of `function`, and what it must give."""
    if isinstance(function, Table):
        codes = np.arange(256, dtype=np.uint8).view(function.entries.dtype)
        return Call(c_name(function), [codes], [function.entries], [np.zeros_like(codes)], ["256"])
    first = _POINTS if function.is_elementwise else _POINTS[abs(_POINTS) <= 10]
    values: dict[str, Array | float] = {function.inputs[0].name: first}
    for i, x in enumerate(function.inputs[1:]):
        values[x.name] = np.linspace(0.5, 1.5 + i, len(first), dtype="f4") if x.is_array else 2.0
    for x in function.parameters:
        default, change = _rounded(function.defaults[x.leaf]), np.linspace(0, 0.1, len(first))
        values[x.name] = (default + change).astype("f4") if x.is_array else default
    with np.errstate(all="ignore"):
        expected, tolerances = zip(*_answers(function, values), strict=True)
    texts = [
        Writer(C).number(np.float32(x)) if isinstance(x, float) else x for x in values.values()
    ]
    count = len(function.inputs)
    others = [str(len(first)), *texts[count:]]
    return Call(c_name(function), texts[:count], expected, tolerances, others)


def _answers(routine: Routine, values: dict[str, Array | float]) -> list[tuple[Array, Array]]:
    """Return each output's expected values and their tolerances.

    A formula may cancel or overflow in float32, so what it does near each point counts too.
    """
    name, steps = routine.inputs[0].name, np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1, dtype="f4")
    near = values | {name: values[name] * (1 + steps[:, None] * 2.0**-23)}
    answers = []
    for exact, rounded in zip(*(_evaluate(routine, near, t) for t in ("f8", "f4")), strict=True):
        expected = np.where(np.isfinite(rounded), exact, rounded)[_NEIGHBOURS]
        moves = np.maximum(abs(exact - expected), 4 * abs(rounded - exact))
        size = abs(expected) + (0 if routine.is_elementwise else abs(expected).mean() * 2.0**-4)
        tolerances = np.where(np.isfinite(moves), moves, 0).max(axis=0) + _ULPS * 2.0**-23 * size
        tolerances = np.nan_to_num(tolerances.astype(np.float32), posinf=0)
        answers.append((expected.astype(np.float32), tolerances + np.finfo("f4").smallest_normal))
    return answers


def _evaluate(routine: Routine, values: dict[str, Array | float], dtype: str) -> list[Array]:
    """Run the outputs on the CPU, on as many rows as the first input has."""
    program = replace(
        routine.program,
        arguments=tuple(x.leaf for x in (*routine.inputs, *routine.parameters)),
        results=tuple(y.value for y in routine.outputs),
        gradient_of={},
        row_arguments=dict.fromkeys(routine.program.row_arguments, True),
        row_results={j: True for j, y in enumerate(routine.outputs) if not y.is_array},
        fixed={leaf: _rounded(value) for leaf, value in routine.program.fixed.items()},
    )
    shape = np.shape(values[routine.inputs[0].name])
    arguments = [
        x if isinstance(x, float) else np.broadcast_to(x, shape).astype(dtype, order="C")
        for x in values.values()
    ]
    return list(operation_for(program, (1,) if routine.reads_the_row else None)(*arguments))


def _rounded(parameter: float) -> float:
    return float(np.float32(parameter))
