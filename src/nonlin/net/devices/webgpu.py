"""Runs layers on a WebGPU adapter, with nonlin's shaders for the products too."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from nonlin.backends.gpu.device import Again
from nonlin.backends.layout import Layout
from nonlin.backends.webgpu import adapters, device, products
from nonlin.backends.webgpu.products import Runs
from nonlin.net.devices.gpu import Gpu
from nonlin.net.devices.interface import Array, HostArray


class WebGpu(Gpu):
    kind = "webgpu"

    def __init__(self, name: str, dtype: np.dtype[Any]) -> None:
        if dtype != np.float32:
            raise ValueError(f"WebGPU has no {dtype}")
        self._gpu = adapters.device(name)
        super().__init__(self._gpu.name, dtype)
        self.max_elements = self._gpu.limits.span // dtype.itemsize
        self.max_arrays = self._gpu.limits.buffers

    def zeros(self, shape: tuple[int, ...]) -> Array:
        """WebGPU clears every new buffer."""
        return self._gpu.array_of(self._gpu.allocate(Layout.packed(shape, self.dtype)))

    def upload(self, values: HostArray, out: Array) -> None:
        whole = np.broadcast_to(np.asarray(values, self.dtype), out.shape)
        if out.view.layout == Layout.packed(out.shape, self.dtype):
            self._gpu.write(whole, out.view)
        else:
            self._gpu.copy(self._gpu.upload(whole), out.view)

    def gather(self, rows: Array, ids: HostArray, out: Array) -> None:
        self._combine("sum", Runs(np.arange(len(ids) + 1), sources=ids), rows, out)

    def scatter(self, rows: Array, ids: HostArray, out: Array) -> None:
        self._combine("sum", Runs(np.arange(len(ids) + 1), targets=ids), rows, out)

    def _segment_max(self, rows: Array, offsets: HostArray, out: Array) -> None:
        self._combine("max", Runs(offsets), rows, out)

    def _sparse_product(self, a: sparse.csr_array, b: Array, out: Array) -> None:
        self._combine("sum", Runs(a.indptr, a.indices, a.data), b, out)

    def _combine(self, reduction: str, runs: Runs, rows: Array, out: Array) -> None:
        products.combine_rows(self._gpu, reduction, runs, rows.view, out.view)

    def _product(self, a: Array, b: Array, out: Array) -> Again:
        return products.matmul(self._gpu, a.view, b.view, out.view)

    def _note(self, again: Any) -> None:
        """Launches that follow each other are replayed in one submission."""
        tape = self.recorder.tape
        if tape and tape.calls and isinstance(last := tape.calls[-1], device.Dispatches):
            last.extend(again)
        else:
            super()._note(again)

    def _download(self, array: Array) -> HostArray:
        return self._gpu.download(array.view)

    def _backend(self) -> device.WebGpu:
        return self._gpu
