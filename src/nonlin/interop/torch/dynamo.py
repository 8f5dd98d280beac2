"""Puts a public call into Dynamo's graph as one node.

The next stage of the compiler runs that node on fake tensors, so it meets our autograd rules and
our operator, and none of the Python on the way.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_CALLS: list[Callable[..., Any]] = []


def call_in_graph(
    function: Callable[..., Any], is_method: bool, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if function.__name__ == "stats" or (is_method and not _exists(args[0], len(args[0].__dict__))):
        return _call_outside(function, args, kwargs)
    if not is_method:
        return _call(_handle(function), *args, **kwargs)
    id(args[0])  # makes Dynamo guard on which object this is
    return _call(_handle(function, args[0]), *args[1:], **kwargs)


@torch.compiler.assume_constant_result
def _exists(owner: object, attributes: int) -> bool:
    """An object that traced code made is an empty shell, until the graph has run."""
    return len(vars(owner)) >= attributes


@torch.compiler.assume_constant_result
def _handle(function: Callable[..., Any], *owner: object) -> int:
    _CALLS.append(partial(function, *owner))
    return len(_CALLS) - 1


@torch.compiler.disable(reason="call nl.stats, and make nonlin's functions, outside the graph")
def _call_outside(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    return function(*args, **kwargs)


@torch.compiler.allow_in_graph
def _call(handle: int, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = tree_map_only(torch.SymFloat, float, (args, kwargs))
    args, kwargs = tree_map_only(torch.SymInt, int, (args, kwargs))
    return _CALLS[handle](*args, **kwargs)
