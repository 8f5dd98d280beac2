"""Shapes and strides, and their reduction to the fewest loops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nonlin.codegen.element import Element, element_of

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """All that a plan needs to know of an array. Strides are in bytes."""

    shape: Shape
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, array: np.ndarray[Any, Any]) -> Layout:
        return cls(array.shape, array.strides, array.dtype)

    @classmethod
    def packed(
        cls, shape: Shape, dtype: np.dtype[Any], order: Sequence[int] | None = None
    ) -> Layout:
        """Make a contiguous layout. `order` lists the axes from the outermost, as in C."""
        return cls(shape, packed_strides(shape, dtype.itemsize, order), dtype)

    @property
    def element(self) -> Element:
        element = element_of(self.dtype)
        assert element is not None
        return element

    @property
    def is_packed_floats(self) -> bool:
        """Whether it holds floats in native byte order, contiguous in C order."""
        element = self.element
        packed = self.strides == packed_strides(self.shape, element.size)
        return packed and element.is_float and not element.swapped

    def broadcast(self, shape: Shape) -> tuple[int, ...]:
        """Return the strides of this array when it is broadcast to `shape`."""
        own = [s if n > 1 else 0 for n, s in zip(self.shape, self.strides, strict=True)]
        return (0,) * (len(shape) - len(own)) + tuple(own)

    def span(self) -> tuple[int, int]:
        """Return where the array's bytes start and end, counted from its first element."""
        reaches = [s * max(n - 1, 0) for n, s in zip(self.shape, self.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        return low, sum(reaches) - low + self.dtype.itemsize

    def expanded(self, axes: Sequence[int]) -> Layout:
        """Insert axes of length 1 at these positions, which must be in rising order."""
        shape, strides = list(self.shape), list(self.strides)
        for axis in axes:
            shape.insert(axis, 1)
            strides.insert(axis, 0)
        return Layout(tuple(shape), tuple(strides), self.dtype)

    def order(self) -> list[int]:
        """List the axes from outermost to innermost. Axes without a stride keep their place."""
        moving = [axis for axis, stride in enumerate(self.broadcast(self.shape)) if stride]
        by_stride = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return [next(by_stride) if axis in moving else axis for axis in range(len(self.shape))]


def packed_strides(shape: Shape, unit: int, order: Sequence[int] | None = None) -> tuple[int, ...]:
    strides = [0] * len(shape)
    for axis in reversed(order or range(len(shape))):
        strides[axis] = unit
        unit *= max(shape[axis], 1)
    return tuple(strides)


def item_sizes(layouts: Iterable[Layout | None]) -> tuple[int, ...]:
    return tuple(layout.dtype.itemsize if layout else 0 for layout in layouts)


class Axis(NamedTuple):
    """One loop: its length, and each operand's stride along it."""

    extent: int
    strides: tuple[int, ...]


def axes_of(shape: Shape, strides: Sequence[Sequence[int]]) -> list[Axis]:
    """Return one loop for each axis of `shape`, given each operand's strides."""
    return [Axis(*axis) for axis in zip(shape, zip(*strides, strict=True), strict=True)]


def merged(axes: Iterable[Axis], leader: int) -> list[Axis]:
    """Return the fewest loops that visit the same elements, innermost first for `leader`."""
    loops: list[Axis] = []
    moving = [axis for axis in axes if axis.extent != 1][::-1]
    for axis in sorted(moving, key=lambda axis: abs(axis.strides[leader]) or np.inf):
        inner = loops[-1] if loops else None
        if inner and axis.strides == tuple(stride * inner.extent for stride in inner.strides):
            loops[-1] = Axis(inner.extent * axis.extent, inner.strides)
        else:
            loops.append(axis)
    return loops
