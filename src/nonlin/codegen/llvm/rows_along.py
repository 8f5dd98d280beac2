"""The schedule for long rows that lie along memory.

Each pass goes over a batch of rows before the next begins. So rows hide each other's latency, and
their horizontal reductions and their logarithms and divisions are done as one vector.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from nonlin.codegen.element import Element
from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line
from nonlin.codegen.llvm.rows import Carried, RowTile
from nonlin.codegen.llvm.vectors import Scope
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program
from nonlin.expr.stages import Stage
from nonlin.expr.walk import ordered

_KEPT_LENGTH = 4096  # the longest row whose costly values wait on the stack for the last pass
_BATCH = 2048  # elements, which stay in the first cache between passes
_BLOCK_STEPS = 16
_COSTLY = 8  # instructions


def length_class(length: int) -> float:
    """The `longest` of the kernel that serves rows of this length."""
    return next(limit for limit in (256, 1024, _KEPT_LENGTH, math.inf) if length <= limit)


class AlongTile(RowTile):
    def __init__(
        self,
        program: Program,
        isa: Isa,
        width: int,
        accesses: Sequence[Access],
        ragged: bool,
        longest: float,
    ) -> None:
        super().__init__(program, isa, width, accesses, ragged)
        function, lanes = self.function, self.vectors.lanes
        # A ragged row's end is a mispredicted branch, so where masks are free it gets one loop.
        self._copies = 2 if "avx512f" not in isa.features else 0 if ragged else 4
        if len(self.stages[0].reductions) > 2:
            self._copies = 1  # more would not fit the registers
        self._scalars, self._carried = self.scalars(), Carried(self, lanes)
        self._fits_stack = fits_stack = longest <= _KEPT_LENGTH
        self._block_size = _BLOCK_STEPS * lanes * max(self._copies, 1)
        self._one_block = longest <= self._block_size
        self._working = Access(Element("float", width), "dense")
        costly = [] if ragged or self.reduces else self._costly()
        self._in_result = not fits_stack and self._can_keep_in_result(costly)
        self.may_stream = not self._in_result  # those lines are already in the cache
        size = _KEPT_LENGTH + lanes if fits_stack else 1
        kept = costly if fits_stack or self._in_result else []
        self._kept = {expr: function.allocate(self.vectors.float, size) for expr in kept}
        self._padded = (self.words[-1] + (lanes - 1)) & -lanes
        fitting = function.constant(_BATCH) // function.larger(self._padded, 1)
        batch = lanes if ragged else function.smaller(function.larger(fitting, 1), lanes)
        with function.loop(0, self.rows) as line, function.loop(0, self.columns, batch) as first:
            self._line, self._first = line, first
            self._count = function.smaller(batch, self.columns - first)
            for stage in self.stages:
                self._reduce_batch(stage)
            self._write_batch()

    def _costly(self) -> list[Expr]:
        """The values of the last stage that the results read, and that are slow to make again."""
        known = {*self._scalars, *(e for stage in self.stages for e in stage.carried)}
        made = set(ordered([e.args[0] for e in self.stages[-1].reductions], known))
        read = {*self.roots, *(a for e in ordered(self.roots, known | made) for a in e.args)}
        shared = [e for e in ordered(self.roots, known) if e in made and e in read]
        return [e for e in shared if e.type == "float" and len(ordered([e], known)) > _COSTLY]

    def _can_keep_in_result(self, costly: Sequence[Expr]) -> bool:
        """The result may be an input too, so the last pass must need nothing else of its type."""
        known = {*costly, *(expr for stage in self.stages for expr in stage.carried)}
        read = [
            self.accesses[self.arrays[e]] for e in ordered(self.roots, known) if e in self.arrays
        ]
        clashes = any(access.element.is_float for access in read)
        return len(costly) == 1 and self.accesses[-1] == self._working and not clashes

    def _reduce_batch(self, stage: Stage) -> None:
        function, vectors, lanes = self.function, self.vectors, self.vectors.lanes
        type, size = vectors.type(vectors.float), vectors.isa.vector_bits // 8
        partials = {e: function.allocate(type, lanes) for e in stage.reductions}
        with function.loop(self._count, lanes) as row:
            for expr, memory in partials.items():
                (memory + row * size).store(self.reducer(expr).identity)
        with function.loop(0, self._count) as row:
            for expr, value in self._reduce_row(stage, row).items():
                (partials[expr] + row * size).store(value)
        scope = self._scalars | self._carried.load(stage, 0)
        for expr, memory in partials.items():
            rows = [(memory + row * size).load(type) for row in range(lanes)]
            scope[expr] = self.reducer(expr).each(rows)
        self._carried.finish(stage, scope, 0)

    def _reduce_row(self, stage: Stage, row: Value) -> Scope:
        length = self._start_row(stage, row)
        if self._one_block:
            return self._reduce_block(stage, row, 0, length)
        states = {expr: self.reducer(expr).running() for expr in stage.reductions}
        with self.function.loop(0, length, self._block_size) as start:
            stop = self.function.smaller(start + self._block_size, length)
            for expr, value in self._reduce_block(stage, row, start, stop).items():
                states[expr].absorb(value)
        return {expr: state.result for expr, state in states.items()}

    def _reduce_block(self, stage: Stage, row: Value, start: Word, stop: Value) -> Scope:
        reducers = {expr: self.reducer(expr) for expr in stage.reductions}
        totals = {e: self.function.variable(reducer.identity) for e, reducer in reducers.items()}

        def step(indices: list[Value], mask: Value | None) -> None:
            scopes = [self._load(index, mask) for index in indices]
            self.vectors.compute([expr.args[0] for expr in reducers], scopes)
            for expr, reducer in reducers.items():
                value = reducer.pairwise([scope[expr.args[0]] for scope in scopes])
                total = totals[expr]
                total.value = reducer.combine(total.value, reducer.masked(value, mask))
            if stage is self.stages[-1]:
                for index, scope in zip(indices, scopes, strict=True):
                    self._keep(row, index, scope, mask)
            if stage in self.stages[1:]:
                self._prefetch(indices)

        self.sweep(start, stop, self._copies, step)
        return {expr: total.value for expr, total in totals.items()}

    def _keep(self, row: Value, index: Value, scope: Scope, mask: Value | None) -> None:
        for expr in self._kept:
            self._store_of(expr, row).store(index, scope[expr], mask if self._in_result else None)

    def _store_of(self, expr: Expr, row: Value) -> Line:
        if self._in_result:
            return self.along(len(self.program.arguments), self._line, self._first + row)
        size = self.vectors.width // 8
        start = self._kept[expr] + row * self._padded * size
        return Line(self.vectors, self._working, start, self.function.constant(size))

    def _prefetch(self, indices: Sequence[Value]) -> None:
        """Ask for the next batch during the pass that waits least on memory."""
        for leaf, line in self._lines.items():
            if line.access.walk == "dense" and self._fits_stack:
                ahead = line.shifted(self._count * self.column_strides[self.arrays[leaf]])
                for index in indices[:: max(64 // line.vector_bytes, 1)]:
                    ahead.prefetch(index)

    def _write_batch(self) -> None:
        if self.reduces:
            scope, mask = self._carried.load(None, 0), self.vectors.first(self._count)
            for operand, root in self.results.items():
                self.across(operand, self._line, self._first).store(0, scope[root], mask)
            return
        with self.function.loop(0, self._count) as row:
            length = self._start_row(None, row)
            kept = {expr: self._store_of(expr, row) for expr in self._kept}
            lines = {
                root: self.along(operand, self._line, self._first + row, self._start)
                for operand, root in self.results.items()
            }

            def step(indices: list[Value], mask: Value | None) -> None:
                scopes = [
                    self._load(index, mask)
                    | {
                        e: line.load(index, mask if self._in_result else None)
                        for e, line in kept.items()
                    }
                    for index in indices
                ]
                self.vectors.compute(self.roots, scopes)
                for root, line in lines.items():
                    self.store(line, indices, [scope[root] for scope in scopes], mask)
                if len(self.stages) == 1:
                    self._prefetch(indices)

            self.sweep(0, length, self._copies, step)

    def _start_row(self, stage: Stage | None, row: Value) -> Value:
        column = self._first + row
        self._start, length = self.extent(self._line, column)
        self._scope = self._scalars | self._carried.load(stage, row, splat=True)
        self._lines = {
            leaf: self.along(operand, self._line, column, self._start)
            for leaf, operand in self.arrays.items()
        }
        return length

    def _load(self, index: Value, mask: Value | None) -> Scope:
        return self._scope | {leaf: line.load(index, mask) for leaf, line in self._lines.items()}
