"""Runs programs as PyTorch's standard operators, for export and for devices with no kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch import Tensor

from nonlin.backends.cuda.device import as_range
from nonlin.expr.reductions import REDUCTIONS
from nonlin.interop import array_api
from nonlin.interop.library import Library
from nonlin.interop.torch.host import view


class Torch(Library):
    special: Mapping[str, Callable[..., Any]] = {
        "erf": torch.erf,
        "erfc": torch.erfc,
        "sigmoid": torch.sigmoid,
    }

    def __init__(self, values: Sequence[Any]) -> None:
        """Work on the device of the tensors among `values`, which may include CPU scalars."""
        devices = [x.device for x in values if isinstance(x, Tensor)]
        device = next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
        super().__init__(array_api_compat.torch, device)
        if torch.is_grad_enabled() or torch.compiler.is_exporting() or torch.jit.is_tracing():
            self.special = {**self.special, "detach": torch.detach}  # PyTorch may differentiate

    def owns(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def array(self, values: np.ndarray[Any, Any]) -> Tensor:
        if self.device.type != "cpu" and (numbers := as_range(values)) is not None:
            made = torch.arange(numbers.start, numbers.stop, dtype=torch.int32, device=self.device)
            return made.view(values.shape)
        if values.dtype.name == "bfloat16":
            values = values.astype(np.float32)
            return torch.tensor(values, dtype=torch.bfloat16, device=self.device)
        return torch.tensor(values.astype(values.dtype.newbyteorder("=")), device=self.device)

    def adopt(self, name: str, value: Any) -> Any:
        if isinstance(value, Tensor) and (value.layout is not torch.strided or value.is_nested):
            raise TypeError(
                f"{name} must be a dense tensor: call .to_dense(), or pass its .values()"
            )
        if isinstance(value, torch.fx.Proxy):
            raise TypeError("torch.fx cannot trace this call: use nonlin.torch.Activation")
        return super().adopt(name, value)

    def to_host(self, x: Tensor) -> np.ndarray[Any, Any]:
        return view(x.detach().cpu().resolve_neg())

    def over_segments(self, op: str, values: Tensor, ids: Tensor, count: int | None) -> Any:
        if count is None:
            return super().over_segments(op, values, ids, count)
        index = ids.long().reshape(-1, *[1] * (values.ndim - 1)).expand_as(values)
        reduction = REDUCTIONS[op]
        how = {"max": "amax", "min": "amin"}.get(reduction.name, reduction.name)
        table = values.new_full((count, *values.shape[1:]), reduction.identity)
        return table.scatter_reduce(0, index, values, how).gather(0, index)

    def store(self, out: Tensor, result: Tensor) -> None:
        out.copy_(result)


def evaluate(operation: Any, arguments: Sequence[Any]) -> list[Tensor]:
    """Run any operation as standard operators.

    Beside a DTensor, the plain tensors that this makes, such as indices, count as replicated.
    """
    context: Any = nullcontext()
    if any(hasattr(x, "device_mesh") for x in arguments):
        from torch.distributed.tensor.experimental import implicit_replication

        context = implicit_replication()
    with context:
        return array_api.evaluate(Torch(arguments), operation, arguments)
