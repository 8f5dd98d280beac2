"""An array that stays on a WebGPU device."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonlin.backends.gpu.device import Device
from nonlin.backends.gpu.view import View
from nonlin.backends.layout import Layout, Shape


def _on_host(compare: Callable[[Any, Any], Any]) -> Callable[[DeviceArray, Any], Any]:
    def method(self: DeviceArray, other: Any) -> Any:
        return compare(np.asarray(self), other)

    return method


class DeviceArray:
    """An array on a WebGPU adapter, which `nonlin.to_device` makes.

    Slices and transposes are views, and `np.asarray` copies the values back to the host.
    """

    def __init__(self, device: Device, view: View) -> None:
        self.backend, self.view, self.device = device, view, device.name
        self.shape, self.strides, self.dtype = view.layout
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize

    # Comparisons give NumPy arrays, so that a parameter on the device is checked like any other.
    __lt__, __le__ = _on_host(operator.lt), _on_host(operator.le)
    __gt__, __ge__ = _on_host(operator.gt), _on_host(operator.ge)
    __eq__, __ne__ = _on_host(operator.eq), _on_host(operator.ne)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError(f"an array on {self.device} can reach NumPy only as a copy")
        return np.asarray(self.backend.download(self.view), dtype)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        """Return this module, whose `concat` and `reshape` are all that nonlin needs."""
        return sys.modules[__name__]

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __len__(self) -> int:
        return len(self.view.phantom())

    def __getitem__(self, key: Any) -> DeviceArray:
        parts = [_basic_index(part) for part in (key if isinstance(key, tuple) else (key,))]
        # With an ellipsis NumPy gives a view even of one element, and reads nothing.
        return self._like(self.view.phantom()[(*parts, *[...] * (... not in parts))])

    def transpose(self, *axes: Any) -> DeviceArray:
        return self._like(self.view.phantom().transpose(*axes))

    T = property(transpose)

    def swapaxes(self, first: int, second: int) -> DeviceArray:
        return self._like(self.view.phantom().swapaxes(first, second))

    def reshape(self, *shape: int | Shape) -> DeviceArray:
        """Return a view if the array is contiguous in C order, and otherwise a copy."""
        source = self if self.view.phantom().flags.c_contiguous else self.copy()
        return source._like(source.view.phantom().reshape(*shape))

    def copy(self) -> DeviceArray:
        """Return a copy on the same device, in C order."""
        if self.dtype.kind != "f":
            return DeviceArray(self.backend, self.backend.upload(np.asarray(self, order="C")))
        target = self.backend.allocate(Layout.packed(self.shape, self.dtype))
        self.backend.copy(self.view, target)
        return DeviceArray(self.backend, target)

    def _like(self, phantom: np.ndarray[Any, Any]) -> DeviceArray:
        return DeviceArray(self.backend, self.view.like(phantom))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (np.asarray(self), self.device)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype} {self.shape} on {self.device}>"


reshape = DeviceArray.reshape


def concat(parts: Sequence[DeviceArray], axis: int = 0) -> DeviceArray:
    """Join arrays of floats, whose shapes differ only along `axis`."""
    device, shape = parts[0].backend, list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    layout = Layout.packed(tuple(shape), np.result_type(*(part.dtype for part in parts)))
    whole = DeviceArray(device, device.allocate(layout))
    rest = whole.swapaxes(0, axis)
    for part in (part.swapaxes(0, axis) for part in parts):
        device.copy(part.view, rest[: len(part)].view)
        rest = rest[len(part) :]
    return whole


def _restored(array: np.ndarray[Any, Any], name: str) -> DeviceArray:
    from nonlin.backends.webgpu import adapters

    device = adapters.device(name)
    return DeviceArray(device, device.upload(array))


def _basic_index(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return int(part)
    raise IndexError(
        f"a DeviceArray takes integers, slices, None and ..., not {type(part).__name__}"
    )
