"""Gives one module another `forward`, and takes it away again.

The module keeps its class, because quantisation, TorchScript and attribution libraries all choose
what to do by `type(module)`. The new `forward` is an attribute of the instance.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache, update_wrapper
from itertools import pairwise
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from nonlin.functions.fused import fused
from nonlin.interop.torch.private import has_hooks
from nonlin.pickling import forwarding, recipe
from nonlin.torch.attention import OurDropout, is_attention
from nonlin.torch.known import Known, Meaning, known
from nonlin.torch.modules import Dropout, drop, suits_us

Forward = Callable[..., Any]

_block = lru_cache(maxsize=256)(fused)


def install(module: nn.Module) -> None:
    """Give a module of a class that `forward_for` knows its new `forward`.

    A bound method would go on reading the original's state in a copy, so the two ways in which
    PyTorch copies a module are replaced too.
    """
    kind: Any = type(module)
    if forward := forward_for(kind):
        methods = {"forward": forward, **_COPYING}
        vars(module).update({name: MethodType(f, module) for name, f in methods.items()})


def uninstall(module: nn.Module) -> None:
    _strip(vars(module))


def is_installed(module: Any) -> bool:
    """Return whether the module's `forward` is ours, and not one that was set afterwards."""
    return _is_ours(vars(module).get("forward"))


def blank(kind: Any) -> nn.Module:
    """Make an accelerated module without any state, which a copy or a pickle then fills in."""
    module = kind.__new__(kind)
    install(module)
    return module


def _reduce(module: nn.Module, _: int) -> tuple[Any, ...]:
    return *recipe("accelerated", type(module)), _strip(dict(module.__getstate__()))


def _replicate(module: nn.Module) -> nn.Module:
    replica = type(module)._replicate_for_data_parallel(module)
    if is_installed(replica):
        install(replica)
    return replica


_COPYING: dict[str, Forward] = {
    "__reduce_ex__": _reduce,
    "_replicate_for_data_parallel": _replicate,
}


def _is_ours(method: Any) -> bool:
    return isinstance(method, MethodType) and hasattr(method.__func__, "nonlin_forward")


def _strip(state: dict[str, Any]) -> dict[str, Any]:
    if _is_ours(state.get("forward")):
        del state["forward"]
    for name, function in _COPYING.items():
        if getattr(state.get(name), "__func__", None) is function:
            del state[name]
    return state


@cache
def forward_for(kind: Any) -> Forward | None:
    """Return our `forward` for exactly this class, or None. A subclass may mean anything."""
    if entry := known(kind):
        return _in_place_of(kind.forward, _activation(entry, kind.forward))
    if kind is nn.Dropout:
        return _in_place_of(kind.forward, _dropout)
    if kind is nn.Sequential:
        return _in_place_of(kind.forward, _sequential)
    if is_attention(kind):
        return _in_place_of(kind.forward, _attention(kind.forward))
    return None


def _in_place_of(own: Any, ours: Forward, class_of: Any = type) -> Forward:
    """Wrap `ours` so that tools which read a method's source or signature find those of `own`.

    TorchScript looks up the names in that source among the function's globals, so the wrapper gets
    the globals of `own`, and itself reads only its closure.
    """

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        current = class_of(self).forward  # a tool may have given the module another class since
        return (ours if current is own else current)(self, *args, **kwargs)

    wrapper = FunctionType(forward.__code__, own.__globals__, closure=forward.__closure__)
    vars(update_wrapper(wrapper, own))["nonlin_forward"] = True
    return wrapper


def _activation(entry: Known, own: Forward) -> Forward:
    from_size = entry.from_size

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if len(args) == 1 and not kwargs else None
        if type(x) is not Tensor or is_compiling() or x.numel() < from_size:
            return own(self, *args, **kwargs)
        meaning = _meaning(entry, self, x)
        y = entry.run(self, x, *meaning) if meaning else None
        return own(self, x) if y is None else y

    return forward


def _meaning(entry: Known, module: nn.Module, x: Any) -> Meaning:
    """Return None where PyTorch's operator is better: a compiler fuses it, an export needs it."""
    if is_compiling() or torch.jit.is_tracing() or not suits_us(x) or not entry.takes(module):
        return None
    return entry.meaning(module, x)


def _dropout(self: nn.Dropout, input: Any) -> Any:
    return drop(input, self.p, self.training, self.inplace)


def _attention(own: Forward) -> Forward:
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        worthwhile = self.training and not is_compiling() and not torch.jit.is_tracing()
        if not (worthwhile and all(x.is_cpu for x in self.parameters())):
            return own(self, *args, **kwargs)
        with OurDropout():
            return own(self, *args, **kwargs)

    return forward


def _sequential(self: nn.Sequential, input: Any) -> Any:
    """Run an activation and the dropout after it in one pass, where nothing could tell."""
    if not self.training or is_compiling():
        return nn.Sequential.forward(self, input)
    modules: list[Any] = [*self, None]
    done = False
    for module, after in pairwise(modules):
        if done:
            done = False
        elif (meaning := _fused_meaning(module, after, input)) is not None:
            input, done = _block(meaning[0], after.p)(input, **meaning[1]), True
        else:
            input = module(input)
    return input


def _fused_meaning(module: Any, dropout: Any, x: Any) -> Meaning:
    entry = fusable(module, dropout)
    if not entry or not dropout.training or not dropout.p or has_hooks(module, dropout):
        return None
    return _meaning(entry, module, x)


def fusable(module: Any, dropout: Any) -> Known | None:
    """Return the activation's entry if it can share a pass with the module that follows it.

    The fused pass keeps its input for backward, so PyTorch's activation must do so too. An in-place
    activation must leave its own result in its input.
    """
    kind = type(dropout)
    if not (is_installed(dropout) if kind is nn.Dropout else kind is Dropout):
        return None
    if kind is Dropout and "forward" in vars(dropout):
        return None
    entry = known(type(module)) if is_installed(module) else None
    suits = entry and entry.elementwise and entry.keeps(module) == "input"
    return entry if suits and not vars(module).get("inplace") else None


__getattr__ = forwarding(__name__)
