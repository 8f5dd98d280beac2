"""The schedule for long rows that lie across memory, with a row to each lane.

A pass streams through a wide band of rows, a few elements deep at a time, and keeps each row's
running state on the stack.
"""

from __future__ import annotations

from collections.abc import Sequence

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
            self.sweep(0, self.band, 1, step)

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
            known = self._scalars | self.carried.load(stage, columns[0])
            blocks = {e: function.variable(reducer.identity) for e, reducer in reducers.items()}
            with function.loop(*self.slab) as depth:
                scope = known | self._load(columns[0], depth, mask)
                vectors.compute([expr.args[0] for expr in reducers], [scope])
                for expr, block in blocks.items():
                    block.value = reducers[expr].combine(block.value, scope[expr.args[0]])
            for expr, state in states.items():
                places = [part + columns[0] * size for part in state]
                block_total = reducers[expr].masked(blocks[expr].value, mask)
                updated = reducers[expr].absorb([p.load(type) for p in places], block_total)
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
        known = self._scalars | self.carried.load(None, columns[0])
        with self.function.loop(*self.slab) as depth:
            scope = known | self._load(columns[0], depth, mask)
            self.vectors.compute(self.roots, [scope])
            for operand, root in self.results.items():
                self.store(self.at_depth(operand, depth), columns, [scope[root]], mask)

    def _load(self, column: Value, depth: Value, mask: Value | None) -> Scope:
        return {
            leaf: self.at_depth(operand, depth).load(column, mask)
            for leaf, operand in self.arrays.items()
        }
