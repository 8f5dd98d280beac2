"""Our CUDA kernels on tensors: in their memory, on their device's current stream. No autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nonlin.backends.cuda.device import CudaDevice, enabled
from nonlin.backends.gpu.view import View
from nonlin.backends.layout import Layout
from nonlin.codegen.element import BFLOAT16_BITS
from nonlin.engine import on_device
from nonlin.engine.arrays import numpy_dtype
from nonlin.engine.device_stats import summarise
from nonlin.engine.summary import Stats

__all__ = ["enabled", "run", "stats"]


class TorchDevice(CudaDevice):
    def __init__(self, place: torch.device) -> None:
        super().__init__(place.index, torch.cuda.current_stream(place).cuda_stream)
        self._place = place

    def view_of(self, x: Any) -> View | None:
        if not isinstance(x, Tensor):
            return None
        lists_segments = (
            x.device != self._place and x.is_cpu and x.ndim and not x.is_floating_point()
        )
        return None if lists_segments else self._view(x)

    def _view(self, x: Tensor) -> View:
        if x.device != self._place:
            if x.ndim or not x.is_cpu:
                raise ValueError(
                    f"the tensors of one call are on both {self._place} and {x.device}"
                )
            x = torch.full((), x.item(), dtype=x.dtype, device=self._place)
        x, dtype = x.resolve_neg(), numpy_dtype("a tensor", x.dtype)
        strides = tuple([step * dtype.itemsize for step in x.stride()])
        return self.view(x, x.data_ptr(), Layout(tuple(x.shape), strides, dtype))

    def allocate(self, layout: Layout) -> View:
        shape, strides, dtype = layout
        own = torch.bfloat16 if dtype == BFLOAT16_BITS else getattr(torch, dtype.name)
        steps = [stride // dtype.itemsize for stride in strides]
        x = torch.empty_strided(shape, steps, dtype=own, device=self._place)
        return self.view(x, x.data_ptr(), layout)

    def upload(self, array: np.ndarray[Any, Any]) -> View:
        self.refuse_capture(torch.cuda.is_current_stream_capturing())
        return self._view(torch.tensor(array.astype(array.dtype.name), device=self._place))

    def download(self, view: View) -> np.ndarray[Any, Any]:
        self.refuse_capture(torch.cuda.is_current_stream_capturing())
        return np.asarray(view.memory.owner.numpy(force=True))


def stats(x: Tensor) -> Stats:
    with torch.cuda.device(x.device):
        device = TorchDevice(x.device)
        return summarise(device, device._view(x))


def run(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> list[Any]:
    tensors = [x for x in (*arguments, *outs) if isinstance(x, Tensor)]
    place = max(tensors, key=lambda x: x.is_cuda).device
    given = [out for out in outs if out is not None]
    if any(out.device != place or out.is_neg() for out in given):
        raise ValueError(f"out must be a plain tensor on {place}")
    with torch.cuda.device(place):
        results = on_device.run(TorchDevice(place), operation, arguments, outs)
    torch.autograd.graph.increment_version(given)
    return results
