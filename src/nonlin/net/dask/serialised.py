"""What a worker needs of a network, in a form that needs none of the user's source."""

from __future__ import annotations

import hashlib
import pickle
import threading
from collections.abc import Sequence
from typing import Any

import cloudpickle

from nonlin.formulas.catalogue import FORMULAS
from nonlin.functions.activation import Activation
from nonlin.net.layers.activations import activation_spec
from nonlin.net.layers.layer import Layer
from nonlin.net.layers.node import Node
from nonlin.net.layers.registry import layer_types, register_layer
from nonlin.net.model import Model

_OPENING = threading.Lock()


class SerialisedNetwork:
    """Some layers as they are now. Each process that gets it builds them once, on its CPU."""

    def __init__(self, content: bytes) -> None:
        self._content, self.token = content, hashlib.sha256(content).hexdigest()[:32]
        self._network: Model | None = None

    @classmethod
    def of(cls, model: Model, layers: Sequence[Node]) -> SerialisedNetwork:
        given = {table["name"]: table for table in model.config["layer"]}
        config = {
            **model.config,
            "layer": [_described(layer, given[layer.name]) for layer in layers],
            "parameter": [],
            "table": model.preparation.options.model_dump(),
        }
        values = {p.name: p.snapshot() for layer in layers for p in layer.parameters}
        units = model.preparation.units(layers[-1].name)
        return cls(
            cloudpickle.dumps((config, model.dtype, values, model.preparation.learned, units))
        )

    def predict(self, feed: Any, layer: str, batch_size: int) -> Any:
        """The target's data layer stays behind with the costs, so its units are applied here."""
        found = self.network.predict(feed, layer, batch_size)
        return self._units.restored(found) if self._units else found

    @property
    def network(self) -> Model:
        with _OPENING:
            if self._network is None:
                config, dtype, values, learned, self._units = pickle.loads(self._content)
                for table in config["layer"]:
                    table["type"] = self._registered(table["type"])
                self._network = Model(config, dtype=dtype, device="cpu", _saved=values)
                self._network.preparation.learned = learned
            return self._network

    def _registered(self, kind: str | type[Node]) -> str:
        """Register a class under a fresh name, since a worker may know an older one by its own."""
        if isinstance(kind, str):
            return kind
        name = f"{kind.__name__} {hashlib.sha256(cloudpickle.dumps(kind)).hexdigest()[:16]}"
        if name not in layer_types():
            register_layer(name)(kind)
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return SerialisedNetwork, (self._content,)

    def __sizeof__(self) -> int:
        return len(self._content)


def _described(layer: Node, table: dict[str, Any]) -> dict[str, Any]:
    """A user's layer type and activation travel themselves, since workers lack their names."""
    table = dict(table)
    if not type(layer).__module__.startswith("nonlin."):
        table["type"] = type(layer)
    if isinstance(layer, Layer):
        found = layer.epilogue.activation.function
        own = isinstance(found, Activation) and found.formula not in FORMULAS.values()
        learnable = list(layer.epilogue.activation.learnable)
        name = found if own else activation_spec(found)
        table["activation"] = {"name": name, "learnable": learnable}
    return table
