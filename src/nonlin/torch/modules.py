"""Any nonlin function as a module, with parameters to learn; and dropout."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, fx, nn

from nonlin.functions import registry
from nonlin.functions.dropout import dropout


class Activation(nn.Module):
    """An activation, or the name of one, with fixed `parameters` and `learnable` ones.

    `learnable` maps names to first values, or lists names that start at their defaults. A value
    broadcasts against the input, unless there is a `channel_axis`: its last axis then runs along
    that one. A vector of coefficients has those along its first axis.

        Activation(snake, learnable={"alpha": torch.ones(64)}, channel_axis=1)
    """

    def __init__(
        self,
        act: Any,
        learnable: Mapping[str, Any] | Iterable[str] = (),
        channel_axis: int | None = None,
        inplace: bool = False,
        **parameters: Any,
    ) -> None:
        super().__init__()
        buffers = {name: x for name, x in parameters.items() if isinstance(x, Tensor)}
        self.function = _function(act, {k: v for k, v in parameters.items() if k not in buffers})
        self.channel_axis, self.inplace = channel_axis, inplace
        first = _first_values(self.function, learnable)
        if twice := first.keys() & buffers.keys():
            raise TypeError(f"{twice.pop()} is given both as learnable and as fixed")
        self.function.with_defaults(**first, **buffers)  # checks names, lengths and values
        for name, value in first.items():
            self.register_parameter(name, nn.Parameter(value))
        for name, value in buffers.items():
            self.register_buffer(name, value)
        defaults = self.function.defaults if first or buffers else {}
        self._is_vector = {name: _is_vector(defaults[name]) for name in (*first, *buffers)}

    def forward(self, x: Tensor, *more: Any) -> Any:
        if isinstance(x, fx.Proxy):
            return _as_leaf(self, x, *more)
        parameters = {name: self._placed(name, x) for name in self._is_vector}
        return self.function(x, *more, out=x if self.inplace else None, **parameters)

    def _placed(self, name: str, x: Tensor) -> Any:
        value, vector, axis = getattr(self, name), self._is_vector[name], self.channel_axis
        if axis is not None and value.ndim > vector:
            if not -x.ndim <= axis < x.ndim or value.shape[-1] not in (1, x.shape[axis]):
                raise ValueError(
                    f"{name} has {value.shape[-1]} channels, which is not the length of "
                    f"channel_axis {axis} in an input of shape {tuple(x.shape)}"
                )
            if trailing := x.ndim - 1 - axis % x.ndim:
                value = value.reshape(*value.shape, *[1] * trailing)
        return value.unbind() if vector else value  # one node for autograd, not one a coefficient

    def extra_repr(self) -> str:
        shown = [f"{name}{list(getattr(self, name).shape)}" for name in self._is_vector]
        shown += [f"channel_axis={self.channel_axis}"] * (self.channel_axis is not None)
        return ", ".join([self.function.name, *shown, *["inplace=True"] * self.inplace])


class Dropout(nn.Dropout):
    """`nn.Dropout` that stores no mask: backward draws it again. Follows `torch.manual_seed`."""

    def forward(self, input: Tensor) -> Any:
        if isinstance(input, fx.Proxy):
            return _as_leaf(self, input)
        if not self.training or self.p == 0:
            return input
        if torch.compiler.is_exporting() or torch.jit.is_tracing() or not suits_us(input):
            return super().forward(input)
        return dropout(input, self.p, out=input if self.inplace else None)


def _as_leaf(module: nn.Module, x: Any, *more: Any) -> Any:
    """torch.fx then calls the module whole, as it does PyTorch's own, and freezes no mode."""
    if not (path := x.tracer.path_of_module(module)):
        raise TypeError(f"to trace {type(module).__name__} alone, put it in an nn.Sequential")
    return x.tracer.create_proxy("call_module", path, (x, *more), {})


def suits_us(x: Any) -> bool:
    """Whether our kernels can stand in for one of PyTorch's on `x`."""
    plain = type(x) is Tensor or type(x) is nn.Parameter
    dense = plain and x.is_cpu and x.layout is torch.strided and not x.is_nested
    return dense and x.dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def _function(act: Any, parameters: Mapping[str, Any]) -> Any:
    if isinstance(act, str):
        return registry.get(act, **parameters)
    if getattr(act, "kind", None) not in registry.KINDS:
        raise TypeError(f"act must be an activation or a name, not {act!r}: use @nl.activation")
    return act.with_defaults(**parameters)


def _is_vector(default: Any) -> bool:
    return isinstance(default, tuple | list)


def _first_values(function: Any, learnable: Any) -> dict[str, Tensor]:
    names = [learnable] if isinstance(learnable, str) else list(learnable)
    known = function.defaults if hasattr(function, "formula") else {}
    if unknown := [name for name in names if name not in known]:
        choices = ", ".join(known) or "none"
        raise TypeError(f"{function.name} cannot learn {unknown[0]!r}; it can learn {choices}")
    given = learnable if isinstance(learnable, Mapping) else known
    values = {name: torch.as_tensor(given[name]).detach().clone() for name in names}
    default = torch.get_default_dtype()
    return {name: x if x.is_floating_point() else x.to(default) for name, x in values.items()}
