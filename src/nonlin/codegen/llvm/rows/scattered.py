"""The schedule for rows whose elements lie anywhere: each line of the tile names its row by an id.

Each pass is a kernel of its own, and an elementwise program. It reads what earlier passes found
from tables that have a line for each id, and either reduces into such tables or writes the results.
A vector holds several lines side by side, each `band` lanes wide.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line
from nonlin.codegen.llvm.reductions import Reducer
from nonlin.codegen.llvm.tile import Tile
from nonlin.codegen.llvm.vectors import length
from nonlin.expr.program import Program
from nonlin.expr.reductions import REDUCTIONS


class ScatteredTile(Tile):
    """The operands are the arguments, the results, and then the int64 ids.

    The arguments from `first_table` on are tables, whose lines are padded to whole bands. A third
    set of strides leads from id to id. A sum keeps its rounding errors in the second half of each
    line. `full` says that the columns are a whole number of bands.
    """

    def __init__(
        self,
        program: Program,
        isa: Isa,
        width: int,
        accesses: Sequence[Access],
        first_table: int,
        band: int,
        full: bool,
    ) -> None:
        super().__init__(program, isa, width, accesses, extra=1)
        self._first_table, self._id_strides = first_table, self.strides(2)
        self._band, self._scalars = replace(self.vectors, lanes=band), self.scalars()
        function, together = self.function, self.vectors.lanes // band
        self.operations += 6 * together * len(accesses)
        whole = self.rows & -together
        for start, stop, count in ((0, whole, together), (whole, self.rows, 1))[
            : 1 + (together > 1)
        ]:
            with (
                function.loop(start, stop, count) as line,
                function.loop(0, self.columns, band) as column,
            ):
                mask = None if full else self._band.first(self.columns - column)
                self._step([line + i for i in range(count)], column, mask)

    def _step(self, lines: Sequence[Value], column: Value, mask: Value | None) -> None:
        ids = [self.words[-1][line] for line in lines]
        scope, arguments = dict(self._scalars), self.program.arguments
        for i, leaf in enumerate(arguments):
            if i >= self._first_table:
                scope[leaf] = self._join([self._entry(i, id).load(column) for id in ids])
            elif self.accesses[i].walk != "scalar":
                scope[leaf] = self._join([self._line(i, at).load(column, mask) for at in lines])
        values = [root.args[0] if root.op in REDUCTIONS else root for root in self.roots]
        self.vectors.compute(values, [scope])
        for position, (line, id) in enumerate(zip(lines, ids, strict=True)):
            for i, (root, value) in enumerate(zip(self.roots, values, strict=True), len(arguments)):
                part = self._part(scope[value], position)
                if root.op in REDUCTIONS:
                    self._absorb(Reducer(self._band, REDUCTIONS[root.op]), i, id, column, part)
                else:
                    self._line(i, line).store(column, part, mask)

    def _absorb(self, reducer: Reducer, table: int, id: Value, column: Value, part: Value) -> None:
        entry = self._entry(table, id)
        places = [entry, entry.shifted(self._id_strides[table] >> 1)][: len(reducer.empty_state)]
        updated = reducer.absorb([place.load(column) for place in places], part)
        for place, value in zip(places, updated, strict=True):
            place.store(column, value)

    def _line(self, operand: int, line: Value) -> Line:
        return replace(self.row(operand, line), vectors=self._band)

    def _entry(self, table: int, id: Value) -> Line:
        start = self.words[table].pointer() + id * self._id_strides[table]
        return Line(self._band, self.accesses[table], start, self.column_strides[table])

    def _join(self, parts: Sequence[Value]) -> Value:
        while length(parts[0]) < self.vectors.lanes:
            pairs = zip(parts[::2], parts[1::2] or parts, strict=True)
            parts = [self.vectors.shuffle(a, b, range(2 * length(a))) for a, b in pairs]
        return parts[0]

    def _part(self, value: Value, position: int) -> Value:
        band = self._band.lanes
        return self.vectors.shuffle(value, value, range(position * band, (position + 1) * band))
