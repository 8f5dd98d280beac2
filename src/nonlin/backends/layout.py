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
        """Contiguous, with axes from outermost to innermost in `order`. The default is C's."""
        return cls(shape, packed_strides(shape, dtype.itemsize, order), dtype)

    @property
    def element(self) -> Element:
        element = element_of(self.dtype)
        assert element is not None
        return element

    @property
    def is_packed_floats(self) -> bool:
        """In C's order of axes, and in this machine's order of bytes."""
        element = self.element
        packed = self.strides == packed_strides(self.shape, element.size)
        return packed and element.is_float and not element.swapped

    def broadcast(self, shape: Shape) -> tuple[int, ...]:
        """The strides of this array when stretched to `shape`."""
        own = [s if n > 1 else 0 for n, s in zip(self.shape, self.strides, strict=True)]
        return (0,) * (len(shape) - len(own)) + tuple(own)

    def span(self) -> tuple[int, int]:
        """Where the array's bytes start and end, counted from its first element."""
        reaches = [s * max(n - 1, 0) for n, s in zip(self.shape, self.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        return low, sum(reaches) - low + self.dtype.itemsize

    def expanded(self, axes: Sequence[int]) -> Layout:
        """With new axes of length 1 at these places, which are in rising order."""
        shape, strides = list(self.shape), list(self.strides)
        for axis in axes:
            shape.insert(axis, 1)
            strides.insert(axis, 0)
        return Layout(tuple(shape), tuple(strides), self.dtype)

    def order(self) -> list[int]:
        """The axes from outermost to innermost. Those that do not move keep their place."""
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
    """The axes of operands that have these strides over `shape`."""
    return [Axis(*axis) for axis in zip(shape, zip(*strides, strict=True), strict=True)]


def merged(axes: Iterable[Axis], leader: int) -> list[Axis]:
    """The fewest loops that visit the same elements, innermost first in operand `leader`."""
    loops: list[Axis] = []
    moving = [axis for axis in axes if axis.extent != 1][::-1]
    for axis in sorted(moving, key=lambda axis: abs(axis.strides[leader]) or np.inf):
        inner = loops[-1] if loops else None
        if inner and axis.strides == tuple(stride * inner.extent for stride in inner.strides):
            loops[-1] = Axis(inner.extent * axis.extent, inner.strides)
        else:
            loops.append(axis)
    return loops
