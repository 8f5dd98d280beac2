"""Layer types by the name that a config gives them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from nonlin.net.errors import ConfigError, choices
from nonlin.net.layers.node import Node

N = TypeVar("N", bound=type[Node])

_TYPES: dict[str, type[Node]] = {}


def register_layer(name: str) -> Callable[[N], N]:
    """Return a class decorator that lets configs use a layer type as `type = name`."""

    def register(kind: N) -> N:
        if not (isinstance(kind, type) and issubclass(kind, Node)):
            raise TypeError(f"register_layer takes a subclass of net.Layer, not {kind!r}")
        if name in _TYPES:
            raise ValueError(f"the layer type {name!r} is taken")
        _TYPES[name] = kind
        return kind

    return register


def layer_types() -> list[str]:
    """Return the name of every layer type, in alphabetical order."""
    return sorted(_TYPES)


def type_name(name: object) -> str:
    """Return a type's registered name, which may be given in any case, and with _ for -."""
    if not isinstance(name, str):
        raise ConfigError(f"the key 'type' must name a layer type; {choices('', _TYPES)}")
    if name in _TYPES:
        return name
    for known in _TYPES:
        if known.lower().replace("_", "-") == name.lower().replace("_", "-"):
            return known
    raise ConfigError(f"unknown type {name!r}; {choices(name, _TYPES)}")


def layer_type(name: object) -> type[Node]:
    return _TYPES[type_name(name)]
