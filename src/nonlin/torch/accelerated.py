"""Subclasses that `accelerate` gives to modules. Each module stays the object that it was."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache, wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.modules.module import _has_any_global_hook

from nonlin.functions.activation import Activation
from nonlin.functions.fused import fused
from nonlin.torch.attention import OurDropout, is_attention
from nonlin.torch.known import Known, Meaning, known
from nonlin.torch.modules import Dropout, suits_us

_block = lru_cache(maxsize=256)(fused)


@cache
def accelerated(original: Any) -> type | None:
    """The subclass that stands in for `original`, if we know exactly that class."""
    if _Accelerated in original.__mro__:
        return None
    entry, name = known(original), f"Accelerated{original.__name__}"
    if entry:
        bases: tuple[type, ...] = (AcceleratedActivation, original)
    elif original is nn.Dropout:
        bases = (_Accelerated, Dropout)
    elif original is nn.Sequential:
        bases = (FusingSequential,)
    elif is_attention(original):  # Transformers finds these by name, and reads their signatures
        bases, name = (_Accelerated, original), original.__name__
    else:
        return None
    # torch.fx tells leaves by their module, and would otherwise freeze a dropout's mode.
    members = {"__module__": original.__module__, "_original": original, "_known": entry}
    if entry:
        members |= {"_from_size": entry.from_size, "_own_forward": original.forward}
    if is_attention(original):
        members["forward"] = _with_our_dropout(original.forward)
    return type(name, bases, members)


def _with_our_dropout(forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def wrapper(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        worthwhile = self.training and not is_compiling() and not torch.jit.is_tracing()
        if not (worthwhile and all(x.is_cpu for x in self.parameters())):
            return forward(self, *args, **kwargs)
        with OurDropout():
            return forward(self, *args, **kwargs)

    return wrapper


def _blank(original: type) -> Any:
    return object.__new__(accelerated(original) or original)


class _Accelerated(nn.Module):
    _original: type

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        return _blank, (self._original,), self.__getstate__()


class AcceleratedActivation(_Accelerated):
    _known: Known
    _from_size: int

    def forward(self, input: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return self._own_forward(input, *args, **kwargs)
        if type(input) is not Tensor or is_compiling() or input.numel() < self._from_size:
            return self._own_forward(input)
        meaning, inplace = self.meaning(input), vars(self).get("inplace")
        if not meaning or (inplace and input.requires_grad and _keeps_only_output(meaning[0])):
            return self._own_forward(input)
        function, parameters = meaning
        return function(input, out=input if inplace else None, **parameters)

    def meaning(self, x: Any) -> Meaning:
        """None where PyTorch's own operator is better: a compiler fuses it, an export needs it."""
        if is_compiling() or torch.jit.is_tracing() or not suits_us(x):
            return None
        return self._known.meaning(self, x)


def _keeps_only_output(function: Activation) -> bool:
    """PyTorch's in-place form of such a function needs no copy of x, and ours would."""
    return function.formula.slope_from_output is not None


class FusingSequential(_Accelerated, nn.Sequential):
    """Runs an activation and the dropout after it in one pass, when nothing could tell."""

    def forward(self, input: Any) -> Any:
        if not self.training:
            for module in self._modules.values():
                input = module(input)
            return input
        modules: list[Any] = [*self._modules.values(), None]
        i = 0
        while (module := modules[i]) is not None:
            after = modules[i + 1]
            meaning = (
                can_fuse(module, after) and _is_unobserved(module, after) and module.meaning(input)
            )
            if meaning and isinstance(meaning[0], Activation):
                input, i = _block(meaning[0], after.p)(input, **meaning[1]), i + 2
            else:
                input, i = module(input), i + 1
        return input


def can_fuse(first: Any, second: Any) -> bool:
    """An in-place activation must leave its own result in its input."""
    is_pair = isinstance(first, AcceleratedActivation) and type(second) in _DROPOUTS
    return is_pair and not vars(first).get("inplace")


def _is_unobserved(first: nn.Module, dropout: nn.Dropout) -> bool:
    if not dropout.training or not dropout.p or _has_any_global_hook():
        return False
    return not any(
        m._forward_hooks
        or m._forward_pre_hooks
        or m._backward_hooks
        or m._backward_pre_hooks
        or "forward" in vars(m)
        for m in (first, dropout)
    )


_DROPOUTS = (Dropout, accelerated(nn.Dropout))
