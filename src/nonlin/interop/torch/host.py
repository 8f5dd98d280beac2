"""Runs kernels on the memory of CPU tensors, out of autograd's sight."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nonlin.backends.cpu.copying import needs_arrays
from nonlin.backends.cpu.plan import allocator
from nonlin.backends.cpu.runtime.loader import accept_tensors, memory_limit
from nonlin.backends.layout import Layout
from nonlin.codegen.element import BFLOAT16_BITS
from nonlin.engine.arrays import numpy_dtype
from nonlin.interop.torch import private
from nonlin.interop.torch.threads import omp_parallel

# Results of this many bytes take recycled memory, since malloc would give fresh pages. Training
# frees many results at once. In inference, malloc hands back the block that was just freed.
_RECYCLED_FROM = {True: 128 * 2**10, False: 32 * 2**20}


class TensorLaunch(NamedTuple):
    """A plan for tensors of certain layouts, with the allocators and layouts of its results."""

    run: Callable[..., None]
    allocators: list[Callable[[], Tensor]]
    layouts: list[Layout]

    def __call__(self, arguments: Sequence[Any], *extra: int) -> list[Tensor]:
        results = [new() for new in self.allocators]
        self.run(omp_parallel(), *arguments, *results, *extra)
        return results


accept_tensors(private.DATA_POINTER)


def launch(operation: Any, arguments: Sequence[Any], training: bool = True) -> list[Any]:
    """Run an operation on plain CPU tensors and floats, and return new tensors."""
    if not (found := launch_for(operation, arguments, training)):
        return through_numpy(operation, arguments)
    random = operation.random
    return found(arguments, *((random.origin, random.seed) if random else ()))


def launch_for(operation: Any, arguments: Sequence[Any], training: bool) -> TensorLaunch | None:
    """Return the cached launch, or None if the operation needs NumPy views of its tensors."""
    if operation.by:
        return None
    layouts = [None if type(x) is float else (x.shape, x.stride(), x.dtype) for x in arguments]
    signature, launches = ("torch", operation.variant, training, *layouts), operation.launches
    found = launches.get(signature)
    if found is None:
        found = launches.put(signature, _prepare(operation, arguments, training) or False)
    return found or None


def through_numpy(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> list[Any]:
    """Run an operation on NumPy views of the tensors. This is slower, but serves every call."""
    if not torch.is_inference_mode_enabled() and any(map(_is_inference, outs)):
        raise RuntimeError(
            "Inplace update to inference tensor outside InferenceMode is not allowed. "
            "You can make a clone to get a normal tensor before doing inplace update."
        )
    views = {id(x): view(x) for x in (*arguments, *outs) if isinstance(x, Tensor)}
    operands, targets = ([views.get(id(x), x) for x in xs] for xs in (arguments, outs))
    results = operation.on_host(operands, targets, omp_parallel())
    given = {i: out for i, out in enumerate(outs) if out is not None}
    torch.autograd.graph.increment_version(given.values())
    return [given[i] if i in given else _result(np.asarray(y)) for i, y in enumerate(results)]


def _is_inference(out: Tensor | None) -> bool:
    return out is not None and out.is_inference()


def _result(array: np.ndarray[Any, Any]) -> Tensor:
    """A tensor on NumPy's memory cannot be resized, so with no memory cache it is copied."""
    return _tensor(array) if memory_limit() else _tensor(array).clone()


def _prepare(operation: Any, arguments: Sequence[Any], training: bool) -> TensorLaunch | None:
    pairs = zip(operation.names, arguments, strict=True)
    layouts = [None if type(x) is float else layout_of(name, x) for name, x in pairs]
    run, _, results = operation.launch_of(layouts)
    if needs_arrays(run):
        return None
    return TensorLaunch(run, [tensor_allocator(result, training) for result in results], results)


def layout_of(name: str, x: Tensor) -> Layout:
    dtype = numpy_dtype(name, x.dtype)
    return Layout(tuple(x.shape), tuple(dtype.itemsize * step for step in x.stride()), dtype)


def tensor_allocator(layout: Layout, training: bool) -> Callable[[], Tensor]:
    """Return a function that makes tensors of a layout, in recycled memory if they are large."""
    dtype = torch.bfloat16 if layout.dtype == BFLOAT16_BITS else getattr(torch, layout.dtype.name)
    steps = tuple(stride // layout.dtype.itemsize for stride in layout.strides)
    ordinary = partial(private.empty_strided, layout.shape, steps, dtype)
    size = math.prod(layout.shape) * layout.dtype.itemsize
    if size < _RECYCLED_FROM[training]:
        return ordinary
    array = allocator(layout)
    return lambda: _tensor(array()) if size <= memory_limit() else ordinary()


class _Memory:
    """Exposes a tensor to NumPy. `Tensor.numpy` would make its storage unresizable for good."""

    def __init__(self, x: Tensor, layout: Layout) -> None:
        self.owner = x
        self.__array_interface__ = {
            "data": (x.data_ptr(), False),
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": f"|V{layout.dtype.itemsize}",
            "version": 3,
        }


def view(x: Tensor) -> np.ndarray[Any, Any]:
    """Return a NumPy array on the memory of a plain CPU tensor."""
    layout = layout_of("x", x)
    if not x.numel():
        return np.empty(layout.shape, layout.dtype)
    return np.asarray(_Memory(x, layout)).view(layout.dtype)


def _tensor(array: np.ndarray[Any, Any]) -> Tensor:
    if array.dtype == BFLOAT16_BITS:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
