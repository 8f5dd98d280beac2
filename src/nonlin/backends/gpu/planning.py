"""From a call's layouts to its jobs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from nonlin.backends.gpu.job import Job, Operand, leader_of
from nonlin.backends.gpu.plan import Plan
from nonlin.backends.gpu.scheduling import Limits
from nonlin.backends.layout import Axis, Layout, Shape, axes_of, merged, packed_strides
from nonlin.codegen.element import Element
from nonlin.expr import ops
from nonlin.expr.program import Program, RandomWords

_X = ops.input("x")
COPY = Program("copy", (_X,), (_X,))

_INDEX = Element("uint", 8)  # so that its bytes count its positions


class Placed(NamedTuple):
    """A view, with a slot in place of its memory."""

    slot: int
    start: int
    layout: Layout

    def over(self, shape: Shape) -> Operand:
        size = self.layout.dtype.itemsize
        strides = tuple(stride // size for stride in self.layout.broadcast(shape))
        return Operand(self.slot, self.layout.element, self.start // size, strides)


class Call(NamedTuple):
    """All that a plan depends on. An argument that is None is a number."""

    program: Program
    width: int
    shape: Shape
    axes: tuple[int, ...] | None
    arguments: tuple[Placed | None, ...]
    results: tuple[Placed, ...]
    random: RandomWords | None = None
    seed: Placed | None = None

    def job(self, reduced: Sequence[int] | None) -> Job:
        operands, count = self._operands(), len(self.arguments)
        end = count + len(self.results)
        leader = leader_of(operands[:count], operands[count:end])
        axes = axes_of(self.shape, [x.strides for x in operands])
        kept = [axis for i, axis in enumerate(axes) if i not in (reduced or ())]
        groups = [kept] if reduced is None else [kept, [axes[i] for i in reduced]]
        groups = [_loops(group, leader, len(operands)) for group in groups]
        extents, steps = zip(*chain(*groups), strict=True)
        moved = tuple(
            x._replace(strides=s) for x, s in zip(operands, zip(*steps, strict=True), strict=True)
        )
        job = Job(
            self.program, self.width, extents, len(groups[0]), moved[:count], moved[count:end]
        )
        index = moved[end] if self.random else None
        return replace(job, index=index, seed=self.seed and self.seed.over(()))

    def _operands(self) -> list[Operand]:
        """The arguments, the results, and any index into the random stream."""
        shape, placed = self.shape, (*self.arguments, *self.results)
        still = (0,) * len(shape)
        operands = [
            x.over(shape) if x else Operand(i, None, 0, still) for i, x in enumerate(placed)
        ]
        if self.random:
            strides = self.random.strides or packed_strides(shape, 1)
            operands.append(Operand(0, _INDEX, self.random.origin, strides))
        return operands


@lru_cache(maxsize=1024)
def plan_call(call: Call, limits: Limits, memories: int) -> Plan:
    plan = Plan(limits, memories)
    if call.axes is not None:
        plan.add(call.job(call.axes))
        return plan
    for axes, positions in _passes(call, limits):
        summed = tuple(i for i in positions if _summed_axes(call, i))
        program = _part_of(call.program, tuple(positions), summed)
        part = call._replace(program=program, results=tuple(call.results[i] for i in positions))
        plan.add(part.job(axes or None))
    return plan


def _loops(axes: Sequence[Axis], leader: int, operands: int) -> list[Axis]:
    count = math.prod(axis.extent for axis in axes)
    return merged(axes, leader) if count > 1 else [Axis(count, (0,) * operands)]


def _summed_axes(call: Call, result: int) -> tuple[int, ...]:
    own = call.results[result].layout.shape
    padded = (1,) * (len(call.shape) - len(own)) + own
    return tuple(
        i for i, (n, whole) in enumerate(zip(padded, call.shape, strict=True)) if n != whole
    )


def _passes(call: Call, limits: Limits) -> list[tuple[tuple[int, ...], list[int]]]:
    """Each pass's summed axes and results. Whole ones join the last, as they may spoil an input."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for i in range(len(call.results)):
        groups.setdefault(_summed_axes(call, i), []).append(i)
    whole = groups.pop((), [])
    spare = limits.buffers - len({x.slot for x in call.arguments if x}) - len(whole)
    most = max(spare // 2, 1)  # a long sum needs a second buffer, for its parts
    passes = [
        (axes, sums[i : i + most])
        for axes, sums in groups.items()
        for i in range(0, len(sums), most)
    ]
    axes, sums = passes.pop() if passes else ((), [])
    return [*passes, (axes, sums + whole)]


@lru_cache(maxsize=256)
def _part_of(program: Program, positions: tuple[int, ...], summed: tuple[int, ...]) -> Program:
    results = [ops.row_sum(x) if i in summed else x for i, x in enumerate(program.results)]
    return replace(program, results=tuple(results[i] for i in positions), gradient_of={})
