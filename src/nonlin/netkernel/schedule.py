"""Lays out a trace's matrices in a panel, and lists its steps as words for the driver."""

from __future__ import annotations

import sys
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from nonlin.netkernel import programs, transfers, updates
from nonlin.netkernel.operands import Buffer, Rows
from nonlin.netkernel.steps import CACHE_LINE, Block, Panel, Step
from nonlin.netkernel.trace import Operation, Trace


class Schedule:
    """A trace's steps for one shape of panel: those for each block, and those that end a batch."""

    def __init__(self, trace: Trace, panel: Panel) -> None:
        self.trace, self.panel, operations = trace, panel, trace.live_operations()
        slots = count(trace.operands)  # for the operands of `spare_operands`, in its order
        endings = [updates.update_all(panel, total, update) for total, update in trace.updates]
        for i, (uses, update) in enumerate(trace.row_updates):
            given = [(ids, next(slots)) for ids, _ in uses]
            for (_, x), (_, slot) in zip(uses, given, strict=True):
                operations.append(Operation(transfers.store, (x, slot, Block.IN_BATCH), [x], [], 0))
            endings.append(updates.update_rows(panel, i, given, [*islice(slots, 3)], update))
        self.operands = next(slots)
        offsets, self.panel_bytes = _lay_out(panel, operations)
        steps = (step for each in operations for step in each.plan(panel, *each.arguments))
        self.steps, self.updates = StepList(panel, steps, offsets), StepList(panel, endings, {})

    def spare_operands(self, batch: int) -> list[Any]:
        """Allocate the operands that `update_rows` needs beyond those of the caller."""
        floats, spare = partial(np.zeros, dtype=self.trace.dtype), []
        for uses, update in self.trace.row_updates:
            (rows, columns), most = update.written[0].shape, batch * len(uses)
            spare += [floats((batch, columns)) for _ in uses]
            spare += [np.zeros(rows, np.int64), np.zeros(most, np.int64), floats((most, columns))]
        return spare


def _lay_out(panel: Panel, operations: Sequence[Operation]) -> tuple[dict[Buffer, int], int]:
    """Return each buffer's offset in a panel, and the panel's size, in bytes.

    A buffer takes the lowest free place when it is first used, and frees it after its last use. So
    a forward pass keeps reusing the same few kilobytes, however deep the network is.
    """
    last_use = {x.buffer: i for i, op in enumerate(operations) for x in (*op.reads, *op.writes)}
    places: dict[Buffer, range] = {}
    memory = _Memory()
    for i, operation in enumerate(operations):
        used = (*operation.reads, *operation.writes)
        ending = dict.fromkeys(x.buffer for x in used if last_use[x.buffer] == i)
        for x in used:
            if x.buffer in places:
                continue
            old = next((y.buffer for y in _overwritable(operation, x) if y.buffer in ending), None)
            if old and old in places:
                places[x.buffer] = places[old]
                del ending[old]
            else:
                places[x.buffer] = memory.take(x.buffer.columns * panel.column_bytes)
        for buffer in ending:
            memory.free(places[buffer])
    return {buffer: place.start for buffer, place in places.items()}, max(memory.end, CACHE_LINE)


def _overwritable(operation: Operation, result: Rows) -> list[Rows]:
    """A program reads each column before it writes that column, so it can work in place."""
    if operation.plan is not programs.run or result.columns < result.buffer.columns:
        return []
    sliced = {x.buffer for x in operation.reads if x.columns < x.buffer.columns}
    return [x for x in operation.reads if x.columns == result.columns and x.buffer not in sliced]


class _Memory:
    """Hands out the lowest free range that is long enough."""

    def __init__(self) -> None:
        self.end = 0
        self._gaps = [range(sys.maxsize)]

    def take(self, size: int) -> range:
        size += -size % CACHE_LINE
        i, gap = next((i, gap) for i, gap in enumerate(self._gaps) if len(gap) >= size)
        self._gaps[i : i + 1] = filter(None, [gap[size:]])
        self.end = max(self.end, gap.start + size)
        return gap[:size]

    def free(self, place: range) -> None:
        first = stop = bisect(self._gaps, place.start, key=lambda gap: gap.start)
        if first and self._gaps[first - 1].stop == place.start:
            first -= 1
            place = range(self._gaps[first].start, place.stop)
        if self._gaps[stop].start == place.stop:
            place, stop = range(place.start, self._gaps[stop].stop), stop + 1
        self._gaps[first:stop] = [place]


class StepList:
    """Each step is its function's address, its length in words, and then its own words.

    An address of 0 ends the list. The list keeps its steps' code alive.
    """

    def __init__(self, panel: Panel, steps: Iterable[Step], offsets: Mapping[Buffer, int]) -> None:
        self._steps = list(steps)
        words: list[int] = []
        for code, given in self._steps:
            own = []
            for word in given:
                if isinstance(word, Rows):
                    own.append(offsets[word.buffer] + word.start * panel.column_bytes)
                else:
                    own.append(word)
            words += [code.address, 2 + len(own), *own]
        self._words = np.array([*words, 0], np.uint64)
        self.address = self._words.ctypes.data
