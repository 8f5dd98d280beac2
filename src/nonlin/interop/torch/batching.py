"""Runs an operation over a batch, as the rule for `torch.func.vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nonlin.engine.rows import operation_for
from nonlin.engine.shapes import describe

Run = Callable[[Any, Sequence[Any]], Sequence[Tensor]]


def mapped(
    run: Run, operation: Any, arguments: Sequence[Any], axes: Sequence[int | None], size: int
) -> list[Tensor]:
    """Return the results, batch first. `axes` are the batch axes of the seed and the arguments."""
    targets = operation.program.gradient_of.values()
    arguments = [
        torch.tensor(x, dtype=torch.float64) if type(x) is float and i in targets else x
        for i, x in enumerate(arguments)
    ]
    batches = [_batch_first(x, axis, size) for x, axis in zip(arguments, axes[1:], strict=True)]
    if not (operation.random or operation.by):
        shifted = operation.axes and tuple(i + 1 for i in operation.axes)
        return _at_once(run, operation, operation_for(operation.program, shifted), batches, size)
    samples = []
    for i in range(size):
        sample = operation
        if axes[0] is not None:
            sample = operation.drawing(operation.random._replace(seed=operation.random.seed[i]))
        samples.append(run(sample, [x if type(x) is float else x[i] for x in batches]))
    return [torch.stack(parts) for parts in zip(*samples, strict=True)]


def _batch_first(x: Any, axis: int | None, size: int) -> Any:
    """Give even an unbatched tensor a batch axis, so that each sample has its own gradient."""
    if type(x) is float:
        return x
    return x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)


def _at_once(
    run: Run, operation: Any, batched: Any, batches: Sequence[Any], size: int
) -> list[Tensor]:
    sample = [x if type(x) is float else x.new_empty(x.shape[1:], device="meta") for x in batches]
    whole, results = describe(operation, sample)
    aligned = []
    for i, x in enumerate(batches):
        ndim = 1 + len(whole.shape) - (len(operation.axes) if i in operation.squeezed else 0)
        aligned.append(x if type(x) is float else x[:, *[None] * (ndim - x.ndim)])
    pairs = zip(run(batched, aligned), results, strict=True)
    return [y.reshape(size, *result.shape) for y, result in pairs]
