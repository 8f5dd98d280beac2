"""Decides how a call's rows are cut and shared between threads, and holds the call's memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.plan import Plan
from nonlin.backends.layout import Axis
from nonlin.netkernel.driver import MAX_ITEMS, Call, Job, Signal, driver
from nonlin.netkernel.schedule import Schedule
from nonlin.netkernel.steps import CACHE_LINE

_NANOSECONDS_PER_THREAD = 2_000  # of one batch; less work does not pay for the threads' meeting
_NANOSECONDS_PER_TASK, _TASKS_PER_THREAD = 20_000, 16
_LONG_CALL = 1_000_000  # nanoseconds; what the pool is told of a call with several batches
_PANELS_PER_CHUNK = 4  # with that many, adding up the chunks' totals costs little beside the rest
_MAX_CHUNKS, _MAX_TOTALS = 16, 32 * 2**20  # with totals, and the bytes of all of those
_PAGE = 4096  # The hardware prefetches within a page, so no two threads share one.


class Extent(NamedTuple):
    """The sizes of a call that its workspace depends on."""

    batch: int
    """The most rows in a batch, or the rows of each group."""

    batches: int
    """The number of groups. Without groups, 2 stands for any number of batches above 1."""

    given: int
    """The operands that follow the call's own words."""

    threads: int


class Workspace:
    """The memory of one call at a time, and the launch that uses it."""

    def __init__(self, schedule: Schedule, extent: Extent) -> None:
        trace, panel, batch = schedule.trace, schedule.panel, extent.batch
        self.spare = schedule.spare_operands(batch)
        chunk_bytes, grouped = _whole_pages(trace.total_size * panel.size), bool(trace.group_steps)
        work = trace.nanoseconds * batch * (extent.batches if grouped else 1)
        chunks = extent.batches if grouped else _chunks(-(-batch // panel.rows), chunk_bytes)
        threads = max(min(extent.threads, chunks, int(work / _NANOSECONDS_PER_THREAD)), 1)
        independent = grouped or not (extent.batches > 1 or chunk_bytes or self.spare)
        if independent:  # More tasks than threads let the pool even out the load.
            each = min(int(work / threads / _NANOSECONDS_PER_TASK) + 1, _TASKS_PER_THREAD)
            chunks = threads = min(threads * each, chunks) if threads > 1 else 1
        elif extent.batches > 1:
            work = max(work, _LONG_CALL)
        self.launch = _launch(schedule, extent.given, threads, work)
        self.meets = threads > 1 and not independent
        """Whether the threads leave words in `signals`, which must be cleared after a call."""
        self.signals = _aligned(8 * (Signal.SIZE if self.meets else 1)).view(np.int64).data

        panels = 2 if chunk_bytes else 1  # A block of two panels halves the traffic to the totals.
        operand_bytes = 8 * schedule.operands + -8 * schedule.operands % CACHE_LINE
        scratch_bytes = _whole_pages(operand_bytes + panels * schedule.panel_bytes)
        steps = [trace.group_steps.get(slot, (0, 0)) for slot in range(schedule.operands)]
        self._fields = {
            Job.STEPS: schedule.steps.address,
            Job.UPDATES: schedule.updates.address,
            Job.THREADS: threads,
            Job.BATCH_ROWS: batch,
            Job.BLOCK_ROWS: panels * panel.rows,
            Job.PANEL_ROWS: panel.rows,
            Job.PANEL_BYTES: schedule.panel_bytes,
            Job.CHUNKS: chunks,
            Job.CHUNK_BYTES: chunk_bytes,
            Job.TOTALS: _aligned(chunks * chunk_bytes),
            Job.SCRATCH: _aligned(threads * scratch_bytes),
            Job.SCRATCH_BYTES: scratch_bytes,
            Job.SIGNALS: self.signals.obj,
            Job.OPERANDS: schedule.operands,
            Job.OPERAND_BYTES: operand_bytes,
            Job.INDEPENDENT: independent,
            Job.GROUP_STEPS: np.array(steps, np.int64).T.copy() if grouped else 0,
        }
        words = (self._fields[Job(i)] for i in range(Job.SIZE))
        self._job = np.array([x if isinstance(x, int) else address_of(x) for x in words], np.uint64)
        self.job = address_of(self._job)


def address_of(array: Any) -> int:
    """Return the address of an array's or a tensor's first element."""
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr())


def _chunks(panels: int, chunk_bytes: int) -> int:
    """Choose a power of two, which the usual numbers of threads divide."""
    most = min(panels, MAX_ITEMS)
    if chunk_bytes:
        worthwhile = min(panels // _PANELS_PER_CHUNK, _MAX_TOTALS // chunk_bytes, _MAX_CHUNKS)
        most = min(most, max(worthwhile, 2))
    return 1 << (most.bit_length() - 1)


def _launch(schedule: Schedule, given: int, threads: int, work: float) -> Callable[..., None]:
    """Each thread is one task of the pool, and finds its number in the call's first word."""
    still = (0,) * (Call.SIZE + given)
    axes = [Axis(threads, (1, *still[1:])), Axis(1, still)]
    code: Any = driver(schedule.panel.isa)
    return Plan.of(
        code, axes, (1, 1), weight=int(1000 * work / threads) + 1, linear=threads == 1
    ).run


def _whole_pages(size: int) -> int:
    return size + -size % _PAGE


def _aligned(size: int) -> Any:
    block = np.zeros(size + _PAGE, np.uint8)
    start = -address_of(block) % _PAGE
    return block[start : start + size]
