"""Tells plain tensors, whose memory we may touch, from those that something is tracing."""

from collections.abc import Iterable

from torch import Tensor
from torch._C import (
    DispatchKey,
    DispatchKeySet,
    _are_functorch_transforms_active,
    _dispatch_keys,
    _get_tracing_state,
    _len_torch_dispatch_stack,
)
from torch.nn import Parameter

_INFERENCE = DispatchKeySet(DispatchKey.CPU).add(DispatchKey.AutocastCPU)
_NORMAL = _INFERENCE.add(DispatchKey.ADInplaceOrView).add(DispatchKey.AutogradCPU)
# Any other key means another device or layout, a wrapper, or a negation that is still pending.
_PLAIN_KEYS = (_NORMAL.raw_repr(), _INFERENCE.raw_repr())


def are_plain(values: Iterable[object]) -> bool:
    """Whether these are floats and dense CPU tensors, and no transform or tracer is watching."""
    for x in values:
        kind = type(x)
        if kind is Tensor or kind is Parameter:
            if _dispatch_keys(x).raw_repr() not in _PLAIN_KEYS:
                return False
        elif kind is not float:
            return False
    return not is_watched()


def is_watched() -> bool:
    return bool(
        _len_torch_dispatch_stack() or _are_functorch_transforms_active() or _get_tracing_state()
    )
