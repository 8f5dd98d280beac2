"""Tells plain tensors, whose memory we may touch, from those that something is tracing."""

from collections.abc import Iterable

from torch import Tensor
from torch.nn import Parameter

from nonlin.interop.torch.private import is_dense
from nonlin.interop.torch.private import is_watched as is_watched


def are_plain(values: Iterable[object]) -> bool:
    """Return whether these are floats and dense CPU tensors, which no tracer is watching."""
    for x in values:
        kind = type(x)
        if kind is Tensor or kind is Parameter:
            if not is_dense(x):
                return False
        elif kind is not float:
            return False
    return not is_watched()
