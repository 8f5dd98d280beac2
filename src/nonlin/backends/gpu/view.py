"""An array in a device's memory."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.layout import Layout

_ORIGIN = 2**20  # keeps a phantom's address from being null


class Memory(NamedTuple):
    """An allocation, whose `address` is aligned. Only memories in one `space` can overlap."""

    owner: Any  # the library's array or buffer, which keeps the memory allocated
    space: object
    address: int = 0


class Phantom(np.ndarray[Any, Any]):
    """A NumPy array without memory, so that NumPy works out slices and overlaps. Never read it."""

    def __repr__(self) -> str:
        return f"<phantom {self.shape}>"

    __str__ = __repr__


class View(NamedTuple):
    """An array that lies in `memory`, with its first element `start` bytes in."""

    memory: Memory
    start: int
    layout: Layout

    def is_at(self, other: View) -> bool:
        """Return whether both views start at the same byte."""
        same = self.memory.address + self.start == other.memory.address + other.start
        return same and self.memory.space is other.memory.space

    def phantom(self) -> Phantom:
        shape, strides, dtype = self.layout
        interface = {
            "version": 3,
            "shape": shape,
            "strides": strides,
            "typestr": f"V{dtype.itemsize}",
        }
        interface["data"] = (_ORIGIN + self.memory.address + self.start, False)
        return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype, Phantom)

    def like(self, phantom: np.ndarray[Any, Any]) -> View:
        """Return the part of this memory that a view of its phantom covers."""
        start = phantom.ctypes.data - _ORIGIN - self.memory.address if phantom.size else 0
        return View(self.memory, start, Layout.of(phantom))
