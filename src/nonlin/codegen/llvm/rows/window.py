"""Moves a batch of short rows between an operand's memory and vectors, in the operand's own order.

The unrolled code handles only whole, dense vectors. A batch that is not full, or an operand that is
not dense, is copied through the stack by a small loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.memory import Access, Line, decode, raw_type
from nonlin.codegen.llvm.rows.tile import Batch, RowTile

# Rows stride across memory, or are contiguous and packed end to end, or are contiguous with gaps
# between them, or have a single value each.
Arrangement = Literal["across", "packed", "apart", "single"]


@dataclass(frozen=True)
class Order:
    """How a batch of `rows` rows fills vectors that are laid end to end."""

    arrangement: Arrangement
    rows: int
    length: int

    @property
    def along(self) -> bool:
        return self.arrangement in ("packed", "apart")

    @property
    def cells(self) -> list[tuple[int, int]]:
        """The row and the position in it that each lane holds."""
        rows, positions = range(self.rows), range(self.length)
        if self.along:
            return [(row, position) for row in rows for position in positions]
        return [(row, position) for position in positions for row in rows]

    def lanes_for(self, other: Order) -> list[int]:
        """Return the lanes of this order that hold the cells of another."""
        lanes = {cell: lane for lane, cell in enumerate(self.cells)}
        return [lanes[row % self.rows, position % self.length] for row, position in other.cells]


@dataclass(frozen=True)
class Window:
    """One operand's part of a batch. If few batches are full, `masked` vectors replace the copy."""

    tile: RowTile
    operand: int
    order: Order
    line: Value
    batch: Batch
    masked: bool

    def load(self) -> list[Value]:
        if self.order.arrangement == "apart":
            cells = range(0, self.order.rows * self.order.length, self.tile.vectors.lanes)
            return list(map(self._gathered, cells))
        with self._unless_direct():
            self._copy(lambda own, stacked, i, mask: stacked.store_raw(i, own.load_raw(i, mask)))
        places = list(zip(self._indices, self._masks(), strict=True))
        return [run.load(index, mask) for run in self._runs() for index, mask in places]

    def store(self, values: Sequence[Value]) -> None:
        indices, masks = self._indices, self._masks()
        for i, run in enumerate(self._runs()):
            self.tile.store_each(run, indices, values[i * len(indices) :][: len(indices)], masks)
        with self._unless_direct():
            self._copy(lambda own, stacked, i, mask: own.store_raw(i, stacked.load_raw(i), mask))

    def _gathered(self, cell: int) -> Value:
        """Load a vector of rows that lie apart. Past the batch's end, its last row repeats."""
        tile, (first, rows), length = self.tile, self.batch, self.order.length
        vectors, function = tile.vectors, tile.function
        owners = [(cell + lane) // length for lane in range(vectors.lanes)]
        raw = vectors.constant(0, self._stack.raw)
        for row in dict.fromkeys(owners):
            own = tile.along(self.operand, self.line, first + function.smaller(row, rows - 1))
            mask = vectors.listed((owner == row for owner in owners), "i1")
            raw = function.select(mask, own.load_raw(cell - row * length, mask), raw)
        return decode(vectors, raw, self._stack.access.element)

    def _runs(self) -> list[Line]:
        """Return the batch as runs of whole vectors: one in all, or one for each position."""
        tile, select = self.tile, self.tile.function.select
        start, step = self._stack.start, self._stack.stride * self.order.rows
        if self._is_dense:
            own = tile.across(self.operand, self.line, self.batch.first).start
            start = select(self._is_direct, own, start)
            step = select(self._is_direct, tile.depth_strides[self.operand], step)
        count = 1 if self.order.along else self.order.length
        return [replace(self._stack, start=start + step * i) for i in range(count)]

    @property
    def _cells_per_row(self) -> int:
        """How many cells each row has in one run."""
        return self.order.length if self.order.along else 1

    @property
    def _indices(self) -> list[Value]:
        cells = range(0, self.order.rows * self._cells_per_row, self.tile.vectors.lanes)
        return list(map(self.tile.function.constant, cells))

    def _masks(self) -> list[Value | None]:
        if not (self.masked and self._is_dense):
            return [None] * len(self._indices)
        tile, cells = self.tile, self.batch.rows * self._cells_per_row
        return [tile.vectors.first(tile.function.larger(cells - i, 0)) for i in self._indices]

    def _copy(self, move: Callable[[Line, Line, Word, Value | None], None]) -> None:
        """Visit the operand's own runs and their places on the stack, a vector at a time."""
        tile, (first, rows), length = self.tile, self.batch, self.order.length
        vectors, stack = tile.vectors, self._stack

        def sweep(own: Line, cell: Word, count: Value) -> None:
            stacked, whole = stack.shifted(stack.stride * cell), int(own.access.walk == "strided")
            tile.sweep(0, count, whole, lambda indices, mask: move(own, stacked, indices[0], mask))

        if self.order.arrangement == "packed":
            sweep(tile.along(self.operand, self.line, first), 0, rows * length)
        elif self.order.arrangement == "apart":
            with tile.function.loop(0, rows) as row:
                own = tile.along(self.operand, self.line, first + row)
                stacked = stack.shifted(stack.stride * length * row)
                for i in range(0, length, vectors.lanes):
                    move(own, stacked, i, vectors.first(length - i))
        else:
            with tile.function.loop(0, length) as position:
                own = tile.across(self.operand, self.line, first, position)
                sweep(own, position * self.order.rows, rows)

    @property
    def _is_dense(self) -> bool:
        walk = self.tile.accesses[self.operand].walk
        return walk == "dense" and self.order.arrangement != "apart"

    @property
    def _is_direct(self) -> Value:
        if self._is_dense and not self.masked:
            return self.batch.rows.equals(self.order.rows)
        return self.tile.function.constant(int(self._is_dense), "i1")

    def _unless_direct(self) -> AbstractContextManager[None]:
        return self.tile.function.when(self._is_direct ^ 1)

    @cached_property
    def _stack(self) -> Line:
        tile, element = self.tile, self.tile.accesses[self.operand].element
        room = self.order.rows * self.order.length + tile.vectors.lanes
        memory = tile.function.allocate(raw_type(element), room)
        size = tile.function.constant(element.size)
        return Line(tile.vectors, Access(element, "dense"), memory, size)
