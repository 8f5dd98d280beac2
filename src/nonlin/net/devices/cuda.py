"""Runs layers on a CUDA card, with CuPy's memory, cuBLAS and cuSPARSE."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from scipy import sparse

from nonlin.backends.cuda.device import CudaDevice, enabled
from nonlin.backends.gpu.device import Again
from nonlin.backends.gpu.segments import Segments
from nonlin.engine.rows import operation_for, segmented
from nonlin.engine.shapes import stretched_axes
from nonlin.expr.program import Program, RandomWords
from nonlin.interop.array_api import evaluate
from nonlin.interop.library import Library
from nonlin.net.devices.gpu import Gpu
from nonlin.net.devices.interface import Array, HostArray


class Cuda(Gpu):
    """Programs run on nonlin's kernels if NONLIN_CUDA is native, and otherwise on CuPy's own."""

    kind = "cuda"

    def __init__(self, ordinal: int, dtype: np.dtype[Any]) -> None:
        super().__init__(f"cuda:{ordinal}", dtype)
        try:
            self._cupy, self._sparse = import_module("cupy"), import_module("cupyx.scipy.sparse")
        except ImportError as error:
            raise ImportError(
                f"it needs CuPy, which failed to import: {error}. "
                "pip install cupy-cuda12x or cupy-cuda13x"
            ) from error
        if ordinal >= (count := self._cupy.cuda.runtime.getDeviceCount()):
            raise RuntimeError(f"this machine's count of CUDA cards is {count}")
        self._ordinal, self._native = ordinal, enabled() and not self._cupy.cuda.runtime.is_hip
        sample = self.zeros((1,))
        self._library = Library(array_namespace(sample), sample.device)

    @contextmanager
    def _current(self) -> Iterator[Any]:
        """Yield CuPy, set to this card. All threads share a stream, which keeps work in order."""
        with self._cupy.cuda.Device(self._ordinal), self._cupy.cuda.Stream.null:
            yield self._cupy

    def zeros(self, shape: tuple[int, ...]) -> Array:
        with self._current() as cupy:
            return cupy.zeros(shape, self.dtype)

    def upload(self, values: HostArray, out: Array) -> None:
        with self._current() as cupy:
            out[...] = cupy.asarray(values, self.dtype)

    def gather(self, rows: Array, ids: HostArray, out: Array) -> None:
        with self._current() as cupy:
            out[...] = rows[cupy.asarray(ids)]

    def scatter(self, rows: Array, ids: HostArray, out: Array) -> None:
        with self._current() as cupy:
            out[cupy.asarray(ids)] = rows

    def _segment_max(self, rows: Array, offsets: HostArray, out: Array) -> None:
        lengths = np.diff(offsets)
        filled, owners = np.flatnonzero(lengths), np.arange(len(lengths)).repeat(lengths)
        with self._current() as cupy:
            maxima = self._library.over_segments("row_max", rows, cupy.asarray(owners), None)
            out[...] = 0
            out[cupy.asarray(filled)] = maxima[cupy.asarray(offsets[filled])]

    def _sparse_product(self, a: sparse.csr_array, b: Array, out: Array) -> None:
        with self._current():
            out[...] = self._sparse.csr_matrix(a) @ b if a.nnz else 0

    def _product(self, a: Array, b: Array, out: Array) -> Again:
        with self._current() as cupy:
            cupy.matmul(a, b, out=out)
        return partial(self._product, a, b, out)

    def _download(self, array: Array) -> HostArray:
        with self._current():
            return np.asarray(array.get())

    def _backend(self) -> CudaDevice:
        from nonlin.interop.cupy import CupyDevice

        return CupyDevice()

    def _launch(
        self, program: Program, arguments: Sequence[Any], results: Sequence[Any], **options: Any
    ) -> Again:
        with self._current():
            if self._native:
                super()._launch(program, arguments, results, **options)
            else:
                self._evaluate(program, arguments, results, **options)
        return partial(self._launch, program, arguments, results, **options)

    def _evaluate(
        self,
        program: Program,
        arguments: Sequence[Any],
        results: Sequence[Any],
        axes: tuple[int, ...] | None = None,
        segments: Segments | None = None,
        random: RandomWords | None = None,
    ) -> None:
        operation = (
            segmented(program, "offsets", None) if segments else operation_for(program, axes)
        )
        values = evaluate(
            self._library,
            operation.drawing(random) if random else operation,
            [*arguments, segments.offsets] if segments else arguments,
        )
        for out, value in zip(results, values, strict=True):
            summed = stretched_axes(out.shape, value.shape)
            out[...] = value.sum(summed).reshape(out.shape) if summed else value
