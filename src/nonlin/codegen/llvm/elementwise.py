"""Writes the loops of an elementwise program's CPU kernel."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce

from nonlin.codegen.llvm.builder import Value, Variable
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Walk
from nonlin.codegen.llvm.random_words import RandomSource
from nonlin.codegen.llvm.tile import Tile
from nonlin.codegen.llvm.vectors import Scope, add
from nonlin.expr.graph import Expr
from nonlin.expr.program import RANDOM, Program
from nonlin.expr.walk import fold, ordered

_AHEAD, _STREAMED_AHEAD = 1024, 12288  # bytes
_RETRIED_EVERY = 8192  # An unusual value slows at most this many elements.
_LONGEST_WRITTEN_TWICE = 400  # With more operations, a second loop compiles too slowly.


class ElementwiseTile(Tile):
    """The kernel of an elementwise program.

    Its operands are the arguments, the results, and with `random` the element's index and the seed.
    A result in `summed` is not stored, but added to float64 totals.
    """

    def __init__(
        self,
        program: Program,
        isa: Isa,
        width: int,
        accesses: Sequence[Access],
        summed: Collection[int] = (),
        random: Walk | None = None,
    ) -> None:
        super().__init__(program, isa, width, accesses, extra=2 if random else 0)
        self._summed, self._random = summed, random
        self.operations += {None: 0, "dense": 35}.get(random, 140)
        self._source = RandomSource(self.vectors, self.words[-1])
        self._write()

    def _copies(self) -> int:
        """Choose how many vectors to interleave, which hides the latency of a dependency chain."""
        simple = all(access.walk != "strided" for access in self.accesses)
        if not simple or self._random == "strided" or self.operations > 150:
            return 1
        # Eight vectors would spill from fewer registers, or from registers that hold many tables.
        tables = sum(expr.op == "lookup" for expr in ordered(self.lowered.usual))
        if self.vectors.isa.name == "avx512" and not self._summed and tables < 4:
            depth = max(fold(self.lowered.usual, lambda _, *args: max(args, default=-1) + 1))
            if depth >= 12 and self.operations < min(1.7 * depth, 100):
                return 8
        return 4 if self.operations < 100 and len(self._summed) < 4 else 2

    def _write(self) -> None:
        function, scalars = self.function, self.scalars()
        drawn = function.variable(function.constant("null", "ptr"))
        with function.loop(0, self.rows) as row:
            self._start_row(row, scalars, drawn)
            if self.lowered.conditions and self.operations <= _LONGEST_WRITTEN_TWICE:
                with function.loop(0, self.columns, _RETRIED_EVERY) as start:
                    stop = function.smaller(start + _RETRIED_EVERY, self.columns)
                    self.sweep(
                        self._while_usual(start, stop), stop, min(self._copies(), 2), self._step
                    )
            else:
                self.sweep(0, self.columns, self._copies(), self._step)
            self._finish_row()

    def _while_usual(self, first: Value, stop: Value) -> Value:
        """Run the usual form up to the first value that it cannot take, and return that column."""
        function, vectors, (_, roots, conditions) = self.function, self.vectors, self.lowered
        invariant, step = dict(self._scope), vectors.lanes * self._copies()
        vectors.hoist([*roots, *conditions], invariant)
        reached = function.variable(first)
        with function.repeat() as stop_if:
            stop_if(reached.value + step > stop)
            columns = [reached.value + start for start in range(0, step, vectors.lanes)]
            scopes = [invariant | self._load(column, None) for column in columns]
            vectors.compute(conditions, scopes)
            holds = reduce(Value.__and__, (scope[c] for scope in scopes for c in conditions))
            stop_if(vectors.any(holds ^ vectors.constant(1, "i1")))
            self._finish_step(roots, columns, scopes, None)
            reached.value += step
        return reached.value

    def _start_row(self, row: Value, scalars: Scope, drawn: Variable) -> None:
        vectors, arguments = self.vectors, self.program.arguments
        self._scope, self._loads = dict(scalars), {}
        for i, leaf in enumerate(arguments):
            if self.accesses[i].walk == "repeated":
                self._scope[leaf] = self.row(i, row).load(0)
            elif self.accesses[i].walk != "scalar":
                self._loads[leaf] = self.row(i, row)
        vectors.hoist(self.roots, self._scope)
        self._results = [self.row(len(arguments) + i, row) for i in range(len(self.roots))]
        self._totals = {
            i: self.function.variable(vectors.constant(0, vectors.float))
            for i in self._summed
            if self._results[i].access.walk == "repeated"
        }
        with self.function.when(self.columns < vectors.lanes):
            self._prefetch()
        if self._random:
            self._index = self.words[-2] + row * self.row_strides[-2]
        if self._random == "dense":
            self._draw_row(row, drawn)

    def _prefetch(self) -> None:
        """Prefetch ahead of a short row, since masked accesses do not train the hardware to."""
        for line in (*self._loads.values(), *self._results):
            if line.access.walk == "dense":
                line.prefetch(_AHEAD // line.access.element.size)

    def _prefetch_streams(self, column: Value, copies: int) -> None:
        """Prefetch far ahead in large arrays. The hardware looks less far, and stops at pages."""
        with self.function.when(self._streaming.differs(0)):
            for line in self._loads.values():
                if line.access.walk == "dense":
                    for offset in range(0, copies * line.vector_bytes, 64):
                        line.shifted(_STREAMED_AHEAD + offset).prefetch(column)
                elif line.access.walk == "strided":
                    with self.function.when(line.stride.equals(2 * line.access.element.size)):
                        for offset in range(0, 2 * copies * line.vector_bytes, 64):
                            line.shifted(_STREAMED_AHEAD + offset).prefetch(column * 2)

    def _draw_row(self, row: Value, drawn: Variable) -> None:
        """Draw a row's random words. Rows that are adjacent in the stream are drawn all at once."""
        joined = self.row_strides[-2].equals(self.columns)
        with self.function.when(row.equals(0) | (joined ^ 1)):
            count = self.function.select(joined, self.columns * self.rows, self.columns)
            lines = [line for line in self._loads.values() if line.access.walk == "dense"]
            drawn.value = self._source.fill(self._source.buffer(), self._index, count, lines)
        self._drawn = drawn.value
        drawn.value = self._drawn + self.columns * 4

    def _step(self, columns: Sequence[Value], mask: Value | None = None) -> None:
        scopes = [self._scope | self._load(column, mask) for column in columns]
        self._finish_step(self.roots, columns, scopes, mask)

    def _finish_step(
        self, roots: list[Expr], columns: Sequence[Value], scopes: list[Scope], mask: Value | None
    ) -> None:
        if mask is None:
            self._prefetch_streams(columns[0], len(columns))
        self.vectors.compute(roots, scopes)
        for i, (root, line) in enumerate(zip(roots, self._results, strict=True)):
            values = [scope[root] for scope in scopes]
            if i in self._summed:
                self._add(i, columns, values, mask)
            else:
                self.store(line, columns, values, mask)

    def _load(self, column: Value, mask: Value | None) -> Scope:
        scope = {leaf: line.load(column, mask) for leaf, line in self._loads.items()}
        if self._random == "dense":
            scope[RANDOM] = (self._drawn + column * 4).load(self.vectors.type("i32"))
        elif self._random:
            stride = self.column_strides[-2]
            scope[RANDOM] = self._source.scattered(self._index + column * stride, stride)
        return scope

    def _add(
        self, result: int, columns: Sequence[Value], values: Sequence[Value], mask: Value | None
    ) -> None:
        vectors = self.vectors
        if total := self._totals.get(result):
            step = reduce(add, values)
            if mask:
                step = self.function.select(mask, step, vectors.constant(0, vectors.float))
            total.value = add(total.value, step)
            return
        line = replace(self._results[result], vectors=replace(vectors, width=64))
        for column, value in zip(columns, values, strict=True):
            line.store(column, add(line.load(column, mask), vectors.resize(value, "double")), mask)

    def _finish_row(self) -> None:
        vectors = self.vectors
        for result, total in self._totals.items():
            place = self._results[result].start
            row_total = vectors.lane(vectors.reduce(total.value, add)).cast("fpext", "double")
            place.store(add(place.load("double"), row_total))
