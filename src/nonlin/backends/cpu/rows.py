"""Plans a row program: picks the schedule that suits the rows' length and direction."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from nonlin.backends.cpu.copying import plan_through_copies
from nonlin.backends.cpu.folded import folds, plan_folded
from nonlin.backends.cpu.jit import host_isa
from nonlin.backends.cpu.plan import Kernel, Plan, access_of, kernel_for
from nonlin.backends.layout import Axis, Layout, Shape, axes_of, item_sizes, merged
from nonlin.codegen.llvm.memory import Access
from nonlin.codegen.llvm.rows.contiguous import AlongTile, length_class
from nonlin.codegen.llvm.rows.serial import LoneTile, RaggedTile, ragged_copies
from nonlin.codegen.llvm.rows.short import MAX_SHORT, ShortTile, groups_for
from nonlin.codegen.llvm.rows.strided import (
    MAX_BAND,
    MAX_CACHED,
    MIN_BAND,
    AcrossTile,
    RaggedAcrossTile,
)
from nonlin.codegen.llvm.rows.window import Arrangement
from nonlin.expr.program import Program

_TILE = 16384  # elements, or more in a large array
_TASKS = 4  # at least, where the shape allows
_NARROW_UP_TO = 2**20  # elements


def plan_rows(
    program: Program,
    width: int,
    shape: Shape,
    row_axes: Sequence[int],
    arguments: Sequence[Layout | None],
    results: Sequence[Layout],
    *,
    general: bool = False,
) -> Callable[..., None]:
    """Gives `run(omp_parallel, *arguments, *results)`. A per-row result has length 1 there.

    `general` compiles no kernel for one length.
    """
    layouts = [*arguments, *results]
    axes = _axes(shape, layouts)
    inside = merged((axes[i] for i in row_axes), 0)
    if len(inside) > 1 and all(axis.extent for axis in inside):
        return plan_through_copies(
            partial(plan_rows, program, width), shape, row_axes, arguments, results
        )
    length = math.prod(axis.extent for axis in inside)
    depth = inside[0].strides if inside else (*item_sizes(layouts), 0)
    outside = merged((axis for i, axis in enumerate(axes) if i not in row_axes), 0)
    outside += [Axis(1, (0,) * len(depth))] * (2 - len(outside))
    if outside[0].extent * outside[1].extent * length < 256:
        outside[1:] = sorted(outside[1:], key=lambda axis: -axis.extent)
    across, rows = outside[0].strides, outside[0].extent
    per_row = [
        x is not None and i >= len(arguments) and x.shape != shape for i, x in enumerate(layouts)
    ]

    lanes = host_isa().lanes(width)
    if not general and folds(layouts, per_row, outside, Axis(length, depth), lanes):
        return plan_folded(program, width, layouts, outside, Axis(length, depth))
    lengthwise = rows == 1 or 0 < abs(depth[0]) < (abs(across[0]) or math.inf)
    tile = max(_TILE, 32 * math.isqrt(math.prod(shape)))
    band = max(tile // max(length, 1), 1)
    if not general and 0 < length <= MAX_SHORT:
        kernel = _short_kernel(program, width, layouts, outside, Axis(length, depth))
        band &= -128  # whole batches
    elif lengthwise:
        steps = [a if row else d for a, d, row in zip(across, depth, per_row, strict=False)]
        band = max(band, math.isqrt(rows) // 2)  # its passes overlap only within a tile
        kernel = _along_kernel(program, width, _accesses(layouts, steps), length, min(band, rows))
    else:
        band = _band(rows, math.prod(axis.extent for axis in outside[1:]), length, depth[0])
        options = (_accesses(layouts, across), min(band, rows) * length <= MAX_CACHED)
        kernel = kernel_for(AcrossTile, program, width, *options)
    lines = max(tile // max(min(band, rows) * length, 1), 1)
    return Plan.of(
        kernel,
        [*outside[:2], Axis(1, depth), *outside[2:]],
        (band, lines),
        offsets=[*[0] * len(layouts), length],
        weight=max(length, 1),
    ).run


def plan_sequences(
    program: Program,
    width: int,
    shape: Shape,
    arguments: Sequence[Layout | None],
    results: Sequence[Layout],
) -> Callable[..., None]:
    """Gives `run(omp_parallel, *arguments, *results, offsets, count)`, for valid offsets."""
    layouts = [*arguments, *results]
    depth, *rest = _axes(shape, layouts)
    next_segment, still = (*[0] * len(layouts), 8), (0,) * (len(layouts) + 1)
    columns = rest[0] if rest and rest[0].extent != 1 else None

    @lru_cache(maxsize=4)
    def plan_for(count: int) -> Plan:
        segments = Axis(count, next_segment)
        mean_length = shape[0] // max(count, 1) + 16  # a segment's overhead counts too
        together = max(_TILE // (mean_length * (columns.extent or 1 if columns else 1)), 1)
        if columns:
            accesses = _accesses(layouts, columns.strides)
            kernel = kernel_for(RaggedAcrossTile, program, width, accesses, True)
            outside, tile = [columns, segments], (MAX_BAND, together)
        else:
            accesses = _accesses(layouts, depth.strides)
            copies = ragged_copies(host_isa(), width, shape[0] / max(count, 1))
            kernel = kernel_for(RaggedTile, program, width, accesses, copies)
            outside, tile = [segments, Axis(1, still)], (together, 1)
        return Plan.of(kernel, [*outside, Axis(1, depth.strides)], tile, weight=mean_length)

    def run(omp_parallel: int, *operands: Any) -> None:
        plan_for(operands[-1]).run(omp_parallel, *operands[:-1])

    return run


def _axes(shape: Shape, layouts: Sequence[Layout | None]) -> list[Axis]:
    """The last operand, the length, does not move."""
    still = (0,) * len(shape)
    return axes_of(shape, [*(x.broadcast(shape) if x else still for x in layouts), still])


def _accesses(layouts: Sequence[Layout | None], steps: Sequence[int]) -> tuple[Access, ...]:
    return tuple(map(access_of, layouts, steps))


def _band(rows: int, lines: int, length: int, stride: int) -> int:
    """As wide as can be, while leaving work for several threads."""
    # Lines whose stride is a large power of two crowd a few of the cache's sets.
    cached = max(rows, math.gcd(stride, 4096)) * length <= _NARROW_UP_TO
    if cached and lines < _TASKS and rows < 2 * MAX_BAND:
        return MIN_BAND  # on a wider band, a thread's prefetcher would take its neighbour's lines
    bands = max(-(-rows // MAX_BAND), -(-_TASKS // max(lines, 1)))
    return max(-(-rows // (bands * MIN_BAND)), 1) * MIN_BAND


def _along_kernel(
    program: Program, width: int, accesses: tuple[Access, ...], length: int, rows: int
) -> Kernel:
    longest = length_class(length)
    if longest is None and rows == 1:
        return kernel_for(LoneTile, program, width, accesses)
    return kernel_for(AlongTile, program, width, accesses, longest)


def _short_kernel(
    program: Program,
    width: int,
    layouts: Sequence[Layout | None],
    outside: Sequence[Axis],
    inside: Axis,
) -> Kernel:
    (rows, across), (length, depth) = outside[0], inside
    groups = groups_for(program, host_isa(), width, length, rows if outside[1].extent > 1 else None)
    operands = list(zip(item_sizes(layouts), across, depth, strict=False))
    kinds = tuple(_arrangement(*operand, length) for operand in operands)
    steps = [
        d if kind in ("packed", "apart") else a
        for kind, (_, a, d) in zip(kinds, operands, strict=True)
    ]
    return kernel_for(ShortTile, program, width, _accesses(layouts, steps), length, kinds, groups)


def _arrangement(size: int, across: int, depth: int, length: int) -> Arrangement:
    if length == 1 or depth == 0:
        return "single"
    if across == length * depth:
        return "packed"
    return "apart" if abs(depth) == size and abs(across) not in (0, size) else "across"
