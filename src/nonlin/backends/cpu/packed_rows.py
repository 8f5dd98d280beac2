"""Plans small packed arrays of rows quickly, for callers whose shapes keep changing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nonlin.backends.cpu.copying import Run
from nonlin.backends.cpu.jit import host_isa
from nonlin.backends.cpu.plan import Kernel, Plan, interpolated, kernel_for
from nonlin.backends.cpu.row_loops import row_loops_for
from nonlin.backends.cpu.rows import TILE, plan_rows
from nonlin.backends.layout import Axis, Layout
from nonlin.codegen.llvm.rows.contiguous import ContiguousTile, length_class
from nonlin.expr.program import Program


def plan_packed_rows(
    program: Program, dtype: np.dtype[Any], per_row: Sequence[bool]
) -> Callable[[int, int], Run]:
    """Return a quick `plan(rows, length)`, which gives the same bits as `plan_rows`.

    The first argument is a packed array of floats whose last axis holds the rows, and the other
    arguments are numbers. The results are packed too, and `per_row` says which kind each is.
    """
    size, numbers = dtype.itemsize, [None] * (len(program.arguments) - 1)
    width = Layout((), (), dtype).element.working_width
    planners: dict[int, Callable[[int, int], Run]] = {}

    def layouts(rows: int, length: int) -> tuple[list[Layout | None], list[Layout]]:
        whole, each = Layout.packed((rows, length), dtype), Layout.packed((rows, 1), dtype)
        return [whole, *numbers], [each if own else whole for own in per_row]

    arguments, results = layouts(2, 2)
    sample = row_loops_for((2, 2), (1,), [*arguments, *results], False)
    assert sample is not None
    along, operands = Axis(1, sample.along.strides), sample.operands(sample.along.strides)
    line, offsets = Axis(1, sample.outside[1].strides), [0] * len(sample.layouts)
    steps = [*zip(along.strides, sample.inner.strides, strict=True)]

    def one_tile(kernel: Kernel, rows: int, length: int) -> Plan:
        inner = Axis(rows, tuple([size * length if step else own for step, own in steps]))
        axes, words = [inner, line, along], [*offsets, length]
        return Plan.of(kernel, axes, (TILE, 1), offsets=words, weight=length, bytes_moved=1)

    def plan(rows: int, length: int) -> Run:
        kind = -length // 128  # every class of lengths ends at a multiple of this
        if (planner := planners.get(kind)) is None or not 0 < rows * length <= TILE:
            longest = length_class(length, host_isa())
            if not longest or not 0 < rows * length <= TILE:
                return plan_rows(program, width, (rows, length), (1,), *layouts(rows, length))
            kernel = kernel_for(ContiguousTile, program, width, operands, longest, False)
            planner = planners[kind] = interpolated(partial(one_tile, kernel))
        return planner(rows, length)

    return plan
