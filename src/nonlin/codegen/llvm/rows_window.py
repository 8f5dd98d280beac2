"""Moves a batch of short rows between an operand's memory and vectors, in the operand's own order.

Unrolled code sees only whole, dense vectors. A batch that is not full, or an operand that is not
dense, goes through the stack by way of a small loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.memory import Access, Line, raw_type
from nonlin.codegen.llvm.rows import Batch, RowTile

# The rows lie across memory; or along it, end to end or apart; or each has a single value.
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
        """The row, and the position in it, that each lane holds."""
        rows, positions = range(self.rows), range(self.length)
        if self.along:
            return [(row, position) for row in rows for position in positions]
        return [(row, position) for position in positions for row in rows]

    def lanes_for(self, other: Order) -> list[int]:
        """Where the cells of another order are in this one."""
        lanes = {cell: lane for lane, cell in enumerate(self.cells)}
        return [lanes[row, position % self.length] for row, position in other.cells]


@dataclass(frozen=True)
class Window:
    tile: RowTile
    operand: int
    order: Order
    line: Value
    batch: Batch

    def load(self) -> list[Value]:
        self._copy(to_stack=True)
        return [run.load(index) for run, indices in self._runs() for index in indices]

    def store(self, values: Sequence[Value]) -> None:
        rest = iter(values)
        for run, indices in self._runs():
            self.tile.store(run, indices, [next(rest) for _ in indices], None)
        self._copy(to_stack=False)

    def _runs(self) -> list[tuple[Line, list[Value]]]:
        """The batch as runs of whole vectors, with the index at which each vector starts."""
        tile, order, function = self.tile, self.order, self.tile.function
        count = 1 if order.along else order.length
        size = order.rows * order.length // count
        start, step = self._stack.start, self._stack.stride * size
        if self._is_dense:
            own = tile.across(self.operand, self.line, self.batch.first).start
            start = function.select(self._is_direct, own, start)
            step = function.select(self._is_direct, tile.depth_strides[self.operand], step)
        first = replace(self._stack, start=start)
        indices = [function.constant(index) for index in range(0, size, tile.vectors.lanes)]
        return [(first.shifted(step * i), indices) for i in range(count)]

    def _copy(self, to_stack: bool) -> None:
        function = self.tile.function
        with function.when(self._is_direct ^ 1), self._each_run() as (run, cell, count):
            stacked = self._stack.shifted(self._stack.stride * cell)

            def step(indices: list[Value], mask: Value | None) -> None:
                if to_stack:
                    stacked.store_raw(indices[0], run.load_raw(indices[0], mask))
                else:
                    run.store_raw(indices[0], stacked.load_raw(indices[0]), mask)

            self.tile.sweep(0, count, int(run.access.walk == "strided"), step)

    @contextmanager
    def _each_run(self) -> Iterator[tuple[Line, Word, Value]]:
        """Loop over the operand's own runs, with the cell where each starts, and its length."""
        tile, (first, count), length = self.tile, self.batch, self.order.length
        if self.order.arrangement == "packed":
            yield tile.along(self.operand, self.line, first), 0, count * length
        elif self.order.arrangement == "apart":
            with tile.function.loop(0, count) as row:
                run = tile.along(self.operand, self.line, first + row)
                yield run, row * length, tile.function.constant(length)
        else:
            with tile.function.loop(0, length) as position:
                run = tile.across(self.operand, self.line, first, position)
                yield run, position * self.order.rows, count

    @property
    def _is_dense(self) -> bool:
        walk = self.tile.accesses[self.operand].walk
        return walk == "dense" and self.order.arrangement != "apart"

    @property
    def _is_direct(self) -> Value:
        return self.batch.rows.equals(self.order.rows if self._is_dense else 0)

    @cached_property
    def _stack(self) -> Line:
        tile, element = self.tile, self.tile.accesses[self.operand].element
        room = self.order.rows * self.order.length + tile.vectors.lanes
        memory = tile.function.allocate(raw_type(element), room)
        return Line(
            tile.vectors, Access(element, "dense"), memory, tile.function.constant(element.size)
        )
