"""A row program's reductions, length and positions, in an array library's own operations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.backends.layout import Shape
from nonlin.engine.dispatch import is_symbolic
from nonlin.engine.rows import Segmented
from nonlin.expr.reductions import REDUCTIONS
from nonlin.interop.library import Library


class AxisRows:
    """The rows of an array of `shape`. Each method's result broadcasts against that shape."""

    def __init__(self, library: Library, shape: Shape, axes: tuple[int, ...]) -> None:
        self._library, self._axes = library, axes
        self._sizes = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))

    def reduce(self, op: str, values: Any) -> Any:
        return self._library.reduce(op, values, self._axes)

    def length(self, dtype: Any) -> Any:
        library = self._library
        return library.xp.full((), math.prod(self._sizes), dtype=dtype, device=library.device)

    def position(self, dtype: Any) -> Any:
        library = self._library
        flat = library.xp.arange(math.prod(self._sizes), device=library.device)
        return library.cast(library.xp.reshape(flat, self._sizes), dtype)


class SegmentRows:
    """The segments of axis 0 of an array of `shape`."""

    def __init__(self, library: Library, shape: Shape, operation: Segmented, segments: Any) -> None:
        self._library, self._valid = library, None
        self._ids, self._count = _segment_ids(library, operation, segments, shape)
        if is_symbolic([segments]):
            xp, ids = library.xp, self._ids
            valid = ids >= 0 if self._count is None else (ids >= 0) & (ids < self._count)
            self._valid = xp.reshape(valid, (shape[0], *[1] * (len(shape) - 1)))
            self._ids = xp.where(valid, ids, xp.zeros_like(ids))

    def reduce(self, op: str, values: Any) -> Any:
        values = self.where_valid(values, REDUCTIONS[op].identity)
        return self._library.over_segments(op, values, self._ids, self._count)

    def where_valid(self, values: Any, otherwise: float) -> Any:
        """Replace the elements that lie in no segment, which no check could have refused."""
        if self._valid is None:
            return values
        library = self._library
        return library.xp.where(self._valid, values, library.cast(otherwise, values.dtype))


def _segment_ids(
    library: Library, operation: Segmented, segments: Any, shape: Sequence[int]
) -> tuple[Any, int | None]:
    if not is_symbolic([segments]):
        checked, count = operation.checked_segments(library.to_host(segments), shape)
        if operation.by == "offsets":
            checked = np.repeat(np.arange(count), np.diff(checked))
        return library.array(checked), count
    operation.check_form(segments, shape)
    if operation.by == "index":
        return segments, operation.count
    rows = library.xp.arange(shape[0], dtype=segments.dtype, device=library.device)
    return library.xp.searchsorted(segments, rows, side="right") - 1, segments.shape[0] - 1
