"""The schedule for short rows, which is compiled for one length and holds whole rows in registers.

It works with a row to each lane, or with the rows end to end if they come so and that takes fewer
shuffles than transposing them.
"""

from __future__ import annotations

from collections.abc import Sequence

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access
from nonlin.codegen.llvm.reductions import picked
from nonlin.codegen.llvm.rows.tile import Batch, RowTile, stages_of
from nonlin.codegen.llvm.rows.window import Arrangement, Order, Window
from nonlin.codegen.llvm.vectors import Scope
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Stage
from nonlin.expr.program import Program

MAX_SHORT = 16
_MAX_TRANSPOSED = 3
_VECTORS_PER_STAGE = 10


def groups_for(program: Program, isa: Isa, width: int, length: int, rows: int | None) -> int:
    """How many vectors of rows to interleave, on lines of so many `rows`, or on a single line.

    Each stage adds to a long chain, and several vectors hide its latency. But a batch that is not
    full is slow. 0 stands for one masked vector.
    """
    lanes, stages = isa.lanes(width), len(stages_of(program))
    room = max(_VECTORS_PER_STAGE * min(stages, 2), length)
    for groups in (n for n in (8, 4, 2, 1) if n * length <= room):
        if rows is None or rows % (groups * lanes) == 0 or rows > 8 * groups * lanes:
            return groups
    return 0 if "avx512f" in isa.features or (rows or 0) < lanes else 1


class ShortTile(RowTile):
    """`arrangements` says how each operand lies."""

    def __init__(
        self,
        program: Program,
        isa: Isa,
        width: int,
        accesses: Sequence[Access],
        length: int,
        arrangements: Sequence[Arrangement],
        groups: int,
    ) -> None:
        super().__init__(program, isa, width, accesses)
        function, size = self.function, self.vectors.lanes * max(groups, 1)
        orders = [Order(kind, size, 1 if kind == "single" else length) for kind in arrangements]
        end_to_end = orders[0].along and length > _MAX_TRANSPOSED
        self._order = Order("packed" if end_to_end else "across", size, length)
        self._row_order = Order("single", size, 1)
        with function.loop(0, self.rows) as line, function.loop(0, self.columns, size) as first:
            batch = Batch(first, function.smaller(size, self.columns - first))
            self._step(
                [Window(self, i, order, line, batch, not groups) for i, order in enumerate(orders)]
            )

    def _step(self, windows: Sequence[Window]) -> None:
        rows, elements = self._scopes(self._row_order), self._scopes(self._order)
        for leaf, operand in self.arrays.items():
            window = windows[operand]
            _assign(elements, leaf, self._moved(window.load(), window.order, self._order))
        for stage in self.stages:
            self._reduce(stage, elements, rows)
        scopes, order = (rows, self._row_order) if self.reduces else (elements, self._order)
        self.vectors.compute(self.roots, scopes)
        for operand, root in self.results.items():
            window = windows[operand]
            window.store(self._moved([scope[root] for scope in scopes], order, window.order))

    def _reduce(self, stage: Stage, elements: Sequence[Scope], rows: Sequence[Scope]) -> None:
        self.vectors.compute([expr.args[0] for expr in stage.reductions], elements)
        for expr in stage.reductions:
            reducer, values = self.reducer(expr), [scope[expr.args[0]] for scope in elements]
            if self._order.along:
                totals = reducer.each(values, self._order.length)
            else:
                totals = [reducer.pairwise(values[i :: len(rows)]) for i in range(len(rows))]
            _assign(rows, expr, totals)
        self.vectors.compute(stage.carried, rows)
        for expr in stage.carried:
            values = [scope[expr] for scope in rows]
            _assign(elements, expr, self._moved(values, self._row_order, self._order))

    def _scopes(self, order: Order) -> list[Scope]:
        return [dict(self.constants) for _ in order.cells[:: self.vectors.lanes]]

    def _moved(self, values: Sequence[Value], source: Order, target: Order) -> list[Value]:
        cells, lanes = source.lanes_for(target), self.vectors.lanes
        return [
            picked(self.vectors, values, cells[i : i + lanes]) for i in range(0, len(cells), lanes)
        ]


def _assign(scopes: Sequence[Scope], expr: Expr, values: Sequence[Value]) -> None:
    for scope, value in zip(scopes, values, strict=True):
        scope[expr] = value
