"""The operations of row programs: along axes, and over segments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from nonlin.backends.cpu.rows import plan_rows
from nonlin.backends.cpu.scattered import plan_scattered
from nonlin.backends.cpu.sequences import plan_sequences
from nonlin.backends.layout import Layout
from nonlin.engine import arrays
from nonlin.engine.arrays import Array
from nonlin.engine.launching import ProgramOperation
from nonlin.expr.passes import Stages
from nonlin.expr.program import Program
from nonlin.formulas.rows import Direction, RowForm


class AlongAxes(ProgramOperation):
    """A row is all the elements that differ only along `axes`, which are not negative.

    Every array broadcasts to the first. A result for each row keeps `axes`, at length 1, if
    `keepdims`. `form` is None for a program outside the softmax family.
    """

    def __init__(
        self, program: Program, axes: tuple[int, ...], keepdims: bool, form: RowForm | None = None
    ) -> None:
        super().__init__(program)
        self.axes, self.keepdims, self.form = axes, keepdims, form
        per_row = Stages.of(program.results).per_row
        self.reduces = program.results[0] in per_row

    def turned(self, direction: Direction) -> AlongAxes:
        """The same function in another direction. logsumexp's takes a dy that has kept `axes`."""
        assert self.form is not None
        return along_axes(self.form._replace(direction=direction), self.axes, self.keepdims)

    def on_host(
        self, arguments: Sequence[Any], outs: Sequence[Any] = (), omp_parallel: int = 0
    ) -> tuple[Any, ...]:
        results = self._launch(_as_arrays(self, arguments), outs, omp_parallel)
        scalars = self.reduces or not isinstance(arguments[0], np.ndarray)
        if scalars and not outs and not results[0].ndim:
            return tuple(result[()] for result in results)
        return results

    def layouts(self, arguments: Sequence[Layout | None]) -> tuple[Layout, list[Layout]]:
        whole, results = super().layouts(_fitting_the_first(self, arguments))
        if not self.reduces:
            return whole, results
        kept = [i for i in range(len(whole.shape)) if self.keepdims or i not in self.axes]
        shape = tuple(1 if i in self.axes else whole.shape[i] for i in kept)
        order = [kept.index(i) for i in whole.order() if i in kept]
        return whole, [Layout.packed(shape, whole.dtype, order)] * len(results)

    def _plan(
        self, whole: Layout, arguments: Sequence[Layout | None], results: Sequence[Layout]
    ) -> Callable[..., None]:
        if self.reduces and not self.keepdims:
            results = [result.expanded(self.axes) for result in results]
        width = whole.element.working_width
        return plan_rows(self.program, width, whole.shape, self.axes, arguments, results)


class Segmented(ProgramOperation):
    """A row is one column of one segment of axis 0. The last argument gives the segments.

    It is their offsets, or each element's segment id, which is below `count` if that is given.
    """

    def __init__(self, form: RowForm, by: Literal["offsets", "index"], count: int | None) -> None:
        super().__init__(form.program)
        self.form, self.by, self.count = form, by, count

    def turned(self, direction: Direction) -> Segmented:
        return segmented(self.form._replace(direction=direction), self.by, self.count)

    def on_host(
        self, arguments: Sequence[Any], outs: Sequence[Any] = (), omp_parallel: int = 0
    ) -> tuple[Any, ...]:
        values = _as_arrays(self, arguments[:-1])
        extra = self.checked_segments(arguments[-1], values[0].shape)
        for out in outs:
            if isinstance(out, np.ndarray) and arrays.overlap(out, extra[0]):
                extra = (extra[0].copy(), extra[1])
        return self._launch(values, outs, omp_parallel, extra)

    def checked_segments(self, segments: Any, shape: Sequence[int]) -> tuple[Array, int]:
        """The offsets or ids as contiguous int64, and how many segments they make."""
        if len(shape) not in (1, 2):
            raise ValueError(f"x must have shape (n,) or (n, k), not {tuple(shape)}")
        array = arrays.as_array(self.by, segments)
        if array.size and array.dtype.kind not in "iu":
            raise TypeError(f"{self.by} must hold integers, not {array.dtype}")
        if array.ndim != 1:
            raise ValueError(f"{self.by} must have one dimension, not shape {array.shape}")
        if self.by == "offsets":
            return _checked_offsets(array.astype(np.int64, order="C"), shape[0])
        return _checked_ids(np.ascontiguousarray(array, np.int64), shape[0], self.count)

    def layouts(self, arguments: Sequence[Layout | None]) -> tuple[Layout, list[Layout]]:
        return super().layouts(_fitting_the_first(self, arguments))

    def _plan(
        self, whole: Layout, arguments: Sequence[Layout | None], results: Sequence[Layout]
    ) -> Callable[..., None]:
        plan = plan_sequences if self.by == "offsets" else plan_scattered
        return plan(self.program, whole.element.working_width, whole.shape, arguments, results)


@lru_cache(maxsize=256)
def along_axes(form: RowForm, axes: tuple[int, ...], keepdims: bool) -> AlongAxes:
    return AlongAxes(form.program, axes, keepdims, form)


@lru_cache(maxsize=256)
def segmented(form: RowForm, by: Literal["offsets", "index"], count: int | None) -> Segmented:
    return Segmented(form, by, count)


def _as_arrays(operation: ProgramOperation, arguments: Sequence[Any]) -> Sequence[Any]:
    """Only the first must be an array: a number elsewhere leaves the dtype alone."""
    if isinstance(arguments[0], np.ndarray):
        return arguments
    return (arrays.as_array(operation.names[0], arguments[0]), *arguments[1:])


def _fitting_the_first(
    operation: ProgramOperation, arguments: Sequence[Layout | None]
) -> Sequence[Layout | None]:
    assert arguments[0] is not None
    for name, layout in zip(operation.names, arguments, strict=True):
        arrays.check_broadcasts(name, layout.shape if layout else (), arguments[0].shape)
    return arguments


def _checked_offsets(offsets: Array, length: int) -> tuple[Array, int]:
    if not offsets.size or offsets[0] != 0 or offsets[-1] != length:
        ends = f"from {offsets[0]} to {offsets[-1]}" if offsets.size else "nowhere"
        raise ValueError(f"offsets must run from 0 to the {length} rows of x, but run {ends}")
    if np.count_nonzero(falls := offsets[1:] < offsets[:-1]):
        raise ValueError(f"offsets must not decrease, but do at position {falls.argmax() + 1}")
    return offsets, offsets.size - 1


def _checked_ids(ids: Array, length: int, count: int | None) -> tuple[Array, int]:
    if ids.size != length:
        raise ValueError(
            f"index must have an id for each of the {length} rows of x, not {ids.size}"
        )
    unsigned = ids.view(np.uint64)  # which makes a negative id the largest
    used = int(unsigned.max()) + 1 if length else 0
    if used > (2**63 if count is None else count):
        row, allowed = unsigned.argmax(), "0 or more" if count is None else f"in [0, {count})"
        raise ValueError(f"index must be {allowed}, but is {ids[row]} in row {row}")
    if used > 4 * length + 1024:  # ids such as hashes: number them, so memory follows the data
        distinct, ids = np.unique(ids, return_inverse=True)
        used = distinct.size
    return ids, used
