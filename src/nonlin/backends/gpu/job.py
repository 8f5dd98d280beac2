"""A job: a program, and the loops that take it over device memory. Nothing here uses a device."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.gpu.programs import restricted
from nonlin.backends.layout import Axis, axes_of, merged
from nonlin.codegen.element import Element
from nonlin.codegen.gpu.schedule import COUNTER
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program


class Operand(NamedTuple):
    """An argument or a result. `start` and `strides` count elements.

    A plan is run with a list of memories and a list of numbers, and `slot` is a position in one of
    them. A number has the element None. A `COUNTER` needs no slot.
    """

    slot: int
    element: Element | None
    start: int
    strides: tuple[int, ...]
    part_stride: int = 0  # between the partial results of one row

    @property
    def in_memory(self) -> bool:
        return self.element not in (None, COUNTER)

    @property
    def size(self) -> int:
        """The bytes of an element. A counter has one, so that its range is cut like memory's."""
        return self.element.size if self.element else 0


@dataclass(frozen=True)
class Job:
    """The loops are the `kept` ones and then the reduced ones, each kind from the innermost.

    A job starts with a kept loop for each axis of its arrays, and `arranged` makes it ready to
    launch. With a `table`, the last kept loop runs over the table's lines, each of which has a
    row's first column read, its first column written, and its length.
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

    @property
    def reduced(self) -> range:
        return range(self.kept, len(self.extents))

    @property
    def leader(self) -> int:
        """The operand whose layout the loops suit: a result, unless an argument moves in more."""
        count, operands = len(self.arguments), self.operands
        order: list[int] = [*range(count, count + len(self.results)), *range(count)]
        arrays = [i for i in order if operands[i].in_memory]
        still = [x.strides.count(0) for x in operands]
        return min(arrays, key=still.__getitem__)

    @property
    def varying(self) -> frozenset[Expr]:
        """The arguments that change along a row."""
        pairs = zip(self.program.arguments, self.arguments, strict=True)
        return frozenset(leaf for leaf, operand in pairs if not self.is_per_row(operand))

    def is_per_row(self, operand: Operand) -> bool:
        """Return whether an operand has one value for each row. Rows of one element have none."""
        return not operand.element or (self.columns != 1 and not any(operand.strides[self.kept :]))

    def computing(
        self, results: Sequence[tuple[Expr, Operand]], known: Mapping[Expr, Operand] | None = None
    ) -> Job:
        """Return the job with other results, which may also read the leaves in `known`."""
        given = dict(zip(self.program.arguments, self.arguments, strict=True)) | dict(known or {})
        roots, operands = zip(*results, strict=True)
        program = restricted(self.program, tuple(given), roots)
        arguments = tuple(given[leaf] for leaf in program.arguments)
        return replace(self, program=program, arguments=arguments, results=operands)

    def arranged(self, reduced: Sequence[int] | None = None) -> Job:
        """Return the job with the fewest loops. Rows lie along `reduced`, unless that is None."""
        operands, leader = self.operands, self.leader
        axes = axes_of(self.extents, [x.strides for x in operands])
        kept = [axis for i, axis in enumerate(axes) if i not in (reduced or ())]
        groups = [kept] if reduced is None else [kept, [axes[i] for i in reduced]]
        groups = [_loops(group, leader, len(operands)) for group in groups]
        extents, steps = zip(*chain(*groups), strict=True)
        strides = zip(*steps, strict=True)
        job = self.changing(lambda x: x._replace(strides=next(strides)))
        return replace(job, extents=extents, kept=len(groups[0]))

    def changing(self, change: Callable[[Operand], Operand]) -> Job:
        """Return the job with each operand changed, in the order of `operands`."""
        return replace(
            self,
            arguments=tuple(map(change, self.arguments)),
            results=tuple(map(change, self.results)),
            index=self.index and change(self.index),
        )

    def sliced(self, loop: int, start: int, stop: int) -> Job:
        job = self.changing(lambda x: x._replace(start=x.start + start * x.strides[loop]))
        return replace(job, extents=(*self.extents[:loop], stop - start, *self.extents[loop + 1 :]))

    def ends(self, operand: Operand) -> tuple[int, int]:
        """Return the first and the last element of an operand that the job touches."""
        loops = zip(
            (*operand.strides, operand.part_stride), (*self.extents, self.parts), strict=True
        )
        moves = [stride * max(n - 1, 0) for stride, n in loops]
        back, forth = sum(min(x, 0) for x in moves), sum(max(x, 0) for x in moves)
        return operand.start + back, operand.start + forth

    def step(self, loop: int) -> int:
        """Return the most bytes that any operand moves in one step of a loop."""
        return max(abs(x.strides[loop]) * x.size for x in self.operands)

    def pieces(self, loops: Sequence[int], limit: int) -> list[Job]:
        """Cut these loops until no operand crosses `limit` bytes, and positions are as few."""
        spans = {i: (self.extents[i] - 1) * max(self.step(i), 1) for i in loops}
        if sum(spans.values()) < limit and math.prod(self.extents[i] for i in loops) <= 4 * limit:
            return [self]
        loop = max(spans, key=spans.__getitem__)
        extent = self.extents[loop]
        middle = extent // 128 * 64 or extent // 2  # so that packets stay aligned
        halves = self.sliced(loop, 0, middle), self.sliced(loop, middle, extent)
        return [piece for half in halves for piece in half.pieces(loops, limit)]


def _loops(axes: Sequence[Axis], leader: int, operands: int) -> list[Axis]:
    """An empty operand keeps a stride, or a kernel would load it as a value for each row."""
    count = math.prod(axis.extent for axis in axes)
    if count > 1:
        return merged(axes, leader)
    empty = [axis for axis in axes if not axis.extent]
    return [Axis(count, tuple(int(any(x.strides[i] for x in empty)) for i in range(operands)))]
