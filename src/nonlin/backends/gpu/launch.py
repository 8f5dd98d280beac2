"""One launch of one kernel: a job that fits the device's limits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nonlin.backends.gpu.job import Job, Operand
from nonlin.backends.gpu.scheduling import Limits, Sharing
from nonlin.codegen.element import Element
from nonlin.codegen.gpu.kernel import kernel_for
from nonlin.codegen.gpu.schedule import Access, Kernel, Schedule

ALIGNMENT = 256  # bytes: of every memory, and of every window on one
SEED = -2  # with -1, the slots of a seed's halves among the numbers

_NUMBER = Element("float", 32)


class Window(NamedTuple):
    """Bytes of a memory. It may stick out of the end."""

    slot: int
    start: int
    stop: int

    @classmethod
    def on(cls, operand: Operand, job: Job) -> Window:
        assert operand.element
        first, last = (i * operand.element.size for i in job.ends(operand))
        return cls(operand.slot, first - first % ALIGNMENT, last - last % ALIGNMENT + ALIGNMENT)

    def meets(self, other: Window) -> bool:
        return self.slot == other.slot and self.start < other.stop and other.start < self.stop


class Launch(NamedTuple):
    kernel: Kernel
    groups: int
    windows: list[Window]
    words: list[int]
    numbers: dict[int, int]  # the words that each call gives, and the slot of each

    @classmethod
    def of(cls, job: Job, limits: Limits, table_slot: int | None = None) -> Launch:
        sharing = Sharing.of(job, limits)
        stored = [x for x in (*job.arguments, *job.results) if x.element]
        own = {x: Window.on(x, job) for x in stored}
        windows = _joined([*own.values()]) if limits.shares_buffers else [*own.values()]
        buffers = {
            x: next(b for b, w in enumerate(windows) if w.meets(own[x]))
            if limits.shares_buffers
            else i
            for i, x in enumerate(own)
        }
        words = _words(job, sharing, {x: windows[i].start for x, i in buffers.items()})
        seed = table = None
        if job.seed:
            seed, words["seed_at"] = len(windows), 2 * job.seed.start
            windows.append(Window(job.seed.slot, 0, ALIGNMENT))
        if job.table is not None and table_slot is not None:
            table = len(windows)
            windows.append(Window(table_slot, 0, job.table.nbytes))
        if len(windows) > limits.buffers:
            raise ValueError(
                f"{job.program.name} needs {len(windows)} arrays at once, and this device can bind "
                f"{limits.buffers}: pass some parameters as numbers"
            )
        schedule = _schedule(job, sharing, buffers)._replace(seed=seed, table=table)
        kernel = kernel_for(limits.language, job.program, schedule)
        slots = {f"number{i}": x.slot for i, x in enumerate(job.arguments)}
        slots |= {"seed0": SEED, "seed1": SEED + 1}
        names = [name for name, _ in kernel.words]
        given = {i: slots[name] for i, name in enumerate(names) if name in slots}
        values = [0 if name in slots else int(words[name]) for name in names]
        return cls(kernel, sharing.groups(job), windows, values, given)

    def arguments(self, numbers: Sequence[float], types: Mapping[str, Any]) -> list[Any]:
        """The words for one call, each made by the entry in `types` for its type."""
        words: list[float] = [*self.words]
        for position, slot in self.numbers.items():
            words[position] = numbers[slot]
        return [types[type](x) for (_, type), x in zip(self.kernel.words, words, strict=True)]


def _joined(windows: Sequence[Window]) -> list[Window]:
    """In order of first use, so that the kernel does not depend on where its memory is."""
    joined: list[Window] = []
    for window in sorted(windows):
        if joined and joined[-1].meets(window):
            joined[-1] = joined[-1]._replace(stop=max(joined[-1].stop, window.stop))
        else:
            joined.append(window)
    return sorted(joined, key=lambda whole: [whole.meets(w) for w in windows].index(True))


def _schedule(job: Job, sharing: Sharing, buffers: dict[Operand, int]) -> Schedule:
    operands = (*job.arguments, *job.results)
    return Schedule(
        job.width,
        tuple(
            Access(x.element or _NUMBER, sharing.walk(job, x), buffers.get(x, -1)) for x in operands
        ),
        job.kept,
        len(job.extents) - job.kept,
        sharing.across,
        sharing.packet,
        sharing.lanes,
        sharing.threads,
        sharing.steps if sharing.resident else 0,
        sharing.leader if sharing.skewed else None,
        sharing.walk(job, job.index) if job.index else None,
        None,
        None,
    )


def _words(job: Job, sharing: Sharing, origins: dict[Operand, int]) -> dict[str, int]:
    counts, kept = sharing.counts(job), job.kept
    words = {"rows": math.prod(counts[:kept]), "columns": math.prod(counts[kept:])}
    words |= {"parts": job.parts, "zero": 0}
    loops = [f"kept{i}" for i in range(kept)] + [f"reduced{i}" for i in range(len(counts) - kept)]
    for loop, extent, count in zip(loops, job.extents, counts, strict=True):
        words |= {loop: extent, f"{loop}_count": count}
    for i, x in enumerate(job.operands):
        if x is job.index:
            origin = x.start - x.start % ALIGNMENT
            words |= {"origin0": origin % 2**32, "origin1": (origin >> 32) % 2**32}
        else:
            origin = origins[x] // x.element.size if x.element else 0
        words |= {f"at{i}": x.start - origin, f"part0_{i}": x.part_stride}
        for loop, stride, extent in zip(loops, x.strides, job.extents, strict=True):
            words[f"{loop}_{i}"] = stride if extent > 1 else 0
    return words
