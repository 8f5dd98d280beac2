"""Vector code for the reductions in `expr.reductions`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.vectors import Scope, Vectors
from nonlin.expr import ops
from nonlin.expr.graph import Expr, node
from nonlin.expr.reductions import Reduction

# How many plain additions may follow each other before a compensated one. Each can cost one of the
# 16 ULP by which softmax may be off.
BLOCK = 8

_OPERANDS = [ops.input(f"(operand {i})") for i in range(3)]


@dataclass(frozen=True)
class Reducer:
    """Writes one kind of reduction for vectors.

    A short block of terms is combined plainly. A long reduction keeps a running state that absorbs
    one block at a time, and a sum's state carries its rounding error, so it is good at any length.
    """

    vectors: Vectors
    reduction: Reduction

    @property
    def identity(self) -> Value:
        return self.empty_state[0]

    @property
    def empty_state(self) -> list[Value]:
        return [self.vectors.constant(x, self.vectors.float) for x in self.reduction.empty_state]

    def combine(self, a: Value, b: Value) -> Value:
        return self._written(lambda x: [self.reduction.combine(*x)], [a, b])[0]

    def absorb(self, state: Sequence[Value], block: Value) -> list[Value]:
        """Return the state after one more block. Its first part is the result so far."""
        return self._written(
            lambda x: self.reduction.absorb(x[:-1], x[-1], is_finite=_is_finite), [*state, block]
        )

    def extended(
        self, total: Value, term: Expr, scopes: Sequence[Scope], masks: Sequence[Value | None]
    ) -> Value:
        """Return `total` combined with the value of `term` in each scope, in few instructions."""
        if term is not (inner := self._unguarded(term)):
            chain = map(self.masked, (scope[inner] for scope in scopes), masks)
            return reduce(self.combine, chain, total)
        values = list(map(self.masked, (scope[term] for scope in scopes), masks))
        if self.reduction.compensated and term.op == "mul" and len(values) == 4 and not any(masks):
            values = [
                self._written(lambda x: [node("fma", *x)], [*map(scope.__getitem__, term.args), y])[
                    0
                ]
                for scope, y in zip(scopes[1::2], values[::2], strict=True)
            ]
        return self.combine(total, self.pairwise(values))

    def _unguarded(self, term: Expr) -> Expr:
        """Drop a guard against NaN from a term. A chain of maxima passes over NaN by itself."""
        if len(term.args) == 2 and term.args[0].equals(self.reduction.identity):
            return term.args[1] if term is self.reduction.combine(*term.args) else term
        return term

    def _written(
        self, formula: Callable[[list[Expr]], list[Expr]], values: Sequence[Value]
    ) -> list[Value]:
        leaves = _OPERANDS[: len(values)]
        roots, scope = formula(leaves), dict(zip(leaves, values, strict=True))
        self.vectors.compute(roots, [scope])
        return [scope[root] for root in roots]

    def masked(self, x: Value, mask: Value | None) -> Value:
        return self.vectors.function.select(mask, x, self.identity) if mask else x

    def pairwise(self, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        half = len(values) // 2
        return self.combine(self.pairwise(values[:half]), self.pairwise(values[half:]))

    def each(self, values: Sequence[Value], length: int) -> list[Value]:
        """Reduce each run of `length` lanes to one lane, taking the vectors as laid end to end."""
        lanes = self.vectors.lanes
        cells = len(values) * lanes
        while length > 1:
            lefts = [cell for cell in range(cells) if cell % length % 2 == 0]
            values = [
                self._with_next(values, lefts[i : i + lanes], length)
                for i in range(0, len(lefts), lanes)
            ]
            cells, length = len(lefts), -(-length // 2)
        return list(values)

    def _with_next(self, values: Sequence[Value], cells: list[int], length: int) -> Value:
        cells = cells + cells[-1:] * (self.vectors.lanes - len(cells))
        paired = [cell % length < length - 1 for cell in cells]
        left = picked(self.vectors, values, cells)
        right = picked(self.vectors, values, list(map(operator.add, cells, paired)))
        both = self.combine(left, right)
        return self.vectors.function.select(self.vectors.listed(paired, "i1"), both, left)


def _is_finite(x: Expr) -> Expr:
    """Test without a constant, which is quicker where registers are short."""
    return (zero := x - x) == zero


def picked(vectors: Vectors, values: Sequence[Value], cells: Sequence[int]) -> Value:
    """Return a vector of the lanes numbered `cells`, taking `values` as laid end to end."""
    lanes = vectors.lanes
    first, *others = sorted({cell // lanes for cell in cells})
    result, picks = values[first], [cell % lanes for cell in cells]
    if not others and picks == list(range(lanes)):
        return result
    for source in others or [first]:
        picks = [
            lanes + cell % lanes if cell // lanes == source else pick
            for cell, pick in zip(cells, picks, strict=True)
        ]
        result, picks = vectors.shuffle(result, values[source], picks), list(range(lanes))
    return result


class Running:
    """A reducer's running state, held in registers."""

    def __init__(self, reducer: Reducer) -> None:
        self._reducer = reducer
        self._parts = [reducer.vectors.function.variable(part) for part in reducer.empty_state]

    def absorb(self, block: Value) -> None:
        updated = self._reducer.absorb([part.value for part in self._parts], block)
        for part, value in zip(self._parts, updated, strict=True):
            part.value = value

    @property
    def result(self) -> Value:
        return self._parts[0].value
