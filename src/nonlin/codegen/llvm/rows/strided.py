"""The schedule for long rows that lie across memory, with a row to each lane.

A pass streams through a wide band of rows, a few elements deep at a time, and keeps each row's
running state on the stack.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line
from nonlin.codegen.llvm.reductions import BLOCK
from nonlin.codegen.llvm.rows.kept import kept_in_result, reads
from nonlin.codegen.llvm.rows.tile import Carried, RowTile, loaded, prefetch
from nonlin.codegen.llvm.tile import Step
from nonlin.codegen.llvm.vectors import Scope
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Stage
from nonlin.expr.program import Program

MIN_BAND, MAX_BAND = 64, 1024  # rows; narrower bands on different threads would share cache lines
COPIES = 4  # whole cache lines at a time: lines a power of two apart evict each other
MAX_CACHED = 2**19  # elements of a band
_AHEAD = 256  # bytes


class AcrossTile(RowTile):
    """If a band stays `cached` between passes, costly values wait in the result."""

    band_limit = MAX_BAND

    def __init__(
        self, program: Program, isa: Isa, width: int, accesses: Sequence[Access], cached: bool
    ) -> None:
        super().__init__(program, isa, width, accesses)
        self._room = self.band_limit + self.vectors.lanes  # the last vector may overhang
        self.carried = Carried(self, self._room)
        self._in_result = kept_in_result(self) if cached else []
        self.may_stream = not self._in_result  # those lines are already in the cache
        self.band, self.size = self.columns, width // 8
        with self.function.loop(0, self.rows) as self.line:
            self.write_line()

    def write_line(self) -> None:
        for stage in self.stages:
            totals = self.accumulate(stage)
            with self.function.loop(0, self.band, self.vectors.lanes) as column:
                type = self.vectors.type(self.vectors.float)
                found = {e: (place + column * self.size).load(type) for e, place in totals.items()}
                self.carried.finish(stage, found, column)
        self.write_results()

    def over_band(self, step: Step) -> None:
        """Sweep the band once for each `slab` of depth."""
        (start, length), depth = self.extent(self.line, 0), self._slab_depth()
        with self.function.loop(start, length + start, depth) as top:
            self.slab: tuple[Value, Value] = top, self.function.smaller(top + depth, length + start)
            self.sweep(0, self.band, COPIES, step)

    def _slab_depth(self) -> Value:
        """In a wide band, each element of depth is one more stream for the prefetcher to follow.

        No lanes are added to each other here, which leaves room for the error of a longer block.
        """
        return self.function.select(self.band > 4 * MIN_BAND, BLOCK, BLOCK + 4)

    def at_depth(self, operand: int, depth: Value) -> Line:
        return self.across(operand, self.line, 0, depth)

    def accumulate(self, stage: Stage) -> dict[Expr, Value]:
        """Run a stage's pass. Gives the memory that holds each reduction for the band."""
        function, vectors, size = self.function, self.vectors, self.size
        type = vectors.type(vectors.float)
        reducers = {expr: self.reducer(expr) for expr in stage.reductions}
        states = {
            expr: [function.allocate(vectors.float, self._room) for _ in reducer.empty_state]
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
            with self._down_slab(stage, columns, mask) as (depth, scopes):
                vectors.compute([expr.args[0] for expr in reducers], scopes)
                for expr, operand in self._kept(mask).items() if stage is self.stages[-1] else ():
                    line = self.at_depth(operand, depth)
                    self.store(line, columns, [scope[expr] for scope in scopes], mask)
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

    def _kept(self, mask: Value | None) -> dict[Expr, int]:
        """The values that wait in a result. Loads would stall on a neighbour's masked store."""
        return dict.fromkeys([] if mask else self._in_result, len(self.program.arguments))

    @contextmanager
    def _down_slab(
        self, stage: Stage | None, columns: Sequence[Value], mask: Value | None
    ) -> Iterator[tuple[Value, list[Scope]]]:
        """Loop over the slab's depth, with a scope for each vector of rows."""
        known = [self.constants | self.carried.load(stage, column) for column in columns]
        operands = self.arrays if stage else self.arrays | self._kept(mask)
        ahead = self.function.select(self.band > MIN_BAND, _AHEAD, 0)
        with self.function.loop(*self.slab) as depth:
            lines = {e: self.at_depth(operands[e], depth) for e in reads(self, stage, operands)}
            for line in lines.values():
                prefetch(line.shifted(ahead), columns)
            found = (loaded(lines, column, mask) for column in columns)
            yield depth, list(map(operator.or_, known, found))


class RaggedAcrossTile(AcrossTile):
    ragged = True
