"""Row programs over segments of axis 0. Short segments share a launch, which lists them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonlin.backends.gpu.job import Job, Operand
from nonlin.backends.gpu.plan import Plan
from nonlin.backends.gpu.planning import COPY, Call, Placed
from nonlin.backends.layout import Layout

Integers: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]

_LONG = 2**15  # past this a segment is worth a launch of its own
_MAX_LISTED = 2**22  # segments in one launch


class Segments(NamedTuple):
    """Runs between `offsets`, of the rows as they lie or as `order` sorts them."""

    offsets: Integers
    order: Integers | None = None

    @classmethod
    def of_ids(cls, ids: Integers) -> Segments:
        offsets = np.concatenate([[0], np.bincount(ids).cumsum()])
        return cls(offsets, np.argsort(ids, kind="stable") if (np.diff(ids) < 0).any() else None)


def plan_segments(call: Call, segments: Segments, plan: Plan) -> Plan:
    if 0 in call.shape:
        return plan
    starts, lengths = segments.offsets[:-1], np.diff(segments.offsets)
    runs = np.stack([starts, starts, lengths], 1)[lengths > 0]
    if segments.order is None:
        _add_runs(plan, call.job([0]), runs)
    else:
        _add_sorted(plan, call, runs, segments.order)
    return plan


def _add_sorted(plan: Plan, call: Call, runs: Integers, order: Integers) -> None:
    """Gather the rows in order, take the runs there, and put the results back."""

    def scratch(like: Placed) -> Placed:
        floats = like if like.layout.element.is_float else call.results[0]
        layout = Layout.packed(call.shape, floats.layout.dtype)
        return Placed(plan.reserve(call.shape[0] * layout.strides[0]), 0, layout)

    def move(source: Placed, read: Integers, target: Placed, written: Integers) -> None:
        job = Call(COPY, call.width, call.shape, None, (source,), (target,)).job([0])
        _add_runs(plan, job, np.stack([read, written, np.ones_like(read)], 1))

    arguments = tuple(x and scratch(x) for x in call.arguments)
    results, places = tuple(map(scratch, call.results)), np.arange(len(order))
    for source, target in zip(call.arguments, arguments, strict=True):
        if source and target:
            move(source, order, target, places)
    _add_runs(plan, call._replace(arguments=arguments, results=results).job([0]), runs)
    for source, target in zip(results, call.results, strict=True):
        move(source, places, target, order)


def _add_runs(plan: Plan, job: Job, runs: Integers) -> None:
    """`runs` has a line for each: its first row read, its first written, and its length."""
    along = job.kept
    row_bytes = max(abs(x.strides[along]) * x.element.size for x in job.operands if x.element)
    window = min(plan.reach(job) // max(2 * row_bytes, 1), 2**30)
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
    source, target = (job.sliced(job.kept, first, first + length) for first in (read, written))
    return replace(source, results=target.results)


def _listing(job: Job, runs: Integers) -> Job:
    read, written = runs[:, :2].min(axis=0).tolist()
    table = (runs - (read, written, 0)).astype(np.uint32)
    job = _starting_at(job, read, written, int((table[:, :2].max(axis=1) + table[:, 2]).max()))

    def listed(x: Operand) -> Operand:
        return x._replace(strides=(x.strides[0], 0, x.strides[1]))

    return replace(
        job,
        extents=(job.extents[0], len(table), job.extents[1]),
        kept=2,
        arguments=tuple(map(listed, job.arguments)),
        results=tuple(map(listed, job.results)),
        table=table,
    )
