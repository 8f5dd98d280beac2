"""Plans a row program for a few long rows that are interleaved in one run of memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from nonlin.backends.cpu.jit import host_isa
from nonlin.backends.cpu.plan import Plan, access_of, kernel_for
from nonlin.backends.cpu.runtime.abi import SHARED_BYTES
from nonlin.backends.layout import Axis, Layout, item_sizes
from nonlin.codegen.llvm.rows.folded import MAX_FOLDED, Extra, FoldedTile
from nonlin.codegen.llvm.rows.strided import MAX_CACHED
from nonlin.codegen.llvm.rows.tile import stages_of
from nonlin.expr.program import Program

_CHUNK = 24576  # the fewest elements that a thread takes


def _folded_band(rows: int, lanes: int) -> int:
    band = math.lcm(rows, lanes)
    return band << ((MAX_FOLDED - 1) // band).bit_length()


def folds(
    layouts: Sequence[Layout | None],
    per_row: Sequence[bool],
    outside: Sequence[Axis],
    depth: Axis,
    lanes: int,
) -> bool:
    """Whether a few rows fill one run of memory that is long enough to repay folding it."""
    rows = outside[0].extent
    if not 0 < rows <= MAX_FOLDED:
        return False
    shortest = 2 * _CHUNK if rows == 1 else 16 * _folded_band(rows, lanes)
    operands = zip(item_sizes(layouts), outside[0].strides, depth.strides, per_row, strict=False)
    return depth.extent * rows >= shortest and all(
        own or ((rows == 1 or across == size) and along == rows * size)
        for size, across, along, own in operands
    )


def plan_folded(
    program: Program,
    width: int,
    layouts: Sequence[Layout | None],
    outside: Sequence[Axis],
    depth: Axis,
) -> Callable[..., None]:
    rows, length, still = outside[0].extent, depth.extent, (0,) * len(Extra)
    across = outside[0].strides[:-1] if rows > 1 else item_sizes(layouts)
    accesses = tuple(map(access_of, layouts, across))
    kernel = kernel_for(FoldedTile, program, width, accesses, rows * length <= MAX_CACHED)
    band, lines = _folded_band(rows, host_isa().lanes(width)), outside[1:]
    stages = stages_of(program)
    entry = MAX_FOLDED * width // 8 * sum(len(stage.reductions) for stage in stages)
    even = 1 << max(length * rows // _CHUNK, 1).bit_length() - 1  # threads get equal shares
    pieces = min(even, SHARED_BYTES // entry)
    if lines[0].extent > 1:  # then the threads share those
        pieces = 1
    chunk_length = -(-length * rows // (pieces * band)) * band // rows
    chunks = -(-length // chunk_length)
    next_chunk = (*(stride * chunk_length for stride in depth.strides[:-1]), 1, *still[1:])
    line, *others = (Axis(axis.extent, axis.strides[:-1] + still) for axis in lines)
    return Plan.of(
        kernel,
        [Axis(rows, across + still), line, Axis(chunks, next_chunk), *others],
        (rows, 1),
        offsets=[*[0] * len(layouts), 0, chunks, chunk_length, band, length, 0, 0],
        passes=len(stages) + 1 if chunks > 1 else 1,
        weight=chunk_length,
    ).run
