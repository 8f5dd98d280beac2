"""Runs our kernels on the memory of CPU tensors. Autograd sees nothing of this."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nonlin.backends.cpu.elementwise import plan_elementwise
from nonlin.backends.cpu.plan import allocator
from nonlin.backends.layout import Layout, packed_strides
from nonlin.codegen.element import BFLOAT16_BITS
from nonlin.functions.elementwise import Elementwise
from nonlin.functions.launching import argument_name, result_layouts
from nonlin.functions.operation import remember
from nonlin.interop.library import numpy_dtype
from nonlin.interop.torch.threads import host

# The bytes from which malloc gives fresh pages: in training, which frees many results at once, and
# in inference, where it hands back the block that was just freed and is still in the cache.
_RECYCLED_FROM = {True: 128 * 2**10, False: 32 * 2**20}


class _Launch(NamedTuple):
    run: Callable[..., None]
    allocators: list[Callable[[], Tensor]]


_LAUNCHES: dict[Hashable, _Launch] = {}


def launch(operation: Any, arguments: Sequence[Any], training: bool = True) -> list[Any]:
    """New results, from plain CPU tensors and floats."""
    if type(operation) is not Elementwise:
        return through_numpy(operation, arguments)
    random = operation.random
    key, words = [operation.program, training, random and random.strides], []
    for x in arguments:
        if type(x) is float:
            key.append(None)
            words.append(x)
        else:
            key.append((x.shape, x.stride(), x.dtype))
            words.append(x.data_ptr())
    signature = tuple(key)
    run, allocators = _LAUNCHES.get(signature) or remember(
        _LAUNCHES, signature, _prepare(operation, arguments, training)
    )
    results = []
    for allocate in allocators:
        results.append(result := allocate())
        words.append(result.data_ptr())
    if random:
        words += random.origin, random.seed
    run(host(), *words)
    return results


def through_numpy(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> list[Any]:
    """Any operation, and any `outs`, by way of NumPy views."""
    views = {id(x): view(x) for x in (*arguments, *outs) if isinstance(x, Tensor)}
    operands, targets = ([views.get(id(x), x) for x in xs] for xs in (arguments, outs))
    results = operation.on_host(operands, targets, host())
    given = {i: out for i, out in enumerate(outs) if out is not None}
    torch.autograd.graph.increment_version(given.values())
    return [given[i] if i in given else _tensor(np.asarray(y)) for i, y in enumerate(results)]


def _prepare(operation: Elementwise, arguments: Sequence[Any], training: bool) -> _Launch:
    program = operation.program
    layouts = [
        None if type(x) is float else _layout(argument_name(leaf), x)
        for leaf, x in zip(program.arguments, arguments, strict=True)
    ]
    whole, results = result_layouts(program, layouts)
    strides = operation.random and (operation.random.strides or packed_strides(whole.shape, 1))
    width = whole.element.working_width
    run = plan_elementwise(program, width, whole.shape, layouts, results, strides)
    return _Launch(run, [_allocator(result, training) for result in results])


def _layout(name: str, x: Tensor) -> Layout:
    dtype = numpy_dtype(name, x.dtype)
    return Layout(tuple(x.shape), tuple(dtype.itemsize * step for step in x.stride()), dtype)


def _allocator(layout: Layout, training: bool) -> Callable[[], Tensor]:
    """Large results take recycled memory, which spares page faults that cost more than a kernel."""
    dtype = torch.bfloat16 if layout.dtype == BFLOAT16_BITS else getattr(torch, layout.dtype.name)
    if np.prod(layout.shape) * layout.dtype.itemsize < _RECYCLED_FROM[training]:
        steps = [stride // layout.dtype.itemsize for stride in layout.strides]
        return partial(
            torch.empty(0, dtype=dtype, device="cpu").new_empty_strided, layout.shape, steps
        )
    if dtype is torch.bfloat16:
        words = allocator(layout._replace(dtype=np.dtype(np.int16)))
        return lambda: torch.from_numpy(words()).view(dtype)
    array = allocator(layout)
    return lambda: torch.from_numpy(array())


class _Memory:
    """A tensor as NumPy sees it. `Tensor.numpy` would make its storage unresizable for good."""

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
    layout = _layout("x", x)
    if not x.numel():
        return np.empty(layout.shape, layout.dtype)
    return np.asarray(_Memory(x, layout)).view(layout.dtype)


def _tensor(array: np.ndarray[Any, Any]) -> Tensor:
    if array.dtype == BFLOAT16_BITS:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
