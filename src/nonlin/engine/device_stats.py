"""Computes `stats` of an array on a GPU."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nonlin.backends.gpu.device import Device
from nonlin.backends.gpu.view import View
from nonlin.backends.layout import Layout, axes_of, merged
from nonlin.engine.summary import Stats
from nonlin.formulas.statistics import FIELDS, MAX_ROW, SUMMARY


def summarise(device: Device, x: View) -> Stats:
    """Summarise short rows on the device, and merge their summaries on the host."""
    parts, dtype = [np.empty((0, len(FIELDS)))], np.dtype(f"f{device.widest // 8}")
    for rows, count in _in_rows(x):
        shape = rows.layout.shape
        table = device.allocate(Layout.packed((len(FIELDS), *[1] * count, *shape[count:]), dtype))
        fields = [table.like(table.phantom()[i, ...]) for i in range(len(FIELDS))]
        device.run(SUMMARY, device.widest, shape, [rows], fields, axes=tuple(range(count)))
        parts.append(device.download(table).reshape(len(FIELDS), -1).T)
    return Stats.merged(np.concatenate(parts))


def _in_rows(x: View) -> Iterator[tuple[View, int]]:
    """Yield views that cover `x`, each with the number of leading axes that make up its rows.

    No row has more than `MAX_ROW` elements.
    """
    if 0 in x.layout.shape:
        return
    loops = merged(axes_of(x.layout.shape, [x.layout.strides]), 0)
    axes = [(loop.extent, loop.strides[0]) for loop in loops] or [(1, 0)]
    cut, room = 0, MAX_ROW
    while cut < len(axes) - 1 and axes[cut][0] <= room:
        cut, room = cut + 1, room // axes[cut][0]
    extent, stride = axes[cut]
    count, rest = divmod(extent, room)
    for first, parts in (
        (0, [(room, stride), (count, room * stride)]),
        (extent - rest, [(rest, stride)]),
    ):
        shape, strides = zip(*axes[:cut], *parts, *axes[cut + 1 :], strict=True)
        if 0 not in shape:
            yield (
                View(x.memory, x.start + first * stride, Layout(shape, strides, x.layout.dtype)),
                cut + 1,
            )
