"""A plan: the launches that do some jobs within a device's limits, and their scratch memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np

from nonlin.backends.gpu.job import Job, Operand
from nonlin.backends.gpu.launch import ALIGNMENT, Launch
from nonlin.backends.gpu.passes import Stage, gathering, stages_of
from nonlin.backends.gpu.scheduling import Limits, Sharing
from nonlin.backends.layout import packed_strides
from nonlin.codegen.element import Element


@dataclass
class Plan:
    """It is run with `given` memories. Those in `scratch`, as sizes or contents, follow them."""

    limits: Limits
    given: int
    scratch: list[int | np.ndarray[Any, Any]] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)

    def reserve(self, size_or_contents: int | np.ndarray[Any, Any]) -> int:
        self.scratch.append(size_or_contents)
        return self.given + len(self.scratch) - 1

    def add(self, job: Job) -> None:
        if not job.rows:
            return
        chunks = job.pieces(range(job.kept, len(job.extents)), self.reach(job))
        if len(chunks) == 1 and Sharing.of(job, self.limits).parts(job) == 1:
            self.add_whole_rows(job)
        else:
            self._add_in_stages(job)

    def reach(self, job: Job) -> int:
        """The bytes that the kept loops may cross, and the reduced ones as many."""
        slots = Counter(x.slot for x in {*job.arguments, *job.results} if x.element)
        return self.limits.span // max(slots.values()) // 2 - 2 * ALIGNMENT

    def add_whole_rows(self, job: Job) -> None:
        table = None if job.table is None else self.reserve(job.table)
        limit = self.reach(job) * (2 if len(job.extents) == job.kept else 1)
        for piece in job.pieces(range(job.kept - (table is not None)), limit):
            self.launches.append(Launch.of(piece, self.limits, table))

    def _add_in_stages(self, job: Job) -> None:
        arguments = job.arguments
        for stage in stages_of(job.program):
            results = tuple(job.results[i] for i in stage.results)
            part = replace(job, program=stage.program, arguments=arguments, results=results)
            if stage.reductions:
                arguments += self._add_reductions(part, stage)
            else:
                self.add_whole_rows(_of_rows(part) if stage.of_rows else _of_elements(part))

    def _add_reductions(self, job: Job, stage: Stage) -> tuple[Operand, ...]:
        """Reduce parts of each row, then the parts. Gives where the totals are."""
        chunks = job.pieces(range(job.kept, len(job.extents)), self.reach(job))
        counts = [Sharing.of(chunk, self.limits).parts(chunk) for chunk in chunks]
        partials = [self._for_rows(job, sum(counts)) for _ in stage.reductions]
        for chunk, first, count in zip(chunks, accumulate(counts, initial=0), counts, strict=False):
            own = [x._replace(start=first * x.part_stride) for x in partials]
            self.add_whole_rows(replace(chunk, results=(*chunk.results, *own), parts=count))
        totals = tuple(self._for_rows(job, 1)._replace(part_stride=0) for _ in partials)
        kept = job.kept
        parts = [Operand(*x[:3], (*x.strides[:kept], x.part_stride)) for x in partials]
        gathered = [x._replace(strides=x.strides[: kept + 1]) for x in totals]
        program, extents = gathering(tuple(stage.reductions)), (*job.extents[:kept], sum(counts))
        self.add(Job(program, job.width, extents, kept, tuple(parts), tuple(gathered)))
        return totals

    def _for_rows(self, job: Job, parts: int) -> Operand:
        """Scratch memory for a value in each part of each row."""
        element, kept = Element("float", job.width), job.extents[: job.kept]
        strides = (*packed_strides(kept[::-1], 1)[::-1], *[0] * (len(job.extents) - job.kept))
        return Operand(self.reserve(parts * job.rows * element.size), element, 0, strides, job.rows)


def _with_loops(job: Job, loops: Sequence[int]) -> Job:
    def picked(operand: Operand) -> Operand:
        return operand._replace(strides=tuple(operand.strides[i] for i in loops))

    return replace(
        job,
        extents=tuple(job.extents[i] for i in loops),
        kept=len(loops),
        arguments=tuple(map(picked, job.arguments)),
        results=tuple(map(picked, job.results)),
        index=job.index and picked(job.index),
    )


def _of_rows(job: Job) -> Job:
    return _with_loops(job, range(job.kept))


def _of_elements(job: Job) -> Job:
    strides = job.results[0].strides
    return _with_loops(job, sorted(range(len(strides)), key=lambda i: abs(strides[i]) or np.inf))
