"""CuPy arrays, on nonlin's CUDA kernels if the user asks for them, or else on CuPy's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from operator import attrgetter, eq
from typing import Any

import cupy
import numpy as np

from nonlin.backends.cpu.runtime.keys import Probes
from nonlin.backends.cpu.runtime.replay import PROBES
from nonlin.backends.cuda.device import CudaDevice, enabled
from nonlin.backends.gpu.view import View
from nonlin.backends.layout import Layout, Shape, packed_strides
from nonlin.engine import cuda_calls
from nonlin.engine.arrays import numpy_dtype
from nonlin.engine.cached_call import SEED, CachedCall, Step, fresh_seed, packed
from nonlin.engine.device_stats import summarise
from nonlin.engine.summary import Stats
from nonlin.interop import array_api
from nonlin.interop.cupy_operators import Operators
from nonlin.interop.library import Library

stack, to_host = array_api.stack, array_api.to_host


# A graph that CuPy captures holds only addresses, and nothing says when it is dropped. Scratch
# memory that went back to the pool would be written by each replay, so it is kept for ever.
_IN_GRAPHS: list[Any] = []


class CupyDevice(CudaDevice):
    """CuPy's current device and stream, with memory from its pool."""

    array_types = frozenset([cupy.ndarray])
    address_of = staticmethod(attrgetter("data.ptr"))
    kind_of = staticmethod(attrgetter("shape", "strides", "dtype", "data.device_id"))

    @staticmethod
    def current() -> tuple[int, int]:
        return cupy.cuda.get_device_id(), cupy.cuda.get_current_stream().ptr

    @staticmethod
    def is_capturing() -> bool:
        return bool(cupy.cuda.get_current_stream().is_capturing())

    @staticmethod
    def layout_of(x: Any) -> Layout:
        return Layout(x.shape, x.strides, numpy_dtype("an array", x.dtype))

    def view_of(self, x: Any) -> View | None:
        if not isinstance(x, cupy.ndarray):
            return None
        if x.device.id != self.ordinal:
            raise ValueError(f"an array is on cuda:{x.device.id}, but {self.name} is current")
        return self.view(x)

    def allocator(self, layout: Layout, temporary: bool = False) -> Callable[[], Any]:
        shape, strides, dtype = layout
        if not temporary and strides == packed_strides(shape, dtype.itemsize):
            return partial(cupy.empty, shape, dtype)

        def new() -> Any:
            x = cupy.ndarray(shape, dtype, cupy.empty(shape, dtype).data, strides)
            return _kept_if_captured(x) if temporary else x

        return new

    @staticmethod
    def arange(numbers: range, shape: Shape) -> Any:
        x = cupy.arange(numbers.start, numbers.stop, dtype=np.int32)
        return _kept_if_captured(x.reshape(shape))

    def _from_host(self, array: np.ndarray[Any, Any]) -> Any:
        return cupy.asarray(array, array.dtype.newbyteorder("="))

    def _to_host(self, x: Any) -> np.ndarray[Any, Any]:
        return np.asarray(x.get())


def _kept_if_captured(x: Any) -> Any:
    if CupyDevice.is_capturing():
        _IN_GRAPHS.append(x)
    return x


def _is_native() -> bool:
    """CuPy's build for ROCm has no use for CUDA kernels."""
    return enabled() and not cupy.cuda.runtime.is_hip


def apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> Sequence[Any]:
    if _is_native():
        return cuda_calls.run(CupyDevice, operation, arguments, outs)
    special = import_module("cupyx.scipy.special")
    if (result := Operators(cupy, special).result(operation, arguments)) is not None:
        return array_api.stored(Library(cupy, result.device), [result], outs)
    own = {"erf": special.erf, "erfc": special.erfc, "sigmoid": special.expit}
    return array_api.apply(operation, arguments, outs, own)


def repeat_of(
    operation: Any, arguments: Sequence[Any], outs: Sequence[Any], distinct: Sequence[Any]
) -> CachedCall | None:
    """Return the steps that take a repeated call straight to its launches."""
    if not _is_native() or CupyDevice.is_capturing():
        return None
    # A NumPy array here is one of the call's constants.
    arguments = [cupy.asarray(x) if type(x) is np.ndarray else x for x in arguments]
    checked = attrgetter("shape", "dtype")  # all that a public function reads of an array
    guards = [Step(enabled), *(Step(eq, (Step(checked, [x]), checked(x))) for x in distinct)]
    call = (CupyDevice, operation, packed(arguments), packed(outs), operation.random and SEED)
    return CachedCall(guards, (), Step(cuda_calls.run, call), new_seed)


def for_any_shape(operation: Any, arguments: Sequence[Any]) -> None:
    """A card's launches are planned for each shape, so no cached call serves them all."""


def stats(x: Any) -> Stats:
    if not _is_native():
        return array_api.stats(x)
    device = CupyDevice()
    view = device.view_of(x)
    assert view is not None
    return summarise(device, view)


def is_symbolic(_: object) -> bool:
    """A parameter's values cannot be checked while a graph is captured."""
    return CupyDevice.is_capturing()


def new_seed(*_: Any) -> int:
    """Return a fresh seed. CuPy's generator could give one only by waiting for the card."""
    if CupyDevice.is_capturing():
        raise ValueError(
            "a captured graph would repeat one dropout mask: pass as seed a 0-d uint64 array on "
            "the device, and change it between launches"
        )
    return fresh_seed()


# A call under capture has a key of its own, since the guards of others may wait for the card.
ARRAY_PROBES = Probes((attrgetter("size"),), (), (CupyDevice.is_capturing,))
PROBES[cupy.ndarray] = ARRAY_PROBES
