"""A compiled trace, and the calls that run it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from nonlin.backends.cache import LaunchCache
from nonlin.backends.cpu.runtime.abi import MAX_OPERANDS
from nonlin.backends.cpu.runtime.loader import get_num_threads
from nonlin.netkernel.driver import MAX_ITEMS, Call
from nonlin.netkernel.operands import UntraceableError
from nonlin.netkernel.schedule import Schedule
from nonlin.netkernel.trace import Trace
from nonlin.netkernel.workspace import Extent, Workspace, address_of

_MAX_GIVEN = MAX_OPERANDS - Call.SIZE


class Binding:
    """Operands whose addresses are looked up once, for many calls. It keeps them alive.

    `operands` has None in the place of each operand that a call will give.
    """

    def __init__(self, operands: Sequence[Any]) -> None:
        given = count()
        words = [next(given) if x is None else address_of(x) for x in operands]
        self._operands, self._table = list(operands), np.array(words, np.uint64)
        self.address, self.given = address_of(self._table), next(given)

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
        self.nanoseconds = trace.nanoseconds
        self._unbound = Binding([None] * trace.operands)
        self._takes_operands = not trace.row_updates and trace.operands <= _MAX_GIVEN
        self._schedules: dict[bool, Schedule] = {}  # by whether it takes the rows one by one
        self._idle: LaunchCache[list[Workspace]] = LaunchCache(8)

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
        """Run on `rows` rows. Return None, or the number of the batch whose check failed.

        `operands` are arrays or tensors in the order in which the trace declared them, less those
        in `binding`. They are not checked: each must be contiguous, and have the declared shape and
        dtype. With no rows, nothing is written. `order` is an int64 array of the rows of the inputs
        to take. Updates run after every `batch_size` rows, or by default after all of them. If the
        trace has groups, `group_rows` is their size, and must divide `rows`.
        """
        if not rows:
            return None
        if self._trace.group_steps and (not group_rows or rows % group_rows):
            raise ValueError(f"group_rows must divide the {rows} rows, but is {group_rows}")
        # Rounding up lets one workspace serve many row counts.
        batch = batch_size or group_rows or 1 << (rows - 1).bit_length()
        batches = rows // batch if group_rows else 1 + (rows > batch)
        key = (batch, batches, len(operands) * self._takes_operands, get_num_threads())
        idle = self._idle.recent.get(key) or self._idle.get(key) or self._idle.put(key, [])
        try:
            space = idle.pop()
        except IndexError:
            space = self._workspace(Extent(*key))
        binding = binding or self._unbound
        if not self._takes_operands:
            binding, operands = binding.completed(operands, space.spare), ()
        space.launch(omp_parallel, 0, space.job, seed, order, binding.address, rows, *operands)
        stop = space.signals[0]
        if space.meets or stop:
            space.signals.obj.fill(0)
        idle.append(space)
        return stop - 1 if stop else None

    def launcher(self, most_rows: int, binding: Binding) -> Callable[..., None]:
        """Return `launch(rows, *operands)`, a call with no Python in it, for one thread at a time.

        It takes from 1 to `most_rows` rows, and serves a trace without totals, checks or groups.
        """
        workspace = self._workspace(Extent(most_rows, 1, binding.given, MAX_ITEMS))
        launch = partial(workspace.launch, 0, 0, workspace.job, 0, 0, binding.address)
        vars(launch)["kept"] = self, workspace, binding
        return launch

    def _workspace(self, extent: Extent) -> Workspace:
        """A few rows would leave most of a panel's lanes empty, so they go one by one."""
        trace = self._trace
        single = trace.suits_single_rows and extent.batch <= trace.panel.rows // 8
        if single not in self._schedules:
            schedule = Schedule(trace, trace.panel._replace(single=single))
            self._schedules.setdefault(single, schedule)
        return Workspace(self._schedules[single], extent)
