"""One pass over one contiguous row, written a step at a time. The schedule owns the loop."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.memory import Line
from nonlin.codegen.llvm.reductions import Running
from nonlin.codegen.llvm.rows.tile import Masks, RowTile, loaded, prefetch
from nonlin.codegen.llvm.vectors import Scope, add
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Pass

Key = TypeVar("Key")


@dataclass(frozen=True)
class Row:
    """Where one row lies, and a `scope` of what is known about it.

    A row past the end of the tile is not `present`. `outputs` holds the element results by operand,
    and `sums` the running totals of the column results. Lines on the stack are `padded` to whole
    vectors, so they need no masks. If the sums can be `fresh`, their memory holds no total yet.
    """

    present: Value
    length: Value
    scope: Scope
    inputs: Mapping[Expr, Line]
    outputs: Mapping[int, Line]
    sums: Mapping[int, Line]
    kept: Mapping[Expr, Line]
    padded: bool
    prefetched: Sequence[Line]
    fresh: Value | None
    skipped: Word = 0

    def after(self, count: Value) -> Row:
        """Return the row without its first `count` elements."""

        def moved(lines: Mapping[Key, Line]) -> dict[Key, Line]:
            return {key: line.shifted(count * line.stride) for key, line in lines.items()}

        return replace(
            self,
            length=self.length - count,
            inputs=moved(self.inputs),
            outputs=moved(self.outputs),
            sums=moved(self.sums),
            kept=moved(self.kept),
            skipped=count,
        )

    def kept_places(
        self, indices: Sequence[Value], masks: Masks, scopes: Sequence[Scope]
    ) -> Iterator[tuple[Scope, Expr, Line, Value, Value | None]]:
        for expr, line in self.kept.items():
            for index, mask, scope in zip(indices, masks, scopes, strict=True):
                yield scope, expr, line, index, None if self.padded and len(indices) == 1 else mask


def _other_side(test: Expr) -> Expr:
    return test.args[test.args[0] is ops.POSITION]


class RowPass(ABC):
    def __init__(self, tile: RowTile, row: Row) -> None:
        self._tile, self.row = tile, row

    @abstractmethod
    def step(self, indices: Sequence[Value], masks: Masks) -> None:
        """Process the consecutive vectors that start at `indices`."""

    def sweep_step(self, indices: Sequence[Value], mask: Value | None) -> None:
        self.step(indices, [mask] * len(indices))

    def end_block(self) -> None:  # noqa: B027
        """Mark the end of a block. A long row is swept in blocks, to keep its sums accurate."""

    @property
    def partials(self) -> Scope:
        """Each reduction, as a vector whose lanes are still to be combined."""
        return {}

    def _load(self, indices: Sequence[Value], masks: Masks) -> list[Scope]:
        tile, row, vectors = self._tile, self.row, self._tile.vectors
        for line in row.prefetched:
            prefetch(line, indices)
        places = zip(indices, masks, strict=True)
        scopes = [row.scope | loaded(row.inputs, index, mask) for index, mask in places]
        if tile.uses_position:
            first = tile.as_floats(indices[0] + row.skipped)
            # Moving a bound back by `first` is exact where it matters, and serves the whole step.
            tests = (x for x in tile.position_tests if _other_side(x) in row.scope)
            bounds = {x: row.scope[_other_side(x)].binary("fsub", first) for x in tests}
            for i, scope in enumerate(scopes):
                lanes = range(i * vectors.lanes, (i + 1) * vectors.lanes)
                offsets = vectors.listed(lanes, vectors.float)
                scope[ops.POSITION] = add(first, offsets)
                for test, bound in bounds.items():
                    own = {ops.POSITION: offsets, _other_side(test): bound}
                    vectors.compute([test], [own])
                    scope[test] = own[test]
        return scopes


class ReducingPass(RowPass):
    def __init__(self, tile: RowTile, row: Row, reducing: Pass, in_blocks: bool) -> None:
        super().__init__(tile, row)
        self._keeps = reducing is tile.reducing[-1]
        self._reducers = {expr: tile.reducer(expr) for expr in reducing.reductions}
        self._totals = {e: tile.function.variable(r.identity) for e, r in self._reducers.items()}
        self._states = {e: Running(r) for e, r in self._reducers.items() if in_blocks}

    def step(self, indices: Sequence[Value], masks: Masks) -> None:
        scopes = self._load(indices, masks)
        self._tile.vectors.compute([expr.args[0] for expr in self._reducers], scopes)
        for expr, reducer in self._reducers.items():
            total = self._totals[expr]
            total.value = reducer.extended(total.value, expr.args[0], scopes, masks)
        if self._keeps:
            for scope, expr, line, index, mask in self.row.kept_places(indices, masks, scopes):
                line.store(index, scope[expr], mask)

    def end_block(self) -> None:
        for expr, state in self._states.items():
            state.absorb(self._totals[expr].value)
            self._totals[expr].value = self._reducers[expr].identity

    @property
    def partials(self) -> Scope:
        if self._states:
            return {expr: state.result for expr, state in self._states.items()}
        return {expr: total.value for expr, total in self._totals.items()}


class WritingPass(RowPass):
    def computed(self, indices: Sequence[Value], masks: Masks) -> list[Scope]:
        """Return a scope that holds the results, for each vector."""
        scopes = self._load(indices, masks)
        for scope, expr, line, index, mask in self.row.kept_places(indices, masks, scopes):
            scope[expr] = line.load(index, mask)
        self._tile.vectors.compute(self._tile.written, scopes)
        return scopes

    def step(self, indices: Sequence[Value], masks: Masks) -> None:
        tile, row, scopes = self._tile, self.row, self.computed(indices, masks)
        for operand, line in row.sums.items():
            for index, mask, scope in zip(indices, masks, scopes, strict=True):
                own = None if row.padded else mask
                term = scope[tile.column_results[operand]]
                total = add(line.load(index, own), term)
                line.store(
                    index, tile.function.select(row.fresh, term, total) if row.fresh else total, own
                )
        for operand, line in row.outputs.items():
            root = tile.element_results[operand]
            tile.store_each(line, indices, [scope[root] for scope in scopes], masks)
