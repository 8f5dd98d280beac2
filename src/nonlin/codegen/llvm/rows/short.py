"""The schedule for short rows, which is compiled for one length and holds whole rows in registers.

It works with a row in each lane. If the rows are contiguous and transposing them would take more
shuffles, it leaves them end to end instead. Either way it adds a row's terms in the same order as
the contiguous schedule does, so the two give the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from nonlin.codegen.llvm.builder import Value, Variable
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.reductions import Reducer, picked
from nonlin.codegen.llvm.rows.tile import Batch, Operands, RowTile
from nonlin.codegen.llvm.rows.window import Arrangement, Order, Window
from nonlin.codegen.llvm.vectors import Scope, add
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Pass
from nonlin.expr.program import Program

_MAX_SHORT = 16
_MAX_TRANSPOSED = 3
_VECTORS_PER_PASS = 10


def is_short(length: int, lanes: int) -> bool:
    """Whether this schedule takes such rows. From four vectors on, it would add in a new order."""
    return 0 < length <= _MAX_SHORT and length < 4 * lanes


def groups_for(passes: int, isa: Isa, width: int, length: int, rows: int | None) -> int:
    """Return how many vectors of rows to interleave, or 0 for one masked vector.

    A line has so many `rows`, or with None there is just one line. Each pass lengthens a chain of
    dependent instructions, and several vectors hide its latency. But a partial batch is slow.
    """
    lanes, room = isa.lanes(width), max(_VECTORS_PER_PASS * min(passes, 2), length)
    for groups in (n for n in (8, 4, 2, 1) if n * length <= room):
        if rows is None or rows % (groups * lanes) == 0 or rows > 8 * groups * lanes:
            return groups
    return 0 if "avx512f" in isa.features or (rows or 0) < lanes else 1


class ShortTile(RowTile):
    """Serves rows of exactly `length` elements. `arrangements` says how each operand lies."""

    def __init__(
        self,
        program: Program,
        isa: Isa,
        width: int,
        operands: Operands,
        length: int,
        arrangements: Sequence[Arrangement],
        groups: int,
    ) -> None:
        super().__init__(program, isa, width, operands)
        function, size = self.function, self.vectors.lanes * max(groups, 1)
        orders = [Order(kind, size, 1 if kind == "single" else length) for kind in arrangements]
        whole = (*self.element_arguments.values(), *self.element_results)
        leader = next((orders[i] for i in whole if self.roles[i] == "element"), orders[0])
        end_to_end = leader.along and length > _MAX_TRANSPOSED
        self._order = Order("packed" if end_to_end else "across", size, length)
        self._row_order, self._line_order = Order("single", size, 1), Order("packed", 1, length)
        zeros = self.vectors.constant(0, self.vectors.float)
        with function.loop(0, self.outer) as line:
            shared = self._shared(line)
            sums = {i: [function.variable(zeros) for _ in shared] for i in self.column_results}
            with function.loop(0, self.inner, size) as first:
                batch = Batch(first, function.smaller(size, self.inner - first))
                windows = [
                    Window(self, i, x, line, batch, not groups) for i, x in enumerate(orders)
                ]
                self._add_to(sums, batch, self._step(windows, [dict(x) for x in shared]))
            for operand, parts in sums.items():
                self._store_sum(operand, line, [part.value for part in parts])

    def _shared(self, line: Value) -> list[Scope]:
        """Return what every batch of a line knows of its elements: weights and positions."""
        vectors, elements = self.vectors, self._scopes(self._order)
        for leaf, operand in self.element_arguments.items():
            if self.roles[operand] == "column":
                source = self.along(operand, line, 0)
                values = [source.load(start, mask) for start, mask in self._vectors_of_a_row()]
                _assign(elements, leaf, self._moved(values, self._line_order, self._order))
        if self.uses_position:
            _assign(elements, ops.POSITION, self._cell_numbers(1, vectors.float))
        return elements

    def _step(self, windows: Sequence[Window], elements: list[Scope]) -> list[Scope]:
        rows = self._scopes(self._row_order)
        for leaf, operand in self.row_arguments.items():
            _assign(rows, leaf, windows[operand].load())
        for leaf, operand in self.element_arguments.items():
            if self.roles[operand] == "element":
                window = windows[operand]
                _assign(elements, leaf, self._moved(window.load(), window.order, self._order))
        for each in (self.opening, *self.reducing):
            self._repeat(each, elements, rows)
            for expr in each.carried:
                self._spread(expr, rows, elements)
        self.vectors.compute([*self.row_results.values()], rows)
        self.vectors.compute(self.written, elements)
        for operand, root in self.row_results.items():
            windows[operand].store([scope[root] for scope in rows])
        for operand, root in self.element_results.items():
            window = windows[operand]
            window.store(self._moved([x[root] for x in elements], self._order, window.order))
        return elements

    def _repeat(self, reducing: Pass, elements: Sequence[Scope], rows: Sequence[Scope]) -> None:
        """Run a pass, and if it is a loop run it again until its state settles."""
        state = self.loops[reducing].state if reducing in self.loops else {}
        held = [(scope, old, self.function.variable(scope[old])) for old in state for scope in rows]
        with self.repeating(reducing):
            for scope, old, variable in held:
                scope[old] = variable.value
            for old in state:
                self._spread(old, rows, elements)
            self._reduce(reducing, elements, rows)
            for scope, old, variable in held:
                self.note_change(scope[old], scope[state[old]])
                variable.value = scope[state[old]]

    def _reduce(self, reducing: Pass, elements: Sequence[Scope], rows: Sequence[Scope]) -> None:
        self.vectors.compute(reducing.terms, elements)
        for expr in reducing.reductions:
            terms = [scope[expr.args[0]] for scope in elements]
            _assign(rows, expr, self._totals(self.reducer(expr), terms))
        self.vectors.compute(reducing.carried, rows)

    def _spread(self, expr: Expr, rows: Sequence[Scope], elements: Sequence[Scope]) -> None:
        values = [scope[expr] for scope in rows]
        _assign(elements, expr, self._moved(values, self._row_order, self._order))

    def _totals(self, reducer: Reducer, terms: list[Value]) -> list[Value]:
        """Reduce each row: first terms that lie whole vectors apart, and then neighbours."""
        lanes, length = self.vectors.lanes, self._order.length
        if self._order.along:
            totals = reducer.each(self._stacked(reducer, terms), min(length, lanes))
        else:
            groups, totals = self._order.rows // lanes, []
            for own in (terms[i::groups] for i in range(groups)):
                own = [reduce(reducer.combine, own[i::lanes]) for i in range(min(length, lanes))]
                while len(own) > 1:
                    own = [reduce(reducer.combine, own[i : i + 2]) for i in range(0, len(own), 2)]
                totals += own
        if reducer.reduction.compensated:  # a sum that starts from 0 never ends at -0
            return [reducer.combine(reducer.identity, total) for total in totals]
        return totals

    def _stacked(self, reducer: Reducer, terms: list[Value]) -> list[Value]:
        """Where rows that lie end to end are longer than a vector, reduce each to one vector."""
        vectors, lanes, length = self.vectors, self.vectors.lanes, self._order.length
        if length <= lanes:
            return terms

        def piece(row: int, start: int, mask: Value | None) -> Value:
            cells = [row * length + min(start + lane, length - 1) for lane in range(lanes)]
            return reducer.masked(picked(vectors, terms, cells), mask)

        return [
            reduce(reducer.combine, [piece(row, *place) for place in self._vectors_of_a_row()])
            for row in range(self._order.rows)
        ]

    def _add_to(self, sums: dict[int, list[Variable]], batch: Batch, elements: list[Scope]) -> None:
        """Add the batch's terms to running totals, which have a lane for each of its cells."""
        vectors = self.vectors
        count, zeros = (
            vectors.splat(batch.rows.cast("trunc", "i32")),
            vectors.constant(0, vectors.float),
        )
        for operand, parts in sums.items():
            for part, scope, rows in zip(
                parts, elements, self._cell_numbers(0, "i32"), strict=True
            ):
                term = self.function.select(
                    rows < count, scope[self.column_results[operand]], zeros
                )
                part.value = add(part.value, term)

    def _store_sum(self, operand: int, line: Value, parts: Sequence[Value]) -> None:
        """Add up the rows of the running totals, and store the one row that remains."""
        function, vectors, order = self.function, self.vectors, self._order
        packed = Order("packed", order.rows, order.length)
        stack = self.buffer(order.rows * order.length + vectors.lanes)
        for i, value in enumerate(self._moved(parts, order, packed)):
            stack.store(i * vectors.lanes, value)
        for start, mask in self._vectors_of_a_row():
            total = function.variable(vectors.constant(0, vectors.float))
            with function.loop(start, order.rows * order.length, order.length) as cell:
                total.value = add(total.value, stack.load(cell, mask))
            self.along(operand, line, 0).store(start, total.value, mask)

    def _vectors_of_a_row(self) -> list[tuple[int, Value | None]]:
        """Return where each vector of a row starts, and a mask if it is not full."""
        vectors, length = self.vectors, self._order.length
        return [
            (start, vectors.first(length - start) if length - start < vectors.lanes else None)
            for start in range(0, length, vectors.lanes)
        ]

    def _cell_numbers(self, axis: int, element: str) -> list[Value]:
        """Return constant vectors of each cell's row (axis 0) or position (axis 1)."""
        numbers, lanes = [cell[axis] for cell in self._order.cells], self.vectors.lanes
        starts = range(0, len(numbers), lanes)
        return [self.vectors.listed(numbers[i : i + lanes], element) for i in starts]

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
