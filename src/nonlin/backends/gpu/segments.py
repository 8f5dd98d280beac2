"""Row programs over segments of axis 0. Short segments share a launch, which lists them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonlin.backends.gpu.job import Job, Operand
from nonlin.backends.gpu.plan import Plan
from nonlin.backends.gpu.planning import Call, add_elementwise, results_of, summed_axes
from nonlin.backends.gpu.programs import COPY
from nonlin.expr import ops
from nonlin.expr.program import Program

Integers: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]

_LONG = 2**15  # past this length, a segment is worth a launch of its own
_MAX_LISTED = 2**22  # segments in one launch


class Segments(NamedTuple):
    """The runs between `offsets`, along axis 0 as it lies or as `order` sorts it."""

    offsets: Integers
    order: Integers | None = None

    @classmethod
    def of_ids(cls, ids: Integers) -> Segments:
        offsets = np.concatenate([[0], np.bincount(ids).cumsum()])
        return cls(offsets, np.argsort(ids, kind="stable") if (np.diff(ids) < 0).any() else None)


def plan_segments(program: Program, call: Call, segments: Segments, plan: Plan) -> Plan:
    """Add the launches to `plan`. A gradient that is summed has its terms stored in full first."""
    job = call._replace(axes=(0,)).job(program)
    whole = [_scratch(plan, job) if summed_axes(job, x) else x for x in job.results]
    if 0 not in call.shape:
        starts, lengths = segments.offsets[:-1], np.diff(segments.offsets)
        runs = np.stack([starts, starts, lengths], 1)[lengths > 0]
        terms = job.computing(list(zip(job.program.results, whole, strict=True)))
        if segments.order is None:
            _add_runs(plan, terms.arranged([0]), runs)
        else:
            _add_sorted(plan, terms, runs, segments.order)
    for source, target in zip(whole, job.results, strict=True):
        if source is not target:
            copy = _copying(job, source, target)
            add_elementwise(plan, copy, results_of(copy))
    return plan


def _scratch(plan: Plan, job: Job) -> Operand:
    return plan.arrays(1, job.width, job.extents)[0]


def _copying(job: Job, source: Operand, target: Operand) -> Job:
    return Job(COPY, job.width, job.extents, job.kept, (source,), (target,))


def _add_sorted(plan: Plan, job: Job, runs: Integers, order: Integers) -> None:
    """Gather the arguments in `order`, run the job there, and put the results back."""

    def move(source: Operand, read: Integers, target: Operand, written: Integers) -> None:
        lines = np.stack([read, written, np.ones_like(read)], 1)
        _add_runs(plan, _copying(job, source, target).arranged([0]), lines)

    arguments = [_scratch(plan, job) if x.in_memory and x.strides[0] else x for x in job.arguments]
    results, places = [_scratch(plan, job) for _ in job.results], np.arange(len(order))
    for source, target in zip(job.arguments, arguments, strict=True):
        if source is not target:
            move(source, order, target, places)
    gathered = replace(job, arguments=tuple(arguments), results=tuple(results))
    _add_runs(plan, gathered.arranged([0]), runs)
    for source, target in zip(results, job.results, strict=True):
        move(source, places, target, order)


def _add_runs(plan: Plan, job: Job, runs: Integers) -> None:
    """Each line of `runs` has a run's first position read, its first written, and its length."""
    window = min(plan.reach(job) // max(2 * job.step(job.kept), 1), 2**30)
    long = runs[:, 2] > min(window, _LONG)
    for read, written, length in runs[long].tolist():
        plan.add(_starting_at(job, read, written, length))
    if long.all():
        return
    runs = runs[~long]
    # One launch takes runs of like length that start in the same windows on both sides.
    windows = runs[:, :2] // window
    size_class = np.frexp(runs[:, 2] - 1)[1] // 3
    keys = (windows[:, 0] * (windows[:, 1].max() + 1) + windows[:, 1]) * 8 + size_class
    by_key = np.argsort(keys, kind="stable")
    for group in np.split(runs[by_key], np.flatnonzero(np.diff(keys[by_key])) + 1):
        count = min(_MAX_LISTED, plan.limits.span // 16)
        for first in range(0, len(group), count):
            plan.add_whole_rows(_listing(job, group[first : first + count]))


def _starting_at(job: Job, read: int, written: int, length: int) -> Job:
    """Return the job of one run. The counters start again there."""
    source, target = (job.sliced(job.kept, first, first + length) for first in (read, written))
    starts = {ops.LENGTH: length, ops.POSITION: 0}
    pairs = zip(job.program.arguments, source.arguments, strict=True)
    arguments = tuple(x._replace(start=starts.get(leaf, x.start)) for leaf, x in pairs)
    return replace(source, arguments=arguments, results=target.results)


def _listing(job: Job, runs: Integers) -> Job:
    """Return the job of several runs, with a last kept loop over their table."""
    read, written = runs[:, :2].min(axis=0).tolist()
    table, kept = (runs - (read, written, 0)).astype(np.uint32), job.kept
    job = _starting_at(job, read, written, int((table[:, :2].max(axis=1) + table[:, 2]).max()))
    job = job.changing(lambda x: x._replace(strides=(*x.strides[:kept], 0, x.strides[kept])))
    extents = (*job.extents[:kept], len(table), job.extents[kept])
    return replace(job, extents=extents, kept=kept + 1, table=table)
