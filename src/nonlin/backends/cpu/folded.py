"""Plans a row program for a few long rows that are interleaved in one run of memory."""

from __future__ import annotations

import math

from nonlin.backends.cpu.copying import Run
from nonlin.backends.cpu.jit import host_isa
from nonlin.backends.cpu.plan import Plan, kernel_for
from nonlin.backends.cpu.row_loops import Loops
from nonlin.backends.cpu.row_programs import Study
from nonlin.backends.cpu.runtime.abi import SHARED_BYTES
from nonlin.backends.layout import Axis, item_sizes
from nonlin.codegen.llvm.rows.folded import MAX_FOLDED, Extra, FoldedTile
from nonlin.codegen.llvm.rows.strided import MAX_CACHED
from nonlin.expr.loops import FEWEST_STEPS
from nonlin.expr.program import Program

_CHUNK = 24576  # the fewest elements that a thread takes
_MAX_PASSES = FEWEST_STEPS  # more could hold a loop, which the runtime cannot run between chunks


def _folded_band(rows: int, lanes: int) -> int:
    band = math.lcm(rows, lanes)
    return band << ((MAX_FOLDED - 1) // band).bit_length()


def folds(program: Program, loops: Loops, lanes: int) -> bool:
    """Whether a few rows fill one run of memory that is long enough to repay folding it."""
    rows, count = loops.inner.extent, len(program.arguments)
    if not 0 < rows <= MAX_FOLDED or not 0 < len(Study.of(program).reducing) <= _MAX_PASSES:
        return False
    if loops.length * rows < (2 * _CHUNK if rows == 1 else 16 * _folded_band(rows, lanes)):
        return False
    # One chunk could overwrite a per-row argument that another has yet to read.
    if "row" in loops.roles[:count] and {"row", "element"} <= set(loops.roles[count:]):
        return False
    strides = item_sizes(loops.layouts), loops.inner.strides, loops.along.strides
    return all(
        role == "row" or ((rows == 1 or across == size) and along == rows * size)
        for role, size, across, along in zip(loops.roles, *strides, strict=False)
    )


def plan_folded(program: Program, width: int, loops: Loops) -> Run:
    """Return `run(omp_parallel, *arguments, *results)`, for loops of which `folds` holds."""
    rows, length, still = loops.inner.extent, loops.length, (0,) * len(Extra)
    across = loops.inner.strides[:-1] if rows > 1 else item_sizes(loops.layouts)
    operands = loops.operands(across)
    kernel = kernel_for(FoldedTile, program, width, operands, rows * length <= MAX_CACHED)
    band, lines = _folded_band(rows, host_isa().lanes(width)), loops.outside[1:]
    reducing = Study.of(program).reducing
    entry = MAX_FOLDED * width // 8 * sum(len(each.reductions) for each in reducing)
    even = 1 << max(length * rows // _CHUNK, 1).bit_length() - 1  # threads get equal shares
    pieces = max(min(even, SHARED_BYTES // entry), 1)
    if lines[0].extent > 1:  # then the threads share the lines instead
        pieces = 1
    chunk_length = -(-length * rows // (pieces * band)) * band // rows
    chunks = -(-length // chunk_length)
    next_chunk = (*(stride * chunk_length for stride in loops.along.strides[:-1]), 1, *still[1:])
    line, *others = (Axis(axis.extent, axis.strides[:-1] + still) for axis in lines)
    return Plan.of(
        kernel,
        [Axis(rows, across + still), line, Axis(chunks, next_chunk), *others],
        (rows, 1),
        offsets=[*[0] * len(loops.layouts), 0, chunks, chunk_length, band, length, 0, 0],
        passes=len(reducing) + 1 if chunks > 1 else 1,
        weight=chunk_length,
    ).run
