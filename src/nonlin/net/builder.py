"""Writes a config in Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from nonlin.net.errors import choices
from nonlin.net.layers.registry import layer_types


class Graph(dict[str, Any]):
    """A config with a method for each layer type, which adds a layer and returns its name.

    graph = Graph()
    pixels = graph.data("pixels", size=64)
    hidden = graph.fc("hidden", pixels, size=128, activation="gelu")
    """

    def add(self, type: str, name: str, *inputs: str | Mapping[str, str], **options: Any) -> str:
        """Add a layer of the given type, and return its name."""
        layer = {"name": name, "type": type, "inputs": list(inputs), **options}
        self.setdefault("layer", []).append(layer)
        return name

    def parameter(self, name: str, **options: Any) -> str:
        """Set a parameter's options, such as `value` or `static`, and return its name."""
        self.setdefault("parameter", []).append({"name": name, **options})
        return name

    def __getattr__(self, method: str) -> Callable[..., str]:
        types = {name.replace("-", "_"): name for name in layer_types()}
        if method not in types:
            raise AttributeError(f"no layer type is called {method!r}; {choices(method, types)}")
        return partial(self.add, types[method])
