"""An array's statistics, in one pass over memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.rows import plan_rows
from nonlin.backends.layout import Layout
from nonlin.engine import arrays
from nonlin.engine.arrays import Array
from nonlin.engine.dispatch import adapter_for, compilable
from nonlin.formulas.statistics import FIELDS, MAX_ROW, SUMMARY
from nonlin.pickling import Recipe, recipe

_BUFFER = 64 * MAX_ROW  # elements of an irregular view that are gathered at a time


class Stats(NamedTuple):
    """The statistics of an array.

    `count` is the number of finite values. The next five fields describe those values, and are NaN
    if there are none. The last three count the array's zeros, NaNs and infinities.
    """

    count: int  # type: ignore[assignment]
    mean: float
    std: float
    min: float
    max: float
    mean_abs: float
    zeros: int
    nans: int
    infs: int

    def __reduce__(self) -> Recipe:
        return recipe("stats", *self)

    @classmethod
    def merged(cls, parts: Any) -> Stats:
        """Merge the statistics of an array's parts, given as a row of fields for each part."""
        parts = np.asarray(parts, np.float64).reshape(-1, len(FIELDS))
        if len(parts) == 1 and parts[0, 0]:
            total, *moments, zeros, nans, infs = parts[0].tolist()
            return cls._make([int(total), *moments, int(zeros), int(nans), int(infs)])
        zeros, nans, infs = map(int, parts[:, -3:].sum(axis=0))
        count, mean, std, low, high, mean_abs = parts[parts[:, 0] > 0, :6].T
        if not count.size:
            return cls(0, math.nan, math.nan, math.nan, math.nan, math.nan, zeros, nans, infs)
        share, least, most = count / count.sum(), float(low.min()), float(high.max())
        with np.errstate(all="ignore"):
            center = min(max(float((share * mean).sum()), least), most)
            unit = most / 2 - least / 2 or 1.0
            variance = (std / unit) ** 2 + ((mean / 2 - center / 2) / unit * 2) ** 2
            spread = math.sqrt((share * variance).sum()) * unit
            size = min(float((share * mean_abs).sum()), max(-least, most))
        return cls(int(count.sum()), center, spread, least, most, size, zeros, nans, infs)


@compilable
def stats(x: Any) -> Stats:
    """Return the mean, standard deviation (ddof 0), min, max and mean |x| of the finite values.

    It also counts those values, and the zeros, NaNs and infinities, all in one pass over memory.
    """
    adapter = adapter_for([x])
    summary: Stats = adapter.stats(x) if adapter else host_stats(x)
    return summary


def host_stats(x: Any, omp_parallel: int = 0) -> Stats:
    """Summarise short rows of a NumPy array in a kernel, and merge their summaries."""
    parts = [np.empty((0, len(FIELDS)))]
    for rows in _in_rows(arrays.as_array("x", x)):
        parts.append(np.empty((len(rows), len(FIELDS))))
        first = parts[-1].ctypes.data
        _plan(Layout.of(rows))(omp_parallel, rows, *range(first, first + 8 * len(FIELDS), 8))
    return Stats.merged(np.concatenate(parts))


@lru_cache(maxsize=64)
def _plan(rows: Layout) -> Callable[..., None]:
    """Plan the kernel that writes each row's fields side by side, in float64."""
    field = Layout((rows.shape[0], 1), (8 * len(FIELDS), 0), arrays.FLOAT64)
    return plan_rows(SUMMARY, 64, rows.shape, (1,), [rows], [field] * len(FIELDS), general=True)


def _in_rows(x: Array) -> Iterator[Array]:
    flags: Any = ["external_loop", "buffered", "grow_inner", "zerosize_ok"]
    for line in np.nditer(x, flags, order="K", buffersize=_BUFFER):
        assert isinstance(line, np.ndarray)
        whole = len(line) - len(line) % MAX_ROW
        if whole:
            yield line[:whole].reshape(-1, MAX_ROW)
        if whole < len(line):
            yield line[None, whole:]
