"""Chooses what computes a call's results, by its device and its tracer. Autograd is not here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nonlin.backends.cuda.device import enabled
from nonlin.interop.torch import cuda as torch_cuda
from nonlin.interop.torch import operator, private, standard
from nonlin.interop.torch.host import launch
from nonlin.interop.torch.plain import are_plain, is_watched

_PLAIN_TYPES = {Tensor, torch.nn.Parameter}


def compute(operation: Any, arguments: Sequence[Any]) -> Sequence[Tensor]:
    if are_plain(arguments) and has_plain_seed(operation):
        return launch(operation, arguments)
    tensors = [x for x in arguments if type(x) is not float]
    if all(x.is_cpu and _takes_our_operator(x) for x in tensors):
        return operator.call(operation, arguments)
    if cuda := cuda_kernels(tensors):
        return cuda(operation, arguments, ())
    return standard.evaluate(operation, arguments)


def cuda_kernels(values: Sequence[Any]) -> Callable[..., Sequence[Any]] | None:
    """Return `cuda.run`, if the user has asked for nonlin's kernels and nothing is tracing.

    ROCm's tensors also call themselves CUDA tensors, but NVRTC cannot compile for them.
    """
    tensors = [x for x in values if type(x) is not float]
    if not any(x.is_cuda for x in tensors) or not {*map(type, tensors)} <= _PLAIN_TYPES:
        return None
    return torch_cuda.run if enabled() and not (torch.version.hip or is_watched()) else None


def lacks_kernels(values: Sequence[Any]) -> bool:
    """Return whether these tensors lie on a device where nonlin runs no kernels of its own."""
    return not all(type(x) is float or x.is_cpu for x in values) and not cuda_kernels(values)


def has_plain_seed(operation: Any) -> bool:
    random = operation.random
    return random is None or type(random.seed) is int


def _takes_our_operator(x: Tensor) -> bool:
    """A subclass with a dispatcher of its own, such as DTensor, knows only standard operators."""
    own_dispatcher = type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return isinstance(x, private.TRACING_TYPES) or not own_dispatcher
