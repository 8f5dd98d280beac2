"""One WebGPU adapter: its buffers, pipelines and queue."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nonlin.backends.gpu.device import Device, size_in_bytes
from nonlin.backends.gpu.launch import Launch
from nonlin.backends.gpu.scheduling import Limits
from nonlin.backends.gpu.view import Memory, View
from nonlin.backends.layout import Layout
from nonlin.backends.webgpu.array import DeviceArray
from nonlin.codegen.gpu.languages import Wgsl
from nonlin.codegen.gpu.schedule import ENTRY

LOCK = threading.RLock()  # wgpu reports errors through one global
DTYPES = ("float32", "float16", "int32", "uint32", "bool")

_WORDS = {"index": ctypes.c_int32, "u32": ctypes.c_uint32, "float": ctypes.c_float}


class Dispatches(list[tuple[Any, Any, tuple[int, int]]]):
    """Pipelines, each with its bindings and its grid. Calling the list submits them all at once."""

    def __init__(self, device: WebGpu) -> None:
        self._device = device

    def __call__(self) -> None:
        if not self:
            return
        with LOCK:
            device = self._device.native
            encoder = device.create_command_encoder()
            commands = encoder.begin_compute_pass()
            for pipeline, bindings, grid in self:
                commands.set_pipeline(pipeline)
                commands.set_bind_group(0, bindings)
                commands.dispatch_workgroups(*grid)
            commands.end()
            device.queue.submit([encoder.finish()])


class WebGpu(Device):
    """An open adapter. Its limits are the adapter's own, which may exceed WebGPU's guarantees."""

    widest = 32

    def __init__(self, name: str, adapter: Any) -> None:
        self.name = name
        self._device, self._process = adapter.request_device_sync(), os.getpid()
        limits = self._device.limits
        self._largest = limits["max-buffer-size"] // 4 * 4
        self._groups = limits["max-compute-workgroups-per-dimension"]
        self.limits = Limits(
            Wgsl,
            packet_bytes=8,
            threads=256 if limits["max-compute-invocations-per-workgroup"] >= 256 else 128,
            resident=32,
            span=min(limits["max-storage-buffer-binding-size"], 2**28),  # indices are 32-bit
            buffers=limits["max-storage-buffers-per-shader-stage"],
            shares_buffers=True,
        )
        self._pipeline = lru_cache(maxsize=1024)(self._compile)

    @property
    def native(self) -> Any:
        """The `wgpu.GPUDevice`. A view's `memory.owner` is a storage buffer of it."""
        if os.getpid() != self._process:
            raise RuntimeError("a WebGPU device does not survive fork: start processes by spawning")
        return self._device

    def view_of(self, x: Any) -> View | None:
        if not isinstance(x, DeviceArray):
            return None
        if x.backend is not self:
            raise ValueError(f"the arrays of one call are on both {self.name} and {x.device}")
        return x.view

    def array_of(self, view: View) -> DeviceArray:
        return DeviceArray(self, view)

    def allocate(self, layout: Layout, temporary: bool = False) -> View:
        size = max(-(-size_in_bytes(layout) // 4) * 4, 4)
        if size > self._largest:
            raise MemoryError(f"{self.name} holds {self._largest} bytes in an array, not {size}")
        with LOCK:
            buffer = self.native.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST")
        return View(Memory(buffer, buffer), 0, layout)

    def upload(self, array: np.ndarray[Any, Any]) -> View:
        if array.dtype.name not in DTYPES:
            raise TypeError(f"WebGPU has no {array.dtype.name}: use {', '.join(DTYPES)}")
        order = Layout.of(array).order()
        view = self.allocate(Layout.packed(array.shape, np.dtype(array.dtype.name), order))
        self.write(array.transpose(order), view)
        return view

    def write(self, array: np.ndarray[Any, Any], view: View) -> None:
        """Fill a packed view in C order. It must start on a word, and own its last word."""
        data = np.ascontiguousarray(array, view.layout.dtype).ravel().view(np.uint8)
        whole = data.size // 4 * 4
        with LOCK:
            write = partial(self.native.queue.write_buffer, view.memory.owner)
            if whole:
                write(view.start, data[:whole])
            if whole < data.size:
                write(view.start + whole, np.pad(data[whole:], (0, -data.size % 4)))

    def download(self, view: View) -> np.ndarray[Any, Any]:
        shape, strides, dtype = view.layout
        if 0 in shape:
            return np.empty(shape, dtype)
        low, high = view.layout.span()
        first, end = (view.start + low) // 4 * 4, view.start + high
        with LOCK:
            data = self.native.queue.read_buffer(
                view.memory.owner, first, -((first - end) // 4) * 4
            )
        return np.ndarray(shape, dtype, data, view.start - first, strides).copy("K")

    def submit(
        self, launches: Sequence[Launch], memories: Sequence[Memory], numbers: Sequence[float]
    ) -> Dispatches:
        dispatches = Dispatches(self)
        with LOCK:
            for launch in launches:
                layout, pipeline = self._pipeline(launch.kernel.source, len(launch.windows))
                bindings = self._bind(layout, launch, memories, numbers)
                lines = -(-launch.groups // self._groups)
                dispatches.append((pipeline, bindings, (-(-launch.groups // lines), lines)))
        dispatches()
        return dispatches

    def _bind(
        self, layout: Any, launch: Launch, memories: Sequence[Memory], numbers: Sequence[float]
    ) -> Any:
        words = b"".join(map(bytes, launch.arguments(numbers, _WORDS)))
        padded = words + bytes(-len(words) % 16)
        resources = [{"buffer": self.native.create_buffer_with_data(data=padded, usage="UNIFORM")}]
        for slot, start, stop in launch.windows:
            buffer = memories[slot].owner
            resources.append(
                {"buffer": buffer, "offset": start, "size": min(stop, buffer.size) - start}
            )
        entries = [{"binding": i, "resource": resource} for i, resource in enumerate(resources)]
        return self.native.create_bind_group(layout=layout, entries=entries)

    def _compile(self, source: str, buffers: int) -> tuple[Any, Any]:
        """Return a kernel's layout and pipeline. A derived layout would drop unread buffers."""
        device = self.native
        layout = device.create_bind_group_layout(
            entries=[
                {"binding": i, "visibility": "COMPUTE", "buffer": {"type": kind}}
                for i, kind in enumerate(["uniform", *["storage"] * buffers])
            ]
        )
        return layout, device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": device.create_shader_module(code=source), "entry_point": ENTRY},
        )
