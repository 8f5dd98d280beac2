"""A compiled trace: decides how a call's rows are cut and shared, and launches the driver."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cache import LaunchCache
from nonlin.backends.cpu.plan import Plan
from nonlin.backends.cpu.runtime.abi import MAX_OPERANDS
from nonlin.backends.cpu.runtime.loader import get_num_threads
from nonlin.backends.layout import Axis
from nonlin.netkernel import updates
from nonlin.netkernel.driver import MAX_ITEMS, Call, Job, Signal, driver
from nonlin.netkernel.operands import UntraceableError
from nonlin.netkernel.schedule import StepList, lay_out
from nonlin.netkernel.steps import CACHE_LINE, Panel
from nonlin.netkernel.trace import Trace

_INSTRUCTIONS_PER_NANOSECOND = 7
_NANOSECONDS_PER_THREAD = 2_000  # of one batch; less work does not pay for the threads' meeting
_NANOSECONDS_PER_TASK, _TASKS_PER_THREAD = 20_000, 16
_MAX_GIVEN = MAX_OPERANDS - Call.SIZE
_PANELS_PER_CHUNK = 4  # at least, where totals must be added up; then they cost little beside it
_MAX_TOTALS = 32 * 2**20  # bytes, for all chunks together
_PAGE = 4096  # the hardware prefetches within one, so threads do not share any


class _Schedule(NamedTuple):
    panel: Panel
    steps: StepList
    updates: StepList
    panel_bytes: int


class _Workspace(NamedTuple):
    """The memory of one call at a time, and the launch that uses it."""

    launch: Callable[..., None]
    job: int
    signals: Any
    meets: bool  # whether threads leave words in `signals`
    spare: tuple[Any, ...]
    memory: tuple[Any, ...]


class Binding:
    """Operands whose addresses are looked up once, for many calls. It keeps them alive.

    `operands` has None in the place of each operand that a call will give.
    """

    def __init__(self, operands: Sequence[Any]) -> None:
        given = count()
        words = [next(given) if x is None else _address(x) for x in operands]
        self._operands, self._table = list(operands), np.array(words, np.uint64)
        self.address, self.given = _address(self._table), next(given)

    def completed(self, given: Sequence[Any], more: Sequence[Any]) -> Binding:
        """Return a binding of these operands, of those `given`, and of `more` after them."""
        rest = iter(given)
        return Binding([*(next(rest) if x is None else x for x in self._operands), *more])


class Kernel:
    """Runs a trace on any number of rows. Any number of threads may call it at once."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        results = [update.written[0].slot for _, update in trace.updates]
        if trace.group_steps and (trace.row_updates or set(results) - trace.group_steps.keys()):
            raise UntraceableError("where rows come in groups, every total must be grouped")
        slots = count(trace.operands)
        self._operations, self._row_slots = trace.live_operations(slots)
        self._spare_slots = [[next(slots) for _ in range(3)] for _ in trace.row_updates]
        self._operands = next(slots)
        self._unbound = Binding([None] * trace.operands)
        instructions = sum(operation.instructions for operation in self._operations)
        self.nanoseconds = (instructions + 1) / trace.panel.lanes / _INSTRUCTIONS_PER_NANOSECOND
        """About how long one row takes on one thread."""
        self._few_rows = trace.panel.rows // 8 if trace.suits_single_rows else 0
        self._idle: LaunchCache[list[_Workspace]] = LaunchCache(8)

    def __call__(
        self,
        rows: int,
        *operands: Any,
        binding: Binding | None = None,
        omp_parallel: int = 0,
        seed: int = 0,
        order: Any = 0,
        batch_size: int = 0,
        group_rows: int = 0,
    ) -> int | None:
        """Run on `rows` rows. Returns None, or the number of the batch whose check failed.

        `operands` are arrays or tensors in the order in which the trace declared them, less those
        in `binding`. They are not checked: each must be contiguous, and have the declared shape and
        dtype. With no rows, nothing is written. `order` is an int64 array of the rows of the inputs
        to take. Updates run after every `batch_size` rows, or by default after all of them. If the
        trace has groups, `group_rows` is their size, and must divide `rows`.
        """
        if not rows:
            return None
        batch = (
            batch_size or group_rows or 1 << (rows - 1).bit_length()
        )  # few sizes, few workspaces
        span = rows if group_rows else rows > batch
        key = (batch, span, len(operands), get_num_threads() if rows > 1 else 1)
        idle = self._idle.recent.get(key) or self._idle.get(key) or self._idle.put(key, [])
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = self._workspace(*key)
        launch, job, signals, meets, spare, _ = workspace
        if spare or len(operands) > _MAX_GIVEN:
            binding, operands = (binding or self._unbound).completed(operands, spare), ()
        launch(
            omp_parallel, 0, job, seed, order, (binding or self._unbound).address, rows, *operands
        )
        stop = signals[0]
        if meets or stop:
            signals.obj.fill(0)
        idle.append(workspace)
        return stop - 1 if stop else None

    def launcher(self, most_rows: int, binding: Binding) -> Callable[..., None]:
        """Return `launch(rows, *operands)`, a call with no Python in it, for one thread at a time.

        It takes from 1 to `most_rows` rows, and serves a trace without totals, checks or groups.
        """
        workspace = self._workspace(most_rows, False, binding.given, MAX_ITEMS)
        launch = partial(workspace.launch, 0, 0, workspace.job, 0, 0, binding.address)
        vars(launch)["kept"] = self, workspace, binding
        return launch

    @cached_property
    def _in_panels(self) -> _Schedule:
        return self._schedule(self._trace.panel)

    @cached_property
    def _row_by_row(self) -> _Schedule:
        return self._schedule(self._trace.panel._replace(single=True))

    def _schedule(self, panel: Panel) -> _Schedule:
        trace, (offsets, size) = self._trace, lay_out(panel, self._operations)
        steps = [step for each in self._operations for step in each.plan(panel, *each.arguments)]
        endings = [updates.update_all(panel, total, update) for total, update in trace.updates]
        for i, (uses, update) in enumerate(trace.row_updates):
            given = [(ids, slot) for (ids, _), slot in zip(uses, self._row_slots[i], strict=True)]
            endings.append(updates.update_rows(panel, i, given, self._spare_slots[i], update))
        return _Schedule(panel, StepList(panel, steps, offsets), StepList(panel, endings, {}), size)

    def _workspace(self, batch: int, span: int, given: int, threads: int) -> _Workspace:
        """`span` is the rows of all groups, or else whether the call has several batches."""
        trace = self._trace
        schedule = self._row_by_row if batch <= self._few_rows else self._in_panels
        panel, spare, grouped = schedule.panel, self._spare(batch), bool(trace.group_steps)
        chunk_bytes = _whole_pages(trace.total_size * panel.size)
        if grouped:
            chunks, work = max(span // batch, 1), self.nanoseconds * max(span, batch)
        else:
            chunks = self._chunks(-(-batch // panel.rows), chunk_bytes)
            work = self.nanoseconds * batch
        threads = max(min(threads, chunks, int(work / _NANOSECONDS_PER_THREAD)), 1)
        independent = grouped or not (span or chunk_bytes or spare)
        if independent:  # more tasks than threads let the pool even out the load
            each = min(int(work / threads / _NANOSECONDS_PER_TASK) + 1, _TASKS_PER_THREAD)
            chunks = threads = min(threads * each, chunks) if threads > 1 else 1
        steps = np.array(
            [trace.group_steps.get(i, (0, 0)) for i in range(self._operands)], np.int64
        ).T.copy()
        panels = 2 if chunk_bytes else 1  # in a block; two halve the traffic to the totals
        operand_bytes = 8 * self._operands + -8 * self._operands % CACHE_LINE
        scratch_bytes = _whole_pages(operand_bytes + panels * schedule.panel_bytes)
        scratch, totals = _aligned(threads * scratch_bytes), _aligned(chunks * chunk_bytes)
        meets = threads > 1 and not independent
        signals = _aligned(8 * (Signal.SIZE if meets else 1)).view(np.int64)
        fields = {
            Job.STEPS: schedule.steps.address,
            Job.UPDATES: schedule.updates.address,
            Job.THREADS: threads,
            Job.BATCH_ROWS: batch,
            Job.BLOCK_ROWS: panels * panel.rows,
            Job.PANEL_ROWS: panel.rows,
            Job.PANEL_BYTES: schedule.panel_bytes,
            Job.CHUNKS: chunks,
            Job.CHUNK_BYTES: chunk_bytes,
            Job.TOTALS: _address(totals),
            Job.SCRATCH: _address(scratch),
            Job.SCRATCH_BYTES: scratch_bytes,
            Job.SIGNALS: _address(signals),
            Job.OPERANDS: self._operands,
            Job.OPERAND_BYTES: operand_bytes,
            Job.INDEPENDENT: independent,
            Job.GROUP_STEPS: _address(steps) * grouped,
        }
        job = np.array([fields[Job(i)] for i in range(Job.SIZE)], np.uint64)
        given *= not spare and given <= _MAX_GIVEN
        launch = self._launch(given, threads, work if independent or not span else max(work, 1e6))
        return _Workspace(
            launch, _address(job), signals.data, meets, spare, (job, steps, scratch, totals)
        )

    def _chunks(self, panels: int, chunk_bytes: int) -> int:
        """A power of two, which the usual numbers of threads divide."""
        most = min(panels, MAX_ITEMS)
        if chunk_bytes:
            affordable = _MAX_TOTALS // chunk_bytes
            most = min(most, max(min(panels // _PANELS_PER_CHUNK, affordable, 16), 2))
        return 1 << (most.bit_length() - 1)

    def _launch(self, given: int, threads: int, nanoseconds: float) -> Callable[..., None]:
        """Each thread is one task of the pool, and finds its number in the call's first word."""
        still = (0,) * (Call.SIZE + given)
        axes = [Axis(threads, (1, *still[1:])), Axis(1, still)]
        weight = int(1000 * nanoseconds / threads) + 1
        code: Any = driver(self._trace.panel.isa)
        return Plan.of(code, axes, (1, 1), weight=weight, linear=threads == 1).run

    def _spare(self, batch: int) -> tuple[Any, ...]:
        """The operands that `update_rows` needs beyond the caller's, in the order of slots."""
        floats = partial(np.zeros, dtype=self._trace.dtype)
        tables = self._trace.row_updates
        spare = [floats((batch, x.columns)) for uses, _ in tables for _, x in uses]
        for uses, update in tables:
            (rows, columns), most = update.written[0].shape, batch * len(uses)
            spare += [np.zeros(rows, np.int64), np.zeros(most, np.int64), floats((most, columns))]
        return tuple(spare)


def _whole_pages(size: int) -> int:
    return size + -size % _PAGE


def _aligned(size: int) -> Any:
    block = np.zeros(size + _PAGE, np.uint8)
    start = -_address(block) % _PAGE
    return block[start : start + size]


def _address(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr())
