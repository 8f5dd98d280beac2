"""The schedule for short rows: a row to each lane, and the whole row in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line
from nonlin.codegen.llvm.rows import RowTile
from nonlin.codegen.llvm.transpose import from_columns, to_columns
from nonlin.expr.program import Program

MAX_SHORT = 16

# Rows are read across as they are, or each lies along memory: apart, or one right after another.
Arrangement = Literal["across", "apart", "packed"]


class ShortTile(RowTile):
    """`arrangements` says how each operand lies. All but "across" are transposed in registers."""

    def __init__(
        self,
        program: Program,
        isa: Isa,
        width: int,
        accesses: Sequence[Access],
        length: int,
        arrangements: Sequence[Arrangement],
    ) -> None:
        super().__init__(program, isa, width, accesses)
        self._length, self._scalars = length, self.scalars()
        fitting = 1 << max(self.vectors.lanes // length, 1).bit_length() - 1
        self._packed = [arrangement == "packed" for arrangement in arrangements]
        self._groups = [{"across": 0, "apart": 1, "packed": fitting}[a] for a in arrangements]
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
        if not self._groups[operand]:
            lines = (self.across(operand, self._line, 0, depth) for depth in range(self._length))
            return [line.load(column, mask) for line in lines]
        loaded = [line.load(0, part) for line, part in self._groups_of(operand, column, mask)]
        return to_columns(self.vectors, loaded, self._length)

    def _store(self, operand: int, column: Value, values: list[Value], mask: Value | None) -> None:
        if not (group := self._groups[operand]):
            for depth, value in enumerate(values):
                self.store(self.across(operand, self._line, 0, depth), [column], [value], mask)
            return
        groups = from_columns(self.vectors, values, group)
        for (line, part), value in zip(self._groups_of(operand, column, mask), groups, strict=True):
            line.store(0, value, part)

    def _groups_of(
        self, operand: int, column: Value, tail: Value | None
    ) -> Iterator[tuple[Line, Value | None]]:
        """Where each group of rows lies, and the lanes that it fills."""
        function, lanes, group = self.function, self.vectors.lanes, self._groups[operand]
        for first in range(0, lanes, group):
            line, part = self.along(operand, self._line, column + first), None
            if tail:
                present = function.larger(function.smaller(self.columns - column - first, group), 0)
                part = self.vectors.first(present * self._length)
            elif not self._packed[operand] or first + group == lanes:
                # Elsewhere the spare lanes fall on the next group, which is stored after this one.
                filled = group * self._length
                part = self.vectors.first(filled) if filled < lanes else None
            yield line, part
