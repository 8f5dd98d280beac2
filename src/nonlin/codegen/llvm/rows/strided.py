"""The schedule for long rows that stride across memory, with a row in each lane.

A pass streams through a wide band of neighbouring rows, one slab of a few elements' depth at a
time, and keeps each row's running state on the stack.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Line
from nonlin.codegen.llvm.reductions import BLOCK
from nonlin.codegen.llvm.rows.kept import kept_in_result, reads
from nonlin.codegen.llvm.rows.tile import Carried, Operands, RowTile, loaded, prefetch
from nonlin.codegen.llvm.tile import Step
from nonlin.codegen.llvm.vectors import Scope
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Pass
from nonlin.expr.program import Program

MIN_BAND, MAX_BAND = 64, 1024  # rows: narrower bands on different threads would share cache lines
COPIES = 4  # a step takes whole cache lines, because lines a power of two apart evict each other
MAX_CACHED = 2**19  # the most elements of a band that stay in the cache between passes
_AHEAD = 256  # bytes to prefetch ahead


class StridedTile(RowTile):
    """Serves any rows without column results.

    If a band stays `cached` between passes, a costly value waits in a result.
    """

    band_limit = MAX_BAND

    def __init__(
        self, program: Program, isa: Isa, width: int, operands: Operands, cached: bool
    ) -> None:
        super().__init__(program, isa, width, operands)
        self._room = self.band_limit + self.vectors.lanes  # the last vector may overhang
        self.carried = Carried(self, self._room)
        self._in_result = kept_in_result(self) if cached else {}
        self.may_stream = not self._in_result  # those lines are already in the cache
        self.band, self.size = self.inner, width // 8
        with self.function.loop(0, self.outer) as self.line:
            if self.opening.carried:
                self.sweep(0, self.inner, 0, self._open_rows)
            self.write_line()

    def write_line(self) -> None:
        for each in self.reducing:
            with self.repeating(each):
                totals, type = self.accumulate(each), self.vectors.type(self.vectors.float)
                with self.function.loop(0, self.band, self.vectors.lanes) as row:
                    found = {e: (x + row * self.size).load(type) for e, x in totals.items()}
                    self.carried.finish(each, found, row)
        self.write_rows()
        self.write_elements()

    def over_band(self, step: Step) -> None:
        """Sweep the band once for each `slab` of depth."""
        (self._start, length), depth = self.extent(self.line, 0), self._slab_depth()
        stop = length + self._start
        with self.function.loop(self._start, stop, depth) as top:
            self.slab: tuple[Value, Value] = top, self.function.smaller(top + depth, stop)
            self.sweep(0, self.band, COPIES, step)

    def _slab_depth(self) -> Value:
        """In a wide band, each element of depth is one more stream for the prefetcher to follow.

        No lanes are added to each other here, which leaves room for the error of a longer block.
        """
        return self.function.select(self.band > 4 * MIN_BAND, BLOCK, BLOCK + 4)

    def at_depth(self, operand: int, depth: Value) -> Line:
        return self.across(operand, self.line, 0, depth)

    def position(self, depth: Value, row: Value) -> Value:
        """Return the position in its row of each element of a vector."""
        return self.as_floats(depth - self._start)

    def accumulate(self, reducing: Pass) -> dict[Expr, Value]:
        """Run a reducing pass. Return the memory that holds each reduction for the band."""
        function, vectors, size = self.function, self.vectors, self.size
        type = vectors.type(vectors.float)
        reducers = {expr: self.reducer(expr) for expr in reducing.reductions}
        states = {
            expr: [function.allocate(vectors.float, self._room) for _ in reducer.empty_state]
            for expr, reducer in reducers.items()
        }
        with function.loop(0, self.band, vectors.lanes) as row:
            for expr, state in states.items():
                for part, value in zip(state, reducers[expr].empty_state, strict=True):
                    (part + row * size).store(value)

        def step(rows: list[Value], mask: Value | None) -> None:
            blocks = [
                {expr: function.variable(reducer.identity) for expr, reducer in reducers.items()}
                for _ in rows
            ]
            with self._down_slab(reducing, rows, mask) as (depth, scopes):
                vectors.compute(reducing.terms, scopes)
                if reducing is self.reducing[-1]:
                    for expr, operand in self._kept(mask).items():
                        line = self.at_depth(operand, depth)
                        self.store(line, rows, [scope[expr] for scope in scopes], mask)
                for block, scope in zip(blocks, scopes, strict=True):
                    for expr, total in block.items():
                        total.value = reducers[expr].combine(total.value, scope[expr.args[0]])
            for block, row in zip(blocks, rows, strict=True):
                for expr, reducer in reducers.items():
                    places = [part + row * size for part in states[expr]]
                    state = [place.load(type) for place in places]
                    updated = reducer.absorb(state, reducer.masked(block[expr].value, mask))
                    for place, value in zip(places, updated, strict=True):
                        place.store(value)

        self.over_band(step)
        return {expr: state[0] for expr, state in states.items()}

    def write_rows(self) -> None:
        """Store the per-row results."""

        def step(rows: list[Value], mask: Value | None) -> None:
            scope = self.constants | self.carried.load(None, rows[0])
            self.store_row_results(self.line, rows[0], scope, mask)

        if self.row_results:
            self.sweep(0, self.inner, 0, step)

    def write_elements(self) -> None:
        """Run the writing pass."""

        def step(rows: list[Value], mask: Value | None) -> None:
            with self._down_slab(None, rows, mask) as (depth, scopes):
                self.vectors.compute(self.written, scopes)
                for operand, root in self.element_results.items():
                    values = [scope[root] for scope in scopes]
                    self.store(self.at_depth(operand, depth), rows, values, mask)

        if self.written:
            self.over_band(step)

    def _open_rows(self, rows: list[Value], mask: Value | None) -> None:
        given = self.load_row_arguments(self.line, rows[0], mask)
        self.carried.finish(self.opening, given, rows[0])

    def _kept(self, mask: Value | None) -> dict[Expr, int]:
        """Under a mask nothing is kept, since a load would stall on a neighbour's masked store."""
        return {} if mask else self._in_result

    @contextmanager
    def _down_slab(
        self, reducing: Pass | None, rows: Sequence[Value], mask: Value | None
    ) -> Iterator[tuple[Value, list[Scope]]]:
        """Loop over the slab's depth, with a scope for each vector of rows."""
        known = [self.constants | self.carried.load(reducing, row) for row in rows]
        operands = self.element_arguments | ({} if reducing else self._kept(mask))
        ahead = self.function.select(self.band > MIN_BAND, _AHEAD, 0)
        with self.function.loop(*self.slab) as depth:
            lines = {e: self.at_depth(operands[e], depth) for e in reads(self, reducing, operands)}
            for line in lines.values():
                prefetch(line.shifted(ahead), rows)
            scopes = [x | loaded(lines, row, mask) for x, row in zip(known, rows, strict=True)]
            if self.uses_position:
                for scope, row in zip(scopes, rows, strict=True):
                    scope[ops.POSITION] = self.position(depth, row)
            yield depth, scopes


class RaggedStridedTile(StridedTile):
    """Serves lines of rows whose length changes from one line to the next."""

    ragged = True
