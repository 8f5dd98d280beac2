"""One launch of one kernel, for a job that fits the device's limits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nonlin.backends.gpu.job import Job, Operand
from nonlin.backends.gpu.programs import per_program
from nonlin.backends.gpu.scheduling import Limits, Sharing
from nonlin.codegen.element import Element
from nonlin.codegen.gpu.kernel import write_kernel
from nonlin.codegen.gpu.languages import Language
from nonlin.codegen.gpu.schedule import Access, Kernel, Schedule
from nonlin.expr.program import Program

ALIGNMENT = 256  # bytes: of every memory, and of every window on one

_SEED_SLOTS = {"seed0": -2, "seed1": -1}  # a seed's halves come last among the numbers
_NUMBER = Element("float", 32)


class Window(NamedTuple):
    """The bytes of a memory that a kernel binds as one buffer. They may pass the memory's end."""

    slot: int
    start: int
    stop: int

    @classmethod
    def on(cls, operand: Operand, job: Job) -> Window:
        first, last = (i * operand.size for i in job.ends(operand))
        return cls(operand.slot, first - first % ALIGNMENT, last - last % ALIGNMENT + ALIGNMENT)

    def meets(self, other: Window) -> bool:
        return self.slot == other.slot and self.start < other.stop and other.start < self.stop


class Launch(NamedTuple):
    """A kernel with its grid and its arguments, apart from those that each call gives."""

    kernel: Kernel
    groups: int
    threads: int  # in each group
    windows: list[Window]
    words: list[int]
    numbers: dict[int, int]  # the positions of the words that each call gives, and their slots

    @classmethod
    def of(cls, job: Job, limits: Limits, table_slot: int | None = None) -> Launch:
        sharing, (windows, buffers) = Sharing.of(job, limits), _bind(job, limits)
        words = _words(job, sharing, {x: windows[i].start for x, i in buffers.items()})
        schedule = _schedule(job, sharing, limits, buffers)
        if job.seed:
            schedule, words["seed_at"] = schedule._replace(seed=len(windows)), 2 * job.seed.start
            windows.append(Window(job.seed.slot, 0, ALIGNMENT))
        if job.table is not None and table_slot is not None:
            schedule = schedule._replace(table=len(windows))
            windows.append(Window(table_slot, 0, job.table.nbytes))
        if len(windows) > limits.buffers:
            raise ValueError(
                f"{job.program.name} needs {len(windows)} arrays at once, and this device can bind "
                f"{limits.buffers}: pass some parameters as numbers"
            )
        kernel = _kernel(job.program, limits.language, schedule)
        slots = {f"number{i}": x.slot for i, x in enumerate(job.arguments)} | _SEED_SLOTS
        names = [name for name, _ in kernel.words]
        given = {i: slots[name] for i, name in enumerate(names) if name in slots}
        values = [0 if name in slots else int(words[name]) for name in names]
        threads = sharing.lanes * sharing.group_rows
        return cls(kernel, sharing.groups(job), threads, windows, values, given)

    def arguments(self, numbers: Sequence[float], types: Mapping[str, Any]) -> list[Any]:
        """Return the words for one call, each made by the entry in `types` for its type."""
        words: list[float] = [*self.words]
        for position, slot in self.numbers.items():
            words[position] = numbers[slot]
        return [types[type](x) for (_, type), x in zip(self.kernel.words, words, strict=True)]


def _bind(job: Job, limits: Limits) -> tuple[list[Window], dict[Operand, int]]:
    """Return the kernel's buffers, and which of them holds each array."""
    own = {x: Window.on(x, job) for x in (*job.arguments, *job.results) if x.in_memory}
    if not limits.shares_buffers:
        return [*own.values()], {x: i for i, x in enumerate(own)}
    inside = [window._replace(start=max(window.start, 0)) for window in own.values()]
    windows = _joined([_widened(window, inside, limits.span) for window in inside])
    return windows, {x: [w.meets(own[x]) for w in windows].index(True) for x in own}


def _widened(window: Window, others: Sequence[Window], span: int) -> Window:
    """Widen a window to cover all the windows on its memory, if one buffer can."""
    _, starts, stops = zip(*(w for w in others if w.slot == window.slot), strict=True)
    whole = Window(window.slot, min(starts), max(stops))
    return whole if whole.stop - whole.start <= span else window


def _joined(windows: Sequence[Window]) -> list[Window]:
    """Join windows that meet. They stay in order of first use, so addresses change no kernel."""
    joined: list[Window] = []
    for window in sorted(windows):
        if joined and joined[-1].meets(window):
            joined[-1] = joined[-1]._replace(stop=max(joined[-1].stop, window.stop))
        else:
            joined.append(window)
    return sorted(joined, key=lambda whole: [whole.meets(w) for w in windows].index(True))


def _schedule(job: Job, sharing: Sharing, limits: Limits, buffers: dict[Operand, int]) -> Schedule:
    def access(x: Operand) -> Access:
        walk, per_row = sharing.walk(job, x), job.is_per_row(x)
        return Access(x.element or _NUMBER, walk, per_row, buffers.get(x, -1))

    return Schedule(
        width=job.width,
        accesses=tuple(map(access, (*job.arguments, *job.results))),
        kept=job.kept,
        reduced=len(job.reduced),
        contiguous=sharing.contiguous,
        packet=sharing.packet,
        threads=sharing.most_threads(limits),
        resident=sharing.steps if sharing.resident else 0,
        cluster=sharing.cluster,
        split=job.parts > 1,
        aligned_by=sharing.leader if sharing.ragged else None,
        random=sharing.walk(job, job.index) if job.index else None,
    )


def _words(job: Job, sharing: Sharing, origins: dict[Operand, int]) -> dict[str, int]:
    """Return every word that a kernel may ask for. Each array's buffer starts at its origin."""
    counts, kept = sharing.counts(job), job.kept
    words = {"rows": math.prod(counts[:kept]), "columns": math.prod(counts[kept:])}
    words |= {"lanes": sharing.lanes, "group_rows": sharing.group_rows}
    words |= {"parts": job.parts, "zero": 0}
    loops = [f"kept{i}" for i in range(kept)] + [f"reduced{i}" for i in range(len(counts) - kept)]
    for loop, extent, count in zip(loops, job.extents, counts, strict=True):
        words |= {loop: extent, f"{loop}_count": count}
    for i, x in enumerate(job.operands):
        if x is job.index:
            origin = x.start - x.start % ALIGNMENT
            words |= {"origin0": origin % 2**32, "origin1": (origin >> 32) % 2**32}
        else:
            origin = origins[x] // x.size if x.in_memory else 0
        words |= {f"at{i}": x.start - origin, f"part0_{i}": x.part_stride}
        for loop, stride, extent in zip(loops, x.strides, job.extents, strict=True):
            words[f"{loop}_{i}"] = stride if extent > 1 else 0
    return words


@per_program
def _kernel(program: Program, language: type[Language], schedule: Schedule) -> Kernel:
    return write_kernel(language, program, schedule)
