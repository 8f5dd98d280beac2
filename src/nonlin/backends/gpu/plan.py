"""A plan: the launches that do some jobs within a device's limits, and their scratch memory."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np

from nonlin.backends.gpu.job import Job, Operand
from nonlin.backends.gpu.launch import ALIGNMENT, Launch
from nonlin.backends.gpu.programs import passes_of
from nonlin.backends.gpu.scheduling import Limits, Sharing
from nonlin.backends.layout import Shape, packed_strides
from nonlin.codegen.element import Element
from nonlin.expr import ops
from nonlin.expr.graph import Expr, node
from nonlin.expr.passes import IsolatedPass
from nonlin.expr.walk import fold, rebuilt


@dataclass
class Plan:
    """Launches that are run with `given` memories, and then with one for each entry of `scratch`.

    Such an entry is a size in bytes, or an array to upload.
    """

    limits: Limits
    given: int
    scratch: list[int | np.ndarray[Any, Any]] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)

    def reserve(self, size_or_contents: int | np.ndarray[Any, Any]) -> int:
        """Add scratch memory, and return its slot."""
        self.scratch.append(size_or_contents)
        return self.given + len(self.scratch) - 1

    def arrays(
        self, count: int, width: int, extents: Shape, order: Sequence[int] | None = None
    ) -> list[Operand]:
        """Reserve `count` packed arrays of floats, whose loops nest in `order`, or in C's.

        The arrays are parts of one memory, because a shader can bind only a few.
        """
        steps = zip(packed_strides(extents, 1, order), extents, strict=True)
        strides, element = tuple(step * (n != 1) for step, n in steps), Element("float", width)
        size = -(-math.prod(extents) // ALIGNMENT) * ALIGNMENT
        slot = self.reserve(count * size * element.size) if count else -1
        return [Operand(slot, element, i * size, strides) for i in range(count)]

    def add(self, job: Job) -> None:
        """Add the launches of an arranged job."""
        if not job.rows:
            return
        chunks = job.pieces(job.reduced, self.reach(job))
        if len(chunks) == 1 and Sharing.of(job, self.limits).parts(job) == 1:
            self.add_whole_rows(job)
        else:
            self._add_pass_by_pass(job)

    def reach(self, job: Job) -> int:
        """Return the bytes that the kept loops may cross, and that the reduced ones may too."""
        slots = Counter(x.slot for x in {*job.arguments, *job.results} if x.in_memory)
        return self.limits.span // max(slots.values()) // 2 - 2 * ALIGNMENT

    def add_whole_rows(self, job: Job) -> None:
        """Add launches that each see the whole of their rows."""
        table = None if job.table is None else self.reserve(job.table)
        limit = self.reach(job) * (1 if job.reduced else 2)
        for piece in job.pieces(range(job.kept - (table is not None)), limit):
            self.launches.append(Launch.of(piece, self.limits, table))

    def _add_pass_by_pass(self, job: Job) -> None:
        """Give each pass launches of its own, for rows that several groups or launches share."""
        passes = passes_of(job.program, job.varying)
        depth = len(self.scratch)  # keeps the new leaves apart from those of an enclosing job
        isolated, roots = passes.isolated(lambda x: ops.parameter(f"{x} {depth}"), carry=True)
        results = list(zip(roots, job.results, strict=True))
        per_row = [result for result in results if job.is_per_row(result[1])]
        stored = [result for result in results if not job.is_per_row(result[1])]
        own = [x for x, y in zip(passes.roots, job.results, strict=True) if not job.is_per_row(y)]
        waits = passes.wait_for_last(own)
        known: dict[Expr, Operand] = {}
        for each in isolated:
            known |= self._add_pass(job, each, known, stored * (each is isolated[-1] and not waits))
        if stored and waits:
            self.add(job.computing(stored, known).arranged())
        if per_row:
            rows = job.computing(per_row, known)
            self.add(replace(rows, extents=_with_columns(job, 1)).arranged())

    def _add_pass(
        self,
        job: Job,
        isolated: IsolatedPass,
        known: dict[Expr, Operand],
        stored: Sequence[tuple[Expr, Operand]],
    ) -> dict[Expr, Operand]:
        """Reduce parts of each row, and then the parts. Return where the carried values are."""
        reductions, kept = list(isolated.totals.values()), job.kept
        unplaced = Operand(-1, Element("float", job.width), 0, (0,) * len(job.extents))
        whole = job.computing([*stored, *((x, unplaced) for x in reductions)], known)
        chunks = whole.pieces(whole.reduced, self.reach(whole))
        counts = [Sharing.of(chunk, self.limits).parts(chunk) for chunk in chunks]
        extents, order = _with_columns(job, sum(counts)), [*reversed(range(kept)), *job.reduced]
        partials = self.arrays(len(reductions), job.width, extents, order)
        for chunk, first, count in zip(chunks, accumulate(counts, initial=0), counts, strict=False):
            own = [_of_parts(x, kept, first) for x in partials]
            results = (*chunk.results[: len(stored)], *own)
            self.add_whole_rows(replace(chunk, results=results, parts=count))

        parts = {ops.input(f"(parts of {leaf.attr})"): leaf for leaf in isolated.totals}
        totals = {leaf: node(isolated.totals[leaf].op, part) for part, leaf in parts.items()}
        carried = self.arrays(len(isolated.carried), job.width, _with_columns(job, 1), order)
        values = fold(list(isolated.carried.values()), rebuilt, totals)
        given = known | dict(zip(parts, partials, strict=True))
        gathering = job.computing(list(zip(values, carried, strict=True)), given)
        self.add(replace(gathering, extents=extents).arranged(job.reduced))
        return dict(zip(isolated.carried, carried, strict=True))


def _with_columns(job: Job, columns: int) -> Shape:
    """Return the job's extents, with rows of another length."""
    return (*job.extents[: job.kept], columns, *[1] * (len(job.reduced) - 1))


def _of_parts(partials: Operand, kept: int, first: int) -> Operand:
    """Turn an array with a column for each part into the result of the parts from `first` on."""
    step, still = partials.strides[kept], (0,) * (len(partials.strides) - kept)
    strides = (*partials.strides[:kept], *still)
    return partials._replace(start=partials.start + first * step, strides=strides, part_stride=step)
