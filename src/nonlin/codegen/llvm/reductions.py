"""Vector forms of `row_max` and `row_sum`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.vectors import Vectors, add

BLOCK = 8  # plain additions in a row: each can cost one of the 16 ULP that softmax may be off


@dataclass(frozen=True)
class Reducer:
    """A long reduction is a running state, which takes in one short block's result at a time.

    A sum's state carries its rounding error (Kahan's method), so it is good at any length.
    """

    vectors: Vectors
    op: str

    @property
    def identity(self) -> Value:
        return self.vectors.constant(0 if self.op == "row_sum" else -math.inf, self.vectors.float)

    @property
    def empty_state(self) -> list[Value]:
        return [self.identity] * (2 if self.op == "row_sum" else 1)

    def combine(self, a: Value, b: Value) -> Value:
        if self.op == "row_sum":
            return add(a, b)
        return self.vectors.function.select(b.binary("fcmp ogt", a), b, a)

    def masked(self, x: Value, mask: Value | None) -> Value:
        return self.vectors.function.select(mask, x, self.identity) if mask else x

    def pairwise(self, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        half = len(values) // 2
        return self.combine(self.pairwise(values[:half]), self.pairwise(values[half:]))

    def absorb(self, state: Sequence[Value], block: Value) -> list[Value]:
        """The state after one more block. Its first part is the result so far."""
        if self.op != "row_sum":
            return [self.combine(state[0], block)]
        total, surplus = state
        corrected = block.binary("fsub", surplus)
        new_total = add(total, corrected)
        surplus = new_total.binary("fsub", total).binary("fsub", corrected)
        # An infinite total must stay infinite, not turn NaN by way of its error.
        finite = surplus.binary("fsub", surplus).binary("fcmp ord", surplus)
        return [new_total, self.vectors.function.select(finite, surplus, self.identity)]

    def each(self, values: Sequence[Value], length: int) -> list[Value]:
        """Reduce each run of `length` lanes, in vectors laid end to end, to one lane."""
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


def picked(vectors: Vectors, values: Sequence[Value], cells: Sequence[int]) -> Value:
    """Some of the lanes of vectors laid end to end."""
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
    """A reducer's state, in registers."""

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
