"""CuPy arrays: our CUDA kernels if the user has asked for them, and else CuPy's operations."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from nonlin.backends.cuda.device import CudaDevice, enabled
from nonlin.backends.gpu.view import View
from nonlin.backends.layout import Layout
from nonlin.engine import on_device
from nonlin.engine.arrays import numpy_dtype
from nonlin.engine.device_stats import summarise
from nonlin.engine.summary import Stats
from nonlin.interop import array_api

stack, to_host = array_api.stack, array_api.to_host


class CupyDevice(CudaDevice):
    """The current device and stream, with memory from CuPy's pool."""

    def __init__(self) -> None:
        super().__init__(cupy.cuda.get_device_id(), cupy.cuda.get_current_stream().ptr)

    def view_of(self, x: Any) -> View | None:
        if not isinstance(x, cupy.ndarray):
            return None
        if x.device.id != self.ordinal:
            raise ValueError(f"an array is on cuda:{x.device.id}, but {self.name} is current")
        numpy_dtype("an array", x.dtype)
        return self.view(x, x.data.ptr, Layout(x.shape, x.strides, x.dtype))

    def allocate(self, layout: Layout) -> View:
        memory = cupy.empty(layout.shape, layout.dtype).data
        x = cupy.ndarray(layout.shape, layout.dtype, memory, layout.strides)
        return self.view(x, memory.ptr, layout)

    def upload(self, array: np.ndarray[Any, Any]) -> View:
        self.refuse_capture(_is_capturing())
        x = cupy.asarray(array, array.dtype.newbyteorder("="))
        return self.view(x, x.data.ptr, Layout(x.shape, x.strides, x.dtype))

    def download(self, view: View) -> np.ndarray[Any, Any]:
        self.refuse_capture(_is_capturing())
        return np.asarray(view.memory.owner.get())


def apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> list[Any]:
    if not enabled():
        return array_api.apply(operation, arguments, outs)
    return on_device.run(CupyDevice(), operation, arguments, outs)


def stats(x: Any) -> Stats:
    if not enabled():
        return array_api.stats(x)
    device = CupyDevice()
    view = device.view_of(x)
    assert view is not None
    return summarise(device, view)


def is_symbolic(_: object) -> bool:
    """A parameter's values cannot be checked while a graph is captured."""
    return _is_capturing()


def new_seed() -> int:
    if _is_capturing():
        raise ValueError(
            "a captured graph would repeat one dropout mask: pass as seed a 0-d uint64 array on "
            "the device, and change it between launches"
        )
    return int.from_bytes(os.urandom(8))


def _is_capturing() -> bool:
    return bool(cupy.cuda.get_current_stream().is_capturing())
