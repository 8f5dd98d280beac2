"""The schedule for long rows that lie across memory, with a row to each lane.

A pass streams through a wide band of rows, a few elements deep at a time, and keeps each row's
running state on the stack.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line
from nonlin.codegen.llvm.rows import Carried, RowTile
from nonlin.codegen.llvm.tile import Step
from nonlin.codegen.llvm.vectors import Scope
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program
from nonlin.expr.stages import Stage

MAX_BAND = 1024  # rows
COPIES = 4  # whole cache lines at a time: lines a power of two apart evict each other
DEPTH = 8  # each element of depth is one more stream for the prefetcher to follow


class AcrossTile(RowTile):
    band_limit = MAX_BAND

    def __init__(
        self, program: Program, isa: Isa, width: int, accesses: Sequence[Access], ragged: bool
    ) -> None:
        super().__init__(program, isa, width, accesses, ragged)
        self._scalars, self.carried = self.scalars(), Carried(self, self.band_limit)
        self.band, self.size = self.columns, width // 8
        with self.function.loop(0, self.rows) as self.line:
            self.write_line()

    def write_line(self) -> None:
        for stage in self.stages:
            totals = self.accumulate(stage)
            with self.function.loop(0, self.band, self.vectors.lanes) as column:
                type = self.vectors.type(self.vectors.float)
                found = {e: (place + column * self.size).load(type) for e, place in totals.items()}
                self.finish(stage, found, column)
        self.write_results()

    def over_band(self, step: Step) -> None:
        """Sweep the band once for each `slab` of depth."""
        start, length = self.extent(self.line, 0)
        with self.function.loop(start, length + start, DEPTH) as top:
            self.slab: tuple[Value, Value] = top, self.function.smaller(top + DEPTH, length + start)
            self.sweep(0, self.band, COPIES, step)

    def at_depth(self, operand: int, depth: Value) -> Line:
        return self.across(operand, self.line, 0, depth)

    def accumulate(self, stage: Stage) -> dict[Expr, Value]:
        """Run a stage's pass. Gives the memory that holds each reduction for the band."""
        function, vectors, size = self.function, self.vectors, self.size
        type = vectors.type(vectors.float)
        reducers = {expr: self.reducer(expr) for expr in stage.reductions}
        states = {
            expr: [function.allocate(vectors.float, self.band_limit) for _ in reducer.empty_state]
            for expr, reducer in reducers.items()
        }
        with function.loop(0, self.band, vectors.lanes) as column:
            for expr, state in states.items():
                for part, value in zip(state, reducers[expr].empty_state, strict=True):
                    (part + column * size).store(value)

        def step(columns: list[Value], mask: Value | None) -> None:
            blocks = [
                {expr: function.variable(reducer.identity) for expr, reducer in reducers.items()}
                for _ in columns
            ]
            with self._down_slab(stage, columns, mask) as (_, scopes):
                vectors.compute([expr.args[0] for expr in reducers], scopes)
                for block, scope in zip(blocks, scopes, strict=True):
                    for expr, total in block.items():
                        total.value = reducers[expr].combine(total.value, scope[expr.args[0]])
            for block, column in zip(blocks, columns, strict=True):
                for expr, reducer in reducers.items():
                    places = [part + column * size for part in states[expr]]
                    state = [place.load(type) for place in places]
                    updated = reducer.absorb(state, reducer.masked(block[expr].value, mask))
                    for place, value in zip(places, updated, strict=True):
                        place.store(value)

        self.over_band(step)
        return {expr: state[0] for expr, state in states.items()}

    def finish(self, stage: Stage, reductions: Scope, column: Word) -> None:
        scope = self._scalars | self.carried.load(stage, column) | reductions
        self.carried.finish(stage, scope, column)

    def write_results(self) -> None:
        if self.reduces:
            self.sweep(0, self.columns, 0, self._write_rows)
        else:
            self.over_band(self._write_elements)

    def _write_rows(self, columns: list[Value], mask: Value | None) -> None:
        scope = self.carried.load(None, columns[0])
        for operand, root in self.results.items():
            self.across(operand, self.line, 0).store(columns[0], scope[root], mask)

    def _write_elements(self, columns: list[Value], mask: Value | None) -> None:
        with self._down_slab(None, columns, mask) as (depth, scopes):
            self.vectors.compute(self.roots, scopes)
            for operand, root in self.results.items():
                values = [scope[root] for scope in scopes]
                self.store(self.at_depth(operand, depth), columns, values, mask)

    @contextmanager
    def _down_slab(
        self, stage: Stage | None, columns: Sequence[Value], mask: Value | None
    ) -> Iterator[tuple[Value, list[Scope]]]:
        """Loop over the slab's depth, with a scope for each vector of rows."""
        known = [self._scalars | self.carried.load(stage, column) for column in columns]
        with self.function.loop(*self.slab) as depth:
            lines = {leaf: self.at_depth(operand, depth) for leaf, operand in self.arrays.items()}
            yield (
                depth,
                [
                    scope | {leaf: line.load(column, mask) for leaf, line in lines.items()}
                    for scope, column in zip(known, columns, strict=True)
                ],
            )
