"""`nonlin::run`, the operator that stands for our kernels in a compiled or traced graph."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from nonlin.engine.shapes import describe
from nonlin.interop.torch.host import launch
from nonlin.interop.torch.standard import Torch

# A graph can hold only numbers, so it names an operation by its position in this list. Each entry
# also says which of the operation's arguments are floats.
_OPERATIONS: list[tuple[Any, tuple[bool, ...]]] = []
_HANDLES: dict[Hashable, int] = {}


def call(operation: Any, arguments: Sequence[Any]) -> list[Tensor]:
    random, floats = operation.random, tuple(type(x) is float for x in arguments)
    key = ((operation.program, random[1:]) if random else operation, floats)
    if key not in _HANDLES:
        _OPERATIONS.append((operation, floats))
        _HANDLES[key] = len(_OPERATIONS) - 1
    seed = random and random.seed
    if isinstance(seed, int):
        seed = torch.full((), seed - (seed >> 63 << 64), dtype=torch.int64, device="cpu")
    tensors = [x for x in arguments if type(x) is not float]
    numbers = [x for x in arguments if type(x) is float]
    # Inductor's disk cache outlives these positions, so the call also spells out its results.
    results = " ".join(
        f"{dtype}{list(shape)}" for shape, dtype in describe(operation, arguments)[1]
    )
    return list(_run(_HANDLES[key], results, tensors, numbers, seed))


def _restored(handle: int, tensors: list[Tensor], numbers: list[float]) -> tuple[Any, list[Any]]:
    operation, floats = _OPERATIONS[handle]
    sources = iter(tensors), map(float, numbers)
    return operation, [next(sources[is_float]) for is_float in floats]


def _blank(operation: Any, arguments: Sequence[Any], device: str) -> list[Tensor]:
    """Return empty results. Each has the strides of an argument of its shape, if there is one."""
    tensors, blanks = [x for x in arguments if type(x) is not float], []
    for shape, dtype in describe(operation, arguments)[1]:
        options = {"dtype": Torch(tensors).dtype(dtype), "device": device}
        like = next((x for x in tensors if tuple(x.shape) == shape), None)
        blank = torch.empty(shape, **options) if like is None else torch.empty_like(like, **options)
        blanks.append(blank)
    return blanks


@torch.library.custom_op("nonlin::run", mutates_args=(), device_types="cpu")
def _run(
    handle: int, results: str, tensors: list[Tensor], numbers: list[float], seed: Tensor | None
) -> list[Tensor]:
    operation, arguments = _restored(handle, tensors, numbers)
    if seed is not None:
        operation = operation.drawing(operation.random._replace(seed=int(seed) % 2**64))
    pairs = zip(launch(operation, arguments), _blank(operation, arguments, "meta"), strict=True)
    return [
        y if y.stride() == told.stride() else y.new_empty_strided(y.shape, told.stride()).copy_(y)
        for y, told in pairs
    ]


@_run.register_fake
def _(
    handle: int, results: str, tensors: list[Tensor], numbers: list[float], seed: Tensor | None
) -> list[Tensor]:
    return _blank(*_restored(handle, tensors, numbers), "cpu")
