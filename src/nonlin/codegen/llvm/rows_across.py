"""The schedule for long rows that lie across memory, with a row to each lane.

A pass streams through a wide band of rows, a few elements deep at a time, and keeps each row's
running state on the stack.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access
from nonlin.codegen.llvm.rows import Carried, RowTile
from nonlin.codegen.llvm.vectors import Scope
from nonlin.expr.program import Program
from nonlin.expr.stages import Stage

MAX_BAND = 1024  # rows
_DEPTH = 8  # each element of depth is one more stream for the prefetcher to follow


class AcrossTile(RowTile):
    def __init__(
        self, program: Program, isa: Isa, width: int, accesses: Sequence[Access], ragged: bool
    ) -> None:
        super().__init__(program, isa, width, accesses, ragged)
        self._scalars, self._carried = self.scalars(), Carried(self, MAX_BAND)
        with self.function.loop(0, self.rows) as self._line:
            self._start, length = self.extent(self._line, 0)
            self._stop = length + self._start
            for stage in self.stages:
                self._reduce(stage)
            if self.reduces:
                self.sweep(0, self.columns, 0, self._write_rows)
            else:
                with self._slabs():
                    self.sweep(0, self.columns, 1, self._write_elements)

    @contextmanager
    def _slabs(self) -> Iterator[None]:
        with self.function.loop(self._start, self._stop, _DEPTH) as top:
            self._slab = top, self.function.smaller(top + _DEPTH, self._stop)
            yield

    def _reduce(self, stage: Stage) -> None:
        function, vectors = self.function, self.vectors
        type, size = vectors.type(vectors.float), vectors.width // 8
        reducers = {expr: self.reducer(expr) for expr in stage.reductions}
        states = {
            expr: [function.allocate(vectors.float, MAX_BAND) for _ in reducer.empty_state]
            for expr, reducer in reducers.items()
        }
        with function.loop(0, self.columns, vectors.lanes) as column:
            for expr, state in states.items():
                for part, value in zip(state, reducers[expr].empty_state, strict=True):
                    (part + column * size).store(value)

        def step(columns: list[Value], mask: Value | None) -> None:
            known = self._scalars | self._carried.load(stage, columns[0])
            blocks = {e: function.variable(reducer.identity) for e, reducer in reducers.items()}
            with function.loop(*self._slab) as depth:
                scope = known | self._load(columns[0], depth, mask)
                vectors.compute([expr.args[0] for expr in reducers], [scope])
                for expr, block in blocks.items():
                    block.value = reducers[expr].combine(block.value, scope[expr.args[0]])
            for expr, state in states.items():
                places = [part + columns[0] * size for part in state]
                updated = reducers[expr].absorb([p.load(type) for p in places], blocks[expr].value)
                for place, value in zip(places, updated, strict=True):
                    place.store(value)

        with self._slabs():
            self.sweep(0, self.columns, 1, step)
        with function.loop(0, self.columns, vectors.lanes) as column:
            totals = {expr: (state[0] + column * size).load(type) for expr, state in states.items()}
            scope = self._scalars | self._carried.load(stage, column) | totals
            self._carried.finish(stage, scope, column)

    def _write_rows(self, columns: list[Value], mask: Value | None) -> None:
        scope = self._carried.load(None, columns[0])
        for operand, root in self.results.items():
            self.across(operand, self._line, 0).store(columns[0], scope[root], mask)

    def _write_elements(self, columns: list[Value], mask: Value | None) -> None:
        known = self._scalars | self._carried.load(None, columns[0])
        with self.function.loop(*self._slab) as depth:
            scope = known | self._load(columns[0], depth, mask)
            self.vectors.compute(self.roots, [scope])
            for operand, root in self.results.items():
                self.store(self.across(operand, self._line, 0, depth), columns, [scope[root]], mask)

    def _load(self, column: Value, depth: Value, mask: Value | None) -> Scope:
        return {
            leaf: self.across(operand, self._line, 0, depth).load(column, mask)
            for leaf, operand in self.arrays.items()
        }
