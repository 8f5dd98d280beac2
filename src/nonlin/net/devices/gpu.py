"""What a network's CUDA and WebGPU devices have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from nonlin.backends.gpu.device import Again
from nonlin.backends.gpu.device import Device as Backend
from nonlin.backends.gpu.segments import Segments
from nonlin.expr.program import Program, RandomWords
from nonlin.net.devices.interface import Array, Device, HostArray
from nonlin.net.kernels import identity


class Gpu(Device):
    """A device with memory of its own. A sparse matrix stays on the host until each product."""

    def from_host(self, values: Any) -> Array:
        if sparse.issparse(values):
            return values.astype(self.dtype, copy=False)
        array = self.zeros(values.shape)
        self._call(self.upload, values, array)
        return array

    def to_host(self, array: Array) -> Any:
        if sparse.issparse(array):
            return array
        values = self._download(array)
        values.flags.writeable = False  # A write to this copy would never reach the device.
        return values

    def copy(self, source: Array, out: Array) -> None:
        self.run(identity, (source,), (out,))

    def matmul(self, a: Array, b: Array, out: Array) -> None:
        if sparse.issparse(a):
            self._sparse_product(a.tocsr(), b, out)
        else:
            self._note(self._product(a, b, out))

    def run(
        self,
        program: Program,
        arguments: Sequence[Array | float],
        results: Sequence[Array],
        seed: int | None = None,
    ) -> None:
        launch = partial(self._launch, program, arguments, results)
        if seed is None:
            self._note(launch())
        else:
            self._call_with_seed(lambda seed: launch(random=RandomWords(seed)), seed)

    def run_rows(
        self,
        program: Program,
        arguments: Sequence[Array | float],
        results: Sequence[Array],
        offsets: HostArray | None = None,
    ) -> None:
        if offsets is None:
            self._note(self._launch(program, arguments, results, axes=(1,)))
        else:
            self._launch(program, arguments, results, segments=Segments(offsets))

    def _note(self, again: Again) -> None:
        """Add a launch to the step that is being recorded, if there is one."""
        if (tape := self.recorder.tape) is not None:
            tape.calls.append(again)

    def _launch(
        self, program: Program, arguments: Sequence[Any], results: Sequence[Any], **options: Any
    ) -> Again:
        """Run a program on the backend, whose `run` takes the options."""
        backend, operands = self._backend(), (*arguments, *results)
        views: list[Any] = [x if type(x) is float else backend.view_of(x) for x in operands]
        if None in views or len(views) != len(program.arguments) + len(program.results):
            raise TypeError(
                f"{program.name} takes {len(program.arguments)} floats or arrays, and "
                f"{len(program.results)} arrays for its results, all on {self.name}"
            )
        shape = np.broadcast_shapes(*(x.shape for x in operands if type(x) is not float))
        width, count = 8 * self.dtype.itemsize, len(arguments)
        return backend.run(program, width, shape, views[:count], views[count:], **options)

    @abstractmethod
    def _backend(self) -> Backend: ...

    @abstractmethod
    def _download(self, array: Array) -> HostArray: ...

    @abstractmethod
    def _product(self, a: Array, b: Array, out: Array) -> Again: ...

    @abstractmethod
    def _sparse_product(self, a: sparse.csr_array, b: Array, out: Array) -> None: ...
