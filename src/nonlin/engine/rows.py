"""The operations of row programs: along axes, and over segments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nonlin.backends.cpu.rows import plan_rows
from nonlin.backends.cpu.scattered import plan_scattered
from nonlin.backends.cpu.sequences import plan_sequences
from nonlin.backends.layout import Layout
from nonlin.caching import cached_on_owner
from nonlin.engine import arrays
from nonlin.engine.arrays import Array
from nonlin.engine.elementwise import elementwise
from nonlin.engine.operation import Operation
from nonlin.expr.program import Program


class AlongAxes(Operation):
    """A row is all the elements that differ only along `axes`, as `row_axes` gives them."""

    axes: tuple[int, ...]

    def __init__(self, program: Program, axes: tuple[int, ...]) -> None:
        super().__init__(program)
        self.axes = axes

    def _sibling(self, program: Program) -> Any:
        return operation_for(program, self.axes)

    def _plan(
        self, whole: Layout, arguments: Sequence[Layout | None], results: Sequence[Layout]
    ) -> Callable[..., None]:
        width = whole.element.working_width
        return plan_rows(self.program, width, whole.shape, self.axes, arguments, results)

    def __reduce__(self) -> tuple[Any, ...]:
        return operation_for, (self.program, self.axes)


class Segmented(Operation):
    """A row is one column of one segment of axis 0. A further, last argument gives the segments.

    That is their offsets, or each element's segment id, which is below `count` if that is given.
    """

    by: str

    def __init__(self, program: Program, by: str, count: int | None) -> None:
        super().__init__(program)
        self.by, self.count = by, count

    def _sibling(self, program: Program) -> Any:
        return segmented(program, self.by, self.count)

    def __reduce__(self) -> tuple[Any, ...]:
        return segmented, (self.program, self.by, self.count)

    def on_host(
        self, arguments: Sequence[Any], outs: Sequence[Any] = (), omp_parallel: int = 0
    ) -> tuple[Any, ...]:
        x, *more, segments = arguments
        x = x if isinstance(x, np.ndarray) else arrays.as_array(self.names[0], x)
        segments, count = self.checked_segments(segments, x.shape)
        if any(isinstance(out, np.ndarray) and arrays.overlap(out, segments) for out in outs):
            segments = segments.copy()
        return self._launch([x, *more], outs, omp_parallel, (segments, count))

    def check_form(self, segments: Any, shape: Sequence[int]) -> None:
        """Check all that can be told of the offsets or ids without reading their values."""
        if not shape:
            raise ValueError("x must have an axis to divide into segments, but has shape ()")
        if arrays.numpy_dtype(self.by, segments.dtype).kind not in "iu":
            raise TypeError(f"{self.by} must hold integers, not {segments.dtype}")
        if segments.ndim != 1:
            raise ValueError(f"{self.by} must have one dimension, not shape {segments.shape}")
        if self.by == "index" and (count := segments.shape[0]) != shape[0]:
            raise ValueError(
                f"index must have an id for each of the {shape[0]} rows of x, not {count}"
            )

    def checked_segments(self, segments: Any, shape: Sequence[int]) -> tuple[Array, int]:
        """Return the offsets or ids as contiguous int64, and how many segments they make."""
        array = arrays.as_array(self.by, segments)
        self.check_form(array if array.size else array.astype(np.int64), shape)
        if self.by == "offsets":
            return _checked_offsets(array.astype(np.int64, order="C"), shape[0])
        return _checked_ids(np.ascontiguousarray(array, np.int64), shape[0], self.count)

    def _plan(
        self, whole: Layout, arguments: Sequence[Layout | None], results: Sequence[Layout]
    ) -> Callable[..., None]:
        plan = plan_sequences if self.by == "offsets" else plan_scattered
        return plan(self.program, whole.element.working_width, whole.shape, arguments, results)


@cached_on_owner
def operation_for(program: Program, axes: tuple[int, ...] | None) -> Operation:
    """Return the program's own operation along `axes`, or its elementwise one for None."""
    return elementwise(program) if axes is None else AlongAxes(program, axes)


def segmented(program: Program, by: str, count: int | None) -> Segmented:
    """Return the program's own operation over segments. Every `count` shares its launches."""
    return _uncounted(program, by)._with(count=count)


@cached_on_owner
def _uncounted(program: Program, by: str) -> Segmented:
    return Segmented(program, by, None)


def row_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Turn a user's `axis`, which is an integer, a tuple or None for all, into sorted axes."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    try:
        return tuple(sorted(normalize_axis_tuple(axis, ndim, "axis")))
    except (TypeError, OverflowError):
        raise TypeError(f"axis must be an integer, a tuple of them or None, not {axis!r}") from None


def _checked_offsets(offsets: Array, length: int) -> tuple[Array, int]:
    if not offsets.size or offsets[0] != 0 or offsets[-1] != length:
        ends = f"from {offsets[0]} to {offsets[-1]}" if offsets.size else "nowhere"
        raise ValueError(f"offsets must run from 0 to the {length} rows of x, but run {ends}")
    if np.count_nonzero(falls := offsets[1:] < offsets[:-1]):
        raise ValueError(f"offsets must not decrease, but do at position {falls.argmax() + 1}")
    return offsets, offsets.size - 1


def _checked_ids(ids: Array, length: int, count: int | None) -> tuple[Array, int]:
    unsigned = ids.view(np.uint64)  # This makes a negative id the largest.
    used = int(unsigned.max()) + 1 if length else 0
    if used > (2**63 if count is None else count):
        row, allowed = unsigned.argmax(), "0 or more" if count is None else f"in [0, {count})"
        raise ValueError(f"index must be {allowed}, but is {ids[row]} in row {row}")
    if used > 4 * length + 1024:  # Renumber ids such as hashes, so that memory follows the data.
        distinct, ids = np.unique(ids, return_inverse=True)
        used = distinct.size
    return ids, used
