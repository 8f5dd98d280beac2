"""Runs nonlin's CUDA kernels on tensors, in their own memory and on the current stream."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nonlin.backends.cuda.device import CudaDevice, as_range
from nonlin.backends.gpu.view import View
from nonlin.backends.layout import Layout, Shape
from nonlin.codegen.element import BFLOAT16_BITS
from nonlin.engine import cuda_calls
from nonlin.engine.arrays import numpy_dtype
from nonlin.engine.cached_call import Step
from nonlin.engine.device_stats import summarise
from nonlin.engine.summary import Stats
from nonlin.interop.torch import private

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # of 2⁶⁴; its multiples spread evenly over all seeds
_BLOCK = 4  # a CUDA generator's offset is a multiple of Philox's four words


class TorchDevice(CudaDevice):
    """PyTorch's current device and stream, with memory from its caching allocator."""

    array_types = frozenset([Tensor, torch.nn.Parameter])
    address_of = staticmethod(Tensor.data_ptr)

    def __init__(self) -> None:
        super().__init__()
        self._place = self.place(self.ordinal)

    @staticmethod
    def place(ordinal: int) -> torch.device:
        return torch.device("cuda", ordinal)

    @staticmethod
    def current() -> tuple[int, int]:
        ordinal = torch.cuda.current_device()
        return ordinal, private.cuda_stream(ordinal)

    @staticmethod
    def is_capturing() -> bool:
        return bool(torch.cuda.is_current_stream_capturing())

    @staticmethod
    def kind_of(x: Tensor) -> Hashable:
        return x.shape, x.stride(), x.dtype, x.get_device(), x.is_neg()

    @staticmethod
    def layout_of(x: Tensor) -> Layout:
        dtype = numpy_dtype("a tensor", x.dtype)
        return Layout(tuple(x.shape), tuple([step * dtype.itemsize for step in x.stride()]), dtype)

    def view_of(self, x: Any) -> View | None:
        """A number on the CPU may join any call. Integers there list segments, and stay there."""
        if not isinstance(x, Tensor):
            return None
        if x.device != self._place:
            if x.is_cpu and x.ndim and not x.is_floating_point():
                return None
            if x.ndim or not x.is_cpu:
                raise ValueError(f"the tensors of one call are on both {self.name} and {x.device}")
            x = torch.full((), x.item(), dtype=x.dtype, device=self._place)
        return self.view(x.resolve_neg())

    def allocator(self, layout: Layout, temporary: bool = False) -> Callable[[], Tensor]:
        """PyTorch itself keeps the memory that a captured graph uses."""
        shape, strides, dtype = layout
        own = torch.bfloat16 if dtype == BFLOAT16_BITS else getattr(torch, dtype.name)
        steps = tuple(stride // dtype.itemsize for stride in strides)
        return partial(torch.empty_strided, shape, steps, dtype=own, device=self._place)

    @staticmethod
    def arange(numbers: range, shape: Shape, ordinal: int | None = None) -> Tensor:
        place = TorchDevice.place(torch.cuda.current_device() if ordinal is None else ordinal)
        return torch.arange(numbers.start, numbers.stop, dtype=torch.int32, device=place).view(
            shape
        )

    def _from_host(self, array: np.ndarray[Any, Any]) -> Tensor:
        return torch.tensor(array.astype(array.dtype.name), device=self._place)

    def _to_host(self, x: Tensor) -> np.ndarray[Any, Any]:
        return np.asarray(x.numpy(force=True))


def run(
    operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = (), seed: Any = None
) -> tuple[Tensor, ...]:
    """Return an operation's results, without autograd. `seed` replaces the operation's own."""
    for x in (*arguments, *outs):
        if isinstance(x, Tensor) and x.is_cuda:
            break
    if (ordinal := x.get_device()) != torch.cuda.current_device():
        with torch.cuda.device(ordinal):
            return run(operation, arguments, outs, seed)
    if not outs:
        return cuda_calls.run(TorchDevice, operation, arguments, outs, seed)
    given = [out for out in outs if out is not None]
    for out in given:
        if out.get_device() != ordinal or out.is_neg():
            raise ValueError(f"out must be a plain tensor on cuda:{ordinal}")
        if out.is_inference() and not torch.is_inference_mode_enabled():
            out.copy_(out)  # raises PyTorch's own error
    results = cuda_calls.run(TorchDevice, operation, arguments, outs, seed)
    private.increment_versions(given)
    return results


def constant(array: np.ndarray[Any, Any], like: Tensor) -> Step | Tensor:
    """Move a cached call's own array. A range is made anew in each call, for a graph to own."""
    if (numbers := as_range(array)) is None:
        return torch.tensor(array, device=like.device)
    return Step(TorchDevice.arange, (numbers, array.shape, like.get_device()))


def stats(x: Tensor) -> Stats:
    with torch.cuda.device(x.get_device()):
        device = TorchDevice()
        return summarise(device, device.view(x.resolve_neg()))


def new_seed(ordinal: int) -> int | Tensor:
    """Draw a seed from a card's generator, which `torch.cuda.manual_seed` sets.

    The seed is made from the generator's state on the host, so it costs no launch and no wait. In
    a traced or captured graph it is drawn on the card instead, so that each replay draws another.
    """
    if private.is_watched() or TorchDevice.is_capturing():
        return torch.randint(2**63 - 1, (), device=TorchDevice.place(ordinal))
    generator = torch.cuda.default_generators[ordinal]
    generator.set_offset(offset := generator.get_offset() + _BLOCK)
    return int(generator.initial_seed() + offset // _BLOCK * _GOLDEN_RATIO) % 2**64
