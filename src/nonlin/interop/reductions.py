"""`row_max` and `row_sum` in an array library's own operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nonlin.engine.dispatch import is_symbolic
from nonlin.engine.rows import Segmented
from nonlin.interop.library import Library, numpy_dtype


def reducer(
    library: Library, operation: Any, arguments: Sequence[Any]
) -> Callable[[str, Any], Any]:
    """Gives `reduce(op, values)`, whose result broadcasts against `values`."""
    if not isinstance(operation, Segmented):
        return partial(_along_axes, library, getattr(operation, "axes", ()))
    ids, count = _segment_ids(library, operation, arguments[-1], arguments[0].shape)
    return lambda op, values: library.over_segments(op, values, ids, count)


def check_symbolic_segments(operation: Segmented, segments: Any, shape: Sequence[int]) -> None:
    """All that can be told of offsets or ids that have no values yet."""
    if len(shape) not in (1, 2):
        raise ValueError(f"x must have shape (n,) or (n, k), not {tuple(shape)}")
    if numpy_dtype(operation.by, segments.dtype).kind not in "iu":
        raise TypeError(f"{operation.by} must hold integers, not {segments.dtype}")
    if segments.ndim != 1 or (operation.by == "index" and segments.shape[0] != shape[0]):
        raise ValueError(f"{operation.by} has shape {segments.shape}, for {shape[0]} rows of x")


def _along_axes(library: Library, axes: tuple[int, ...], op: str, values: Any) -> Any:
    xp = library.xp
    if not axes:
        return values
    if op == "row_sum":
        return library.sum(values, axes)
    if any(values.shape[axis] == 0 for axis in axes):
        return xp.sum(values, axis=axes, keepdims=True) - math.inf
    return xp.max(values, axis=axes, keepdims=True)


def _segment_ids(
    library: Library, operation: Segmented, segments: Any, shape: Sequence[int]
) -> tuple[Any, int | None]:
    if not is_symbolic([segments]):
        checked, count = operation.checked_segments(library.to_host(segments), shape)
        if operation.by == "offsets":
            checked = np.repeat(np.arange(count), np.diff(checked))
        return library.array(checked), count
    check_symbolic_segments(operation, segments, shape)
    if operation.by == "index":
        return segments, operation.count
    rows = library.xp.arange(shape[0], dtype=segments.dtype, device=library.device)
    return library.xp.searchsorted(segments, rows, side="right") - 1, segments.shape[0] - 1
