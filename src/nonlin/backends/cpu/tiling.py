"""Chooses the loops of an elementwise program, its tiles, and which operands to stage."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nonlin.backends.layout import Axis, Layout, item_sizes, merged
from nonlin.codegen.llvm.memory import Access, walk_of
from nonlin.codegen.llvm.random_words import MAX_TILE
from nonlin.codegen.llvm.staging import MAX_CROSSED_COLUMNS, MAX_JOINED_COLUMNS

TILE = 8192  # elements
SUMMED_COLUMNS = 2048  # how many terms are summed in float32 before the total moves to float64

_GATHERED_COLUMNS = 128  # few enough that a transposed operand's cache lines stay loaded
_MAX_JOINED, _MAX_TRANSPOSED = 12, 3  # staged operands, whose buffers must fit the stack
_LANES = 16  # of the widest vector


def loops_for(
    axes: list[Axis],
    strides: Sequence[Sequence[int]],
    layouts: Sequence[Layout | None],
    stored: Sequence[int],
) -> list[Axis]:
    """Order the loops by the first stored result, and put the best two for a tile first."""
    leader = stored[0] if stored else 0
    loops = merged(axes, leader)
    if not loops:  # For one element any strides will do, so take those of the commonest kernel.
        loops = [Axis(1, (*item_sizes(layouts), 1, 0)[: len(strides)])]
    if len(loops) == 1:
        return [*loops, Axis(1, (0,) * len(strides))]
    columns, *rest = loops
    crossing = [
        i
        for i, layout in enumerate(layouts)
        if layout and walk_of(columns.strides[i], layout.element) == "strided"
    ]
    if columns.extent * rest[0].extent < 256:
        rows = max(rest, key=lambda axis: axis.extent)
    elif crossing:
        rows = min(rest, key=lambda axis: abs(axis.strides[crossing[0]]) or math.inf)
    else:
        rows = rest[0]
    return [columns, rows, *(axis for axis in rest if axis is not rows)]


def plain_tile(
    axes: Sequence[Axis], accesses: Sequence[Access], draws: bool, sums: bool
) -> tuple[int, int]:
    """Return the columns and rows of a tile whose operands are not staged."""
    (columns, rows, *_), elements = axes, MAX_TILE if draws else TILE
    crossed = any(
        access.walk == "strided" and 0 < abs(down) < abs(along)
        for access, along, down in zip(accesses, columns.strides, rows.strides, strict=False)
    )
    limit = _GATHERED_COLUMNS if crossed else SUMMED_COLUMNS if sums else elements
    width = max(min(columns.extent, limit), 1)
    return width, elements // width


def to_join(axes: Sequence[Axis], arrays: int, sums: Sequence[int]) -> tuple[int, ...]:
    """Return the operands that keep short rows from merging, if it pays to copy them.

    The first `arrays` operands are arrays. Any others are the random words' index and seed.
    """
    columns, rows = axes[:2]
    if not 1 < columns.extent <= MAX_JOINED_COLUMNS or rows.extent < _LANES:
        return ()
    pairs = enumerate(zip(columns.strides, rows.strides, strict=True))
    apart = tuple(i for i, (along, down) in pairs if down != along * columns.extent)
    moving = {i for i in apart if rows.strides[i]}
    if len(apart) > _MAX_JOINED or moving.intersection(sums) or any(i >= arrays for i in apart):
        return ()
    wastes_lanes = columns.extent < 2 * _LANES and columns.extent != _LANES
    return apart if wastes_lanes or not moving else ()


def joined_tile(axes: Sequence[Axis]) -> tuple[int, int]:
    """Size a `JoinedTile`. Each refills its buffers, so a large array takes large tiles."""
    columns, size = axes[0].extent, math.prod(axis.extent for axis in axes)
    rows = min(max(size // 16, TILE), 16 * TILE) // columns
    return columns, rows + -rows % _LANES


def to_transpose(axes: Sequence[Axis], arguments: Sequence[Access]) -> tuple[int, ...]:
    """Return the arguments that are transposed relative to the result, if staging them pays."""
    columns, rows = axes[:2]
    crossed = tuple(
        i
        for i, (element, walk) in enumerate(arguments)
        if walk == "strided" and rows.strides[i] == element.size
    )
    pays = min(columns.extent, rows.extent) >= _LANES // 2
    return crossed if pays and len(crossed) <= _MAX_TRANSPOSED else ()


def crossed_tile(axes: Sequence[Axis], draws: bool) -> tuple[int, int]:
    """Size a `CrossedTile`."""
    columns = min(axes[0].extent, MAX_TILE // _LANES if draws else MAX_CROSSED_COLUMNS)
    return columns, 2 * _LANES if axes[1].extent > 16 * _LANES else _LANES
