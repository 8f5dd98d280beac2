"""Puts a call of a public function into Dynamo's graph as one node.

Dynamo cannot trace nonlin's caches. A later stage of the compiler runs the node on fake tensors,
and records only the autograd rules and the operator that the call reaches.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from nonlin.engine.dispatch import Compilable


class PublicCall(NamedTuple):
    """What a node calls. The node's first argument is this call's place in `_CALLS`."""

    function: Callable[..., Any]
    owner: tuple[Any, ...]  # the object, if the function is a method

    @property
    def name(self) -> str:
        names = [*(getattr(x, "name", "fused") for x in self.owner), self.function.__name__]
        return ".".join(names).removesuffix(".__call__")


_CALLS: list[PublicCall] = []


def public_call(node: Any) -> PublicCall | None:
    """Return the nonlin function that a node of Dynamo's graph calls, if it calls one."""
    return _CALLS[node.args[0]] if node.target is _call else None


def call_in_graph(
    function: Callable[..., Any], is_method: bool, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    # Dynamo guards on each id that is taken. Up to PyTorch 2.9 at least, it cannot pass an object.
    handle = _handle(function, id(args[0]) if is_method else None)
    if handle is None:
        return _call_outside(function, args, kwargs)
    return _call(handle, *args[1 if is_method else 0 :], **kwargs)


@torch.compiler.assume_constant_result
def _handle(function: Callable[..., Any], owner_id: int | None) -> int | None:
    """Return None for `stats`, and for an owner that will only be made when the graph runs."""
    owners = () if owner_id is None else (Compilable.alive.get(owner_id),)
    if function.__name__ == "stats" or any(owner is None for owner in owners):
        return None
    _CALLS.append(PublicCall(function, owners))
    return len(_CALLS) - 1


@torch.compiler.disable(reason="call nl.stats, and make nonlin's functions, outside the graph")
def _call_outside(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    return function(*args, **kwargs)


@torch.compiler.allow_in_graph
def _call(handle: int, /, *args: Any, **kwargs: Any) -> Any:
    function, owner = _CALLS[handle]
    return function(*owner, *_concrete(args), **{name: _concrete(x) for name, x in kwargs.items()})


def _concrete(value: Any) -> Any:
    """Replace symbolic numbers by their values, on which the compiler then guards."""
    if isinstance(value, list):
        return [*map(_concrete, value)]
    if isinstance(value, tuple):
        return tuple(map(_concrete, value))
    if isinstance(value, torch.SymFloat):
        return float(value)
    return int(value) if isinstance(value, torch.SymInt) else value
