"""Modules: any nonlin function with parameters to learn, and a dropout that stores no mask."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.compiler import is_exporting

from nonlin.functions import registry
from nonlin.functions.dropout import dropout


class Activation(nn.Module):
    """An activation, or the name of one, with fixed `parameters` and `learnable` ones.

    `learnable` maps names to first values, or lists names that start at their defaults. A value
    broadcasts against the input. With a `channel_axis`, the value's last axis runs along that axis
    of the input instead. A vector of coefficients has the coefficients along its first axis.
    Every parameter is an attribute of the module, and setting one takes effect.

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
        given = buffers | (dict(learnable) if isinstance(learnable, Mapping) else {})
        self._first = {x: _values(given.get(x, defaults[x]), defaults[x]) for x in self._is_vector}

    def reset_parameters(self) -> None:
        """Give each tensor its first value again, as a model made on the meta device needs."""
        with torch.no_grad():
            for name, values in self._first.items():
                x = getattr(self, name)
                first = torch.tensor(values, dtype=x.dtype, device=x.device)
                if self._is_vector[name] and first.ndim < x.ndim:
                    first = first.reshape(-1, *[1] * (x.ndim - 1))
                x.copy_(_placed_like(x, first.expand(x.shape)))

    def __getattr__(self, name: str) -> Any:
        return self.function.defaults[name] if self._is_fixed(name) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._is_fixed(name):
            super().__setattr__(name, value)
        elif not isinstance(value, Tensor):
            self.function = self.function.with_defaults(**{name: value})
        else:
            self.function.with_defaults(**{name: value})  # checks the length and the values
            default, learns = self.function.defaults[name], isinstance(value, nn.Parameter)
            self._is_vector = {**self._is_vector, name: _is_vector(default)}
            self._first = {**self._first, name: _values(value, default)}
            (self.register_parameter if learns else self.register_buffer)(name, value)

    def _is_fixed(self, name: str) -> bool:
        """Return whether `name` is a parameter of the function that no tensor here stands for."""
        state = vars(self)
        if "_first" not in state or name in state or name in state["_is_vector"]:
            return False
        return name in state["function"].defaults

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_first" not in state:  # release 0.1 did not store the first values
            self._first = {name: getattr(self, name).tolist() for name in self._is_vector}

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        """Release 0.1 stored a single learnable number with no dimension, and it now has one."""
        for name in self._is_vector:
            stored = state.get(prefix + name)
            if isinstance(stored, Tensor) and not stored.ndim and getattr(self, name).shape == (1,):
                state[prefix + name] = stored.reshape(1)
        super()._load_from_state_dict(state, prefix, *args)

    def forward(self, x: Tensor, *more: Any) -> Any:
        if isinstance(x, fx.Proxy):
            return _as_leaf(self, x, *more)
        shape = x.shape if self._is_vector else ()
        return self.function(x, *more, out=x if self.inplace else None, **self.arguments(shape))

    def arguments(self, shape: Sequence[int]) -> dict[str, Any]:
        """Return the module's tensors as the function takes them, for an input of `shape`."""
        return {name: self._placed(name, shape) for name in self._is_vector}

    def _placed(self, name: str, shape: Sequence[int]) -> Any:
        value, vector, axis = getattr(self, name), self._is_vector[name], self.channel_axis
        if value.shape == (1,) and not vector:
            return value if shape else value[0]
        if axis is not None and value.ndim > vector:
            if not -len(shape) <= axis < len(shape) or value.shape[-1] not in (1, shape[axis]):
                raise ValueError(
                    f"{name} has {value.shape[-1]} channels, which is not the length of "
                    f"channel_axis {axis} in an input of shape {tuple(shape)}"
                )
            if trailing := len(shape) - 1 - axis % len(shape):
                value = value.reshape(*value.shape, *[1] * trailing)
        return value.unbind() if vector else value  # one node for autograd, not one a coefficient

    def extra_repr(self) -> str:
        shown = [f"{name}{list(getattr(self, name).shape)}" for name in self._is_vector]
        shown += [f"channel_axis={self.channel_axis}"] * (self.channel_axis is not None)
        return ", ".join([self.function.name, *shown, *["inplace=True"] * self.inplace])


class Dropout(nn.Dropout):
    """An `nn.Dropout` whose backward pass draws the mask again. It follows `torch.manual_seed`."""

    def forward(self, input: Tensor) -> Any:
        if isinstance(input, fx.Proxy):
            return _as_leaf(self, input)
        return drop(input, self.p, self.training, self.inplace)


def drop(x: Any, p: float, training: bool, inplace: bool) -> Any:
    """Do what `F.dropout` does, with our kernel if it can take `x`."""
    if not training and type(x) is Tensor:
        return x
    if training and p and suits_us(x) and not (is_exporting() or torch.jit.is_tracing()):
        return dropout(x, p, out=x if inplace else None)
    return nn.functional.dropout(x, p, training, inplace)


def _as_leaf(module: nn.Module, x: Any, *more: Any) -> Any:
    """Record one call of the whole module, so that torch.fx does not freeze its training mode."""
    if not (path := x.tracer.path_of_module(module)):
        raise TypeError(f"to trace {type(module).__name__} alone, put it in an nn.Sequential")
    return x.tracer.create_proxy("call_module", path, (x, *more), {})


def suits_us(x: Any) -> bool:
    """Return whether our CPU kernels can take the place of PyTorch's on `x`."""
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
    if not isinstance(learnable, Iterable):
        raise TypeError(
            f"learnable must list names, or map them to first values, not {learnable!r}"
        )
    names = [learnable] if isinstance(learnable, str) else list(learnable)
    own = function.formula.signature.defaults if hasattr(function, "formula") else {}
    known = {name: function.defaults.get(name, default) for name, default in own.items()}
    if unknown := [name for name in names if name not in known]:
        choices = ", ".join(known) or "none, since only an argument with a default is a parameter"
        raise TypeError(f"{function.name} cannot learn {unknown[0]!r}; it can learn {choices}")
    given = learnable if isinstance(learnable, Mapping) else known
    return {name: _first_value(given[name]) for name in names}


def _first_value(given: Any) -> Tensor:
    """A number gets one dimension, as in `nn.PReLU`, because FSDP cannot shard a 0-d tensor."""
    x = given.detach().clone() if isinstance(given, Tensor) else torch.tensor(given)
    x = x if x.ndim or isinstance(given, Tensor) else x.reshape(1)
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


def _values(x: Any, default: Any) -> Any:
    """Return a first value as Python numbers. A meta tensor has none, so the default serves."""
    if isinstance(x, Tensor) and x.is_meta:
        return default
    return x.tolist() if hasattr(x, "tolist") else x


def _placed_like(x: Tensor, whole: Tensor) -> Tensor:
    """Shard `whole` as `x` is sharded, if `x` is a DTensor."""
    if not hasattr(x, "device_mesh"):
        return whole
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(whole.contiguous(), x.device_mesh, x.placements, src_data_rank=None)
