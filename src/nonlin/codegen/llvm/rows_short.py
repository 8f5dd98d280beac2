"""The schedule for short rows: a row to each lane, and the whole row in registers."""

from __future__ import annotations

from collections.abc import Sequence

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access
from nonlin.codegen.llvm.rows import RowTile
from nonlin.codegen.llvm.transpose import from_columns, to_columns
from nonlin.expr.program import Program

MAX_SHORT = 16


class ShortTile(RowTile):
    """`groups` says for each operand how many of its rows one load holds, to be transposed.

    At 0 it is read across the rows as it is.
    """

    def __init__(
        self,
        program: Program,
        isa: Isa,
        width: int,
        accesses: Sequence[Access],
        length: int,
        groups: Sequence[int],
    ) -> None:
        super().__init__(program, isa, width, accesses)
        self._length, self._groups, self._scalars = length, groups, self.scalars()
        with self.function.loop(0, self.rows) as self._line:
            self.sweep(0, self.columns, 2 if length <= 4 else 1, self._step)

    def _step(self, columns: list[Value], mask: Value | None) -> None:
        vectors = self.vectors
        rows = [dict(self._scalars) for _ in columns]
        elements = [[dict(self._scalars) for _ in range(self._length)] for _ in columns]
        for column, scopes in zip(columns, elements, strict=True):
            for leaf, operand in self.arrays.items():
                for scope, value in zip(scopes, self._load(operand, column, mask), strict=True):
                    scope[leaf] = value
        everything = [scope for scopes in elements for scope in scopes]
        for stage in self.stages:
            vectors.compute([expr.args[0] for expr in stage.reductions], everything)
            for row, scopes in zip(rows, elements, strict=True):
                for expr in stage.reductions:
                    row[expr] = self.reducer(expr).pairwise([s[expr.args[0]] for s in scopes])
            vectors.compute(stage.carried, rows)
            for row, scopes in zip(rows, elements, strict=True):
                for scope in scopes:
                    scope.update({expr: row[expr] for expr in stage.carried})
        vectors.compute(self.roots, everything)
        for column, scopes in zip(columns, elements, strict=True):
            for operand, root in self.results.items():
                values = [scope[root] for scope in scopes]
                self._store(operand, column, values[:1] if self.reduces else values, mask)

    def _load(self, operand: int, column: Value, mask: Value | None) -> list[Value]:
        if not (group := self._groups[operand]):
            lines = (self.across(operand, self._line, 0, depth) for depth in range(self._length))
            return [line.load(column, mask) for line in lines]
        loaded = [
            self.along(operand, self._line, row).load(0, self._part(row, group, mask))
            for row in (column + i for i in range(0, self.vectors.lanes, group))
        ]
        return to_columns(self.vectors, loaded, self._length)

    def _store(self, operand: int, column: Value, values: list[Value], mask: Value | None) -> None:
        if not (group := self._groups[operand]):
            for depth, value in enumerate(values):
                self.store(self.across(operand, self._line, 0, depth), [column], [value], mask)
            return
        for i, value in enumerate(from_columns(self.vectors, values, group)):
            row = column + i * group
            line = self.along(operand, self._line, row)
            line.store(0, value, self._part(row, group, mask))

    def _part(self, row: Value, group: int, tail: Value | None) -> Value | None:
        """The lanes that a group of rows fills."""
        function, lanes = self.function, group * self._length
        if tail:
            present = function.larger(function.smaller(self.columns - row, group), 0)
            return self.vectors.first(present * self._length)
        return None if lanes == self.vectors.lanes else self.vectors.first(lanes)
