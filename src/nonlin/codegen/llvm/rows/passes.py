"""One pass over one row that lies along memory, a step at a time. The schedule owns the loop."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.memory import Line
from nonlin.codegen.llvm.reductions import Running
from nonlin.codegen.llvm.rows.tile import Masks, RowTile, loaded, prefetch
from nonlin.codegen.llvm.vectors import Scope
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Stage


@dataclass(frozen=True)
class Row:
    """Where a row lies, and a `scope` of what is known. Past the tile it is not `present`."""

    present: Value
    length: Value
    scope: Scope
    inputs: Mapping[Expr, Line]
    outputs: Mapping[Expr, Line]
    kept: Mapping[Expr, Line]
    kept_is_padded: bool  # to whole vectors
    upcoming: Sequence[Line]  # to prefetch

    def after(self, count: Value) -> Row:
        """The row without its first elements."""
        inputs, outputs, kept = (
            {expr: line.shifted(count * line.stride) for expr, line in lines.items()}
            for lines in (self.inputs, self.outputs, self.kept)
        )
        return replace(self, length=self.length - count, inputs=inputs, outputs=outputs, kept=kept)

    def load(self, indices: Sequence[Value], masks: Masks) -> list[Scope]:
        for line in self.upcoming:
            prefetch(line, indices)
        return [
            self.scope | loaded(self.inputs, index, mask)
            for index, mask in zip(indices, masks, strict=True)
        ]

    def kept_places(
        self, indices: Sequence[Value], masks: Masks, scopes: Sequence[Scope]
    ) -> Iterator[tuple[Scope, Expr, Line, Value, Value | None]]:
        for expr, line in self.kept.items():
            for index, mask, scope in zip(indices, masks, scopes, strict=True):
                yield scope, expr, line, index, None if self.kept_is_padded else mask


class Pass(ABC):
    def __init__(self, tile: RowTile, row: Row) -> None:
        self._tile, self.row = tile, row

    @abstractmethod
    def step(self, indices: Sequence[Value], masks: Masks) -> None:
        """Take in the vectors that start at `indices`."""

    def sweep_step(self, indices: Sequence[Value], mask: Value | None) -> None:
        self.step(indices, [mask] * len(indices))

    def end_block(self) -> None:  # noqa: B027
        """A long row is swept a block at a time, so that its sums stay accurate."""


class Reducing(Pass):
    def __init__(self, tile: RowTile, row: Row, stage: Stage, in_blocks: bool) -> None:
        super().__init__(tile, row)
        self._keeps = stage is tile.stages[-1]
        self._reducers = {expr: tile.reducer(expr) for expr in stage.reductions}
        self._totals = {e: tile.function.variable(r.identity) for e, r in self._reducers.items()}
        self._states = {e: Running(r) for e, r in self._reducers.items() if in_blocks}

    def step(self, indices: Sequence[Value], masks: Masks) -> None:
        scopes = self.row.load(indices, masks)
        self._tile.vectors.compute([expr.args[0] for expr in self._reducers], scopes)
        for expr, reducer in self._reducers.items():
            terms = list(map(reducer.masked, (scope[expr.args[0]] for scope in scopes), masks))
            total = self._totals[expr]
            total.value = reducer.combine(total.value, reducer.pairwise(terms))
        if self._keeps:
            for scope, expr, line, index, mask in self.row.kept_places(indices, masks, scopes):
                line.store(index, scope[expr], mask)

    def end_block(self) -> None:
        for expr, state in self._states.items():
            state.absorb(self._totals[expr].value)
            self._totals[expr].value = self._reducers[expr].identity

    @property
    def partials(self) -> Scope:
        """Each reduction, as a vector whose lanes are still to be combined."""
        if self._states:
            return {expr: state.result for expr, state in self._states.items()}
        return {expr: total.value for expr, total in self._totals.items()}


class Writing(Pass):
    def step(self, indices: Sequence[Value], masks: Masks) -> None:
        tile, scopes = self._tile, self.row.load(indices, masks)
        for scope, expr, line, index, mask in self.row.kept_places(indices, masks, scopes):
            scope[expr] = line.load(index, mask)
        tile.vectors.compute(tile.roots, scopes)
        for root, line in self.row.outputs.items():
            tile.store_each(line, indices, [scope[root] for scope in scopes], masks)
