"""Plans a row program whose rows are consecutive segments of axis 0, given by their offsets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from nonlin.backends.cpu.copying import Run, Temporary, with_temporaries
from nonlin.backends.cpu.jit import host_isa
from nonlin.backends.cpu.plan import Plan, access_of, kernel_for
from nonlin.backends.cpu.row_loops import axes_for, leader_of, with_all_axes
from nonlin.backends.cpu.row_programs import Study, counting_length
from nonlin.backends.cpu.rows import TILE, plan_sum
from nonlin.backends.layout import Axis, Layout, Shape, item_sizes, merged
from nonlin.codegen.llvm.rows.serial import RaggedTile, ragged_copies
from nonlin.codegen.llvm.rows.strided import MAX_BAND, RaggedStridedTile
from nonlin.codegen.llvm.rows.tile import Operands, Role
from nonlin.expr.program import Program


def plan_sequences(
    program: Program,
    width: int,
    shape: Shape,
    arguments: Sequence[Layout | None],
    results: Sequence[Layout],
) -> Run:
    """Return `run(omp_parallel, *arguments, *results, offsets, count)`, for valid offsets.

    Each result has the whole shape, unless it is a gradient that is summed to a smaller one.
    """
    layouts, sums = with_whole_results(program, width, shape, arguments, results)
    program = Study.of(program).derived(counting_length)
    along, *trailing = axes_for(shape, layouts)
    trailing = merged(trailing, leader_of(layouts))
    next_segment, still = (*[0] * len(layouts), 8), (0,) * (len(layouts) + 1)
    steps = (
        trailing[0].strides if trailing else along.strides if shape[0] > 1 else item_sizes(layouts)
    )
    roles: list[Role] = ["element"] * len(layouts)
    operands = Operands(tuple(map(access_of, layouts, steps)), tuple(roles))

    @lru_cache(maxsize=4)
    def plan_for(count: int) -> Plan:
        segments = Axis(count, next_segment)
        mean_length = shape[0] // max(count, 1) + 16  # a segment's overhead counts too
        together = max(TILE // (mean_length * (trailing[0].extent or 1 if trailing else 1)), 1)
        if trailing:
            kernel = kernel_for(RaggedStridedTile, program, width, operands, True)
            outside, tile = [trailing[0], segments], (MAX_BAND, together)
        else:
            copies = ragged_copies(host_isa(), width, shape[0] / max(count, 1))
            kernel = kernel_for(RaggedTile, program, width, operands, copies)
            outside, tile = [segments, Axis(1, still)], (together, 1)
        axes = [*outside, Axis(1, along.strides), *trailing[1:]]
        return Plan.of(kernel, axes, tile, weight=mean_length)

    def run(omp_parallel: int, *given: Any) -> None:
        if math.prod(shape):
            plan_for(given[-1]).run(omp_parallel, *given[:-1])

    return with_temporaries(run, sums)


def with_whole_results(
    program: Program,
    width: int,
    shape: Shape,
    arguments: Sequence[Layout | None],
    results: Sequence[Layout],
) -> tuple[list[Layout | None], dict[int, Temporary]]:
    """Return a kernel's operands, and the temporaries that stand in for results to be summed."""
    layouts, sums = [*arguments, *results], {}
    for i in program.gradient_of:
        if (target := with_all_axes(results[i], shape)).shape != shape:
            sums[len(arguments) + i] = terms = plan_sum(width, shape, target)
            layouts[len(arguments) + i] = terms.layout
    return layouts, sums
