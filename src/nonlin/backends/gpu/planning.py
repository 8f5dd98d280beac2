"""Turns a call's layouts into jobs, with further jobs for the gradients that must be summed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from nonlin.backends.gpu.job import Job, Operand
from nonlin.backends.gpu.plan import Plan
from nonlin.backends.gpu.programs import expanded, per_program, row_values_apart
from nonlin.backends.gpu.scheduling import Limits
from nonlin.backends.layout import Layout, Shape, packed_strides
from nonlin.codegen.gpu.schedule import COUNTER
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program, RandomWords

Results = Sequence[tuple[Expr, Operand]]


class Placed(NamedTuple):
    """A view, with a slot in place of its memory."""

    slot: int
    start: int
    layout: Layout

    def over(self, shape: Shape) -> Operand:
        """Broadcast to `shape`. The stride is 0 only along axes where the array does not change."""
        size, own = self.layout.dtype.itemsize, (1,) * len(shape) + self.layout.shape
        steps = zip(self.layout.broadcast(shape), own[len(own) - len(shape) :], strict=True)
        strides = tuple(stride // size if n else 1 for stride, n in steps)
        return Operand(self.slot, self.layout.element, self.start // size, strides)


class Call(NamedTuple):
    """All that a program's plan depends on. An argument that is None is a number."""

    width: int
    shape: Shape
    axes: tuple[int, ...] | None
    arguments: tuple[Placed | None, ...]
    results: tuple[Placed, ...]
    random: RandomWords | None = None
    seed: Placed | None = None

    def job(self, program: Program) -> Job:
        """Return the job with a loop for each axis. `LENGTH` and `POSITION` become counters."""
        shape, axes, still = self.shape, self.axes or (), (0,) * len(self.shape)
        arguments = [
            x.over(shape) if x else Operand(i, None, 0, still) for i, x in enumerate(self.arguments)
        ]
        row = tuple(n if i in axes else 1 for i, n in enumerate(shape))
        steps = tuple(step * (n != 1) for step, n in zip(packed_strides(row, 1), row, strict=True))
        arguments += [Operand(-1, COUNTER, math.prod(row), still), Operand(-1, COUNTER, 0, steps)]
        results = tuple(x.over(shape) for x in self.results)
        index = self.random and Operand(
            -1, COUNTER, self.random.origin, self.random.strides or packed_strides(shape, 1)
        )
        seed = self.seed and self.seed.over(())
        return Job(
            expanded(program), self.width, shape, len(shape), tuple(arguments), results, index, seed
        )


@per_program
def plan_call(program: Program, call: Call, limits: Limits, memories: int, in_place: bool) -> Plan:
    """Plan a call that is given `memories`. `in_place` says that a result is also an argument."""
    plan, job = Plan(limits, memories), call.job(program)
    if call.axes is None:
        add_elementwise(plan, job, results_of(job))
        return plan
    row = tuple(i for i in call.axes if call.shape[i] != 1)
    direct, summed = [], []
    for i, (root, result) in enumerate(results_of(job)):
        axes = summed_axes(job, result) if i in program.gradient_of else ()
        if not axes:
            direct.append((root, result))
        elif axes == row:
            direct.append((ops.row_sum(root), result))
        else:
            summed.append((root, result))
    if summed:
        _add_sums_over_rows(plan, job, call.axes, summed, [] if in_place else direct)
    if direct and (in_place or not summed):
        plan.add(job.computing(direct).arranged(call.axes))
    return plan


def results_of(job: Job) -> list[tuple[Expr, Operand]]:
    return list(zip(job.program.results, job.results, strict=True))


def summed_axes(job: Job, result: Operand) -> tuple[int, ...]:
    """Return the axes of a job that is not yet arranged, along which `result` does not change."""
    return tuple(i for i, n in enumerate(job.extents) if n != 1 and not result.strides[i])


def add_elementwise(
    plan: Plan, job: Job, results: Results, known: dict[Expr, Operand] | None = None
) -> None:
    """Add a launch for each set of axes that results are summed over.

    The results that are not summed join the last launch, because they may overwrite an argument.
    """
    groups: dict[tuple[int, ...], list[tuple[Expr, Operand]]] = {}
    for root, result in results:
        axes = summed_axes(job, result)
        groups.setdefault(axes, []).append((ops.row_sum(root) if axes else root, result))
    whole = groups.pop((), [])
    read = {x.slot for x in (*job.arguments, *(known or {}).values()) if x.in_memory}
    most = max(plan.limits.buffers - len(read) - len(whole), 1)
    launches = [
        (axes, sums[i : i + most])
        for axes, sums in groups.items()
        for i in range(0, len(sums), most)
    ]
    axes, sums = launches.pop() if launches else ((), [])
    for own_axes, own in [*launches, (axes, sums + whole)]:
        plan.add(job.computing(own, known).arranged(own_axes or None))


def _add_sums_over_rows(
    plan: Plan, job: Job, axes: tuple[int, ...], summed: Results, direct: Results
) -> None:
    """A row kernel saves what the terms need of each row, and then the terms are summed."""
    terms = job.computing(summed)
    values, roots = row_values_apart(terms.program, terms.arranged(axes).varying)
    rows = tuple(1 if i in axes else n for i, n in enumerate(job.extents))
    saved = plan.arrays(len(values), job.width, rows)
    if first := [*direct, *zip(values.values(), saved, strict=True)]:
        plan.add(job.computing(first).arranged(axes))
    results = list(zip(roots, terms.results, strict=True))
    add_elementwise(plan, job, results, dict(zip(values, saved, strict=True)))
