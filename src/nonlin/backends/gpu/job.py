"""A program and the loops that take it over device memory. Nothing here touches a device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nonlin.codegen.element import Element
from nonlin.expr.program import Program


class Operand(NamedTuple):
    """`start` and `strides` count elements. A number has the element None.

    `slot` says which of the memories, or of the numbers, that a plan is run with this is.
    """

    slot: int
    element: Element | None
    start: int
    strides: tuple[int, ...]
    part_stride: int = 0


def leader_of(arguments: Sequence[Operand], results: Sequence[Operand]) -> int:
    """The place of the operand to suit: one that moves in the most loops, and a result if so."""
    operands = [*arguments, *results]
    order: list[int] = [*range(len(arguments), len(operands)), *range(len(arguments))]
    order.sort(key=lambda i: operands[i].strides.count(0))
    return order[0]


@dataclass(frozen=True)
class Job:
    """The loops are `kept` ones, at least one, and then reduced ones, each from the innermost.

    With a `table`, the last kept loop runs over its lines: first column read, written, and length.
    """

    program: Program
    width: int
    extents: tuple[int, ...]
    kept: int
    arguments: tuple[Operand, ...]
    results: tuple[Operand, ...]
    index: Operand | None = None  # the element's place in the random stream
    seed: Operand | None = None  # unless it is a number
    parts: int = 1  # how many groups share each row, each with a result of its own
    table: np.ndarray[Any, Any] | None = None

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (*self.arguments, *self.results, *([self.index] if self.index else []))

    @property
    def rows(self) -> int:
        return math.prod(self.extents[: self.kept])

    @property
    def columns(self) -> int:
        if self.table is not None:
            return int(self.table[:, 2].max())
        return math.prod(self.extents[self.kept :])

    def sliced(self, loop: int, start: int, stop: int) -> Job:
        def moved(operand: Operand) -> Operand:
            return operand._replace(start=operand.start + start * operand.strides[loop])

        return replace(
            self,
            extents=(*self.extents[:loop], stop - start, *self.extents[loop + 1 :]),
            arguments=tuple(map(moved, self.arguments)),
            results=tuple(map(moved, self.results)),
            index=self.index and moved(self.index),
        )

    def ends(self, operand: Operand) -> tuple[int, int]:
        """The first and last element that is touched."""
        loops = zip(
            (*operand.strides, operand.part_stride), (*self.extents, self.parts), strict=True
        )
        moves = [stride * max(n - 1, 0) for stride, n in loops]
        back, forth = sum(min(x, 0) for x in moves), sum(max(x, 0) for x in moves)
        return operand.start + back, operand.start + forth

    def span(self, loop: int) -> int:
        """The most bytes that any operand crosses along a loop."""
        steps = (abs(x.strides[loop]) * x.element.size for x in self.operands if x.element)
        return (self.extents[loop] - 1) * max(steps)

    def pieces(self, loops: Sequence[int], limit: int) -> list[Job]:
        """Cut these loops until no operand crosses `limit` bytes, and positions are as few."""
        spans = {i: max(self.span(i), self.extents[i] - 1) for i in loops}
        if sum(spans.values()) < limit and math.prod(self.extents[i] for i in loops) <= 4 * limit:
            return [self]
        loop = max(spans, key=spans.__getitem__)
        extent = self.extents[loop]
        middle = extent // 128 * 64 or extent // 2  # so that packets stay aligned
        halves = self.sliced(loop, 0, middle), self.sliced(loop, middle, extent)
        return [piece for half in halves for piece in half.pieces(loops, limit)]
