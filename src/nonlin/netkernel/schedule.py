"""Lays out a trace's matrices in a panel, and lists its steps as words for the driver."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nonlin.netkernel import programs
from nonlin.netkernel.operands import Buffer, Rows
from nonlin.netkernel.steps import CACHE_LINE, Panel, Step
from nonlin.netkernel.trace import Operation


def lay_out(panel: Panel, operations: Sequence[Operation]) -> tuple[dict[Buffer, int], int]:
    """Return each buffer's offset in a panel, and the panel's size, in bytes.

    A buffer takes the lowest free place when it is first used, and frees it after its last use. So
    a forward pass keeps reusing the same few kilobytes, however deep the network is.
    """
    last_use = {x.buffer: i for i, op in enumerate(operations) for x in (*op.reads, *op.writes)}
    offsets: dict[Buffer, int] = {}
    taken: dict[Buffer, range] = {}
    end = CACHE_LINE
    for i, operation in enumerate(operations):
        # A program reads each column before it writes that column, so it can work in place.
        views = operation.reads if operation.plan is programs.run else ()
        whole = [
            x.buffer for x in views if all(_is_whole(y) for y in views if y.buffer is x.buffer)
        ]
        ending = [buffer for buffer in whole if last_use[buffer] == i]
        for x in (*operation.reads, *operation.writes):
            if x.buffer in offsets:
                continue
            old = next((b for b in ending if b in taken and b.columns == x.columns), None)
            if old and _is_whole(x):
                place = taken.pop(old)
            else:
                place = _first_gap(taken.values(), x.buffer.columns * panel.column_bytes)
            taken[x.buffer], offsets[x.buffer], end = place, place.start, max(end, place.stop)
        taken = {buffer: place for buffer, place in taken.items() if last_use[buffer] > i}
    return offsets, end


def _is_whole(x: Rows) -> bool:
    return x.columns == x.buffer.columns


def _first_gap(taken: Iterable[range], size: int) -> range:
    start, size = 0, size + -size % CACHE_LINE
    for place in sorted(taken, key=lambda place: place.start):
        if place.start - start >= size:
            break
        start = place.stop
    return range(start, start + size)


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
