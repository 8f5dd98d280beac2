"""What a worker needs of a network, in a form that needs none of the user's source."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import pickle
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cloudpickle

from nonlin.expr import program
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr, node
from nonlin.expr.signature import Signature
from nonlin.formulas.catalogue import FORMULAS
from nonlin.functions.activation import Activation
from nonlin.functions.elementwise import Elementwise
from nonlin.interop.dask.portable import portable
from nonlin.net.layers.activations import activation_spec
from nonlin.net.layers.layer import Layer
from nonlin.net.layers.node import Node
from nonlin.net.layers.registry import layer_types, register_layer
from nonlin.net.network import Network

_OPENING = threading.Lock()


class Parcel:
    """Some layers as they are now. Each process that gets it builds them once, on its CPU."""

    def __init__(self, content: bytes) -> None:
        self._content, self.token = content, hashlib.sha256(content).hexdigest()[:32]
        self._network: Network | None = None

    @classmethod
    def of(cls, model: Network, layers: Sequence[Node]) -> Parcel:
        given = {table["name"]: table for table in model.config["layer"]}
        config = {
            **model.config,
            "layer": [_described(layer, given[layer.name]) for layer in layers],
            "parameter": [],
            "table": model.preparation.options.model_dump(),
        }
        values = {p.name: p.snapshot() for layer in layers for p in layer.parameters}
        return cls(_pickled((config, model.dtype, values, model.preparation.learned)))

    @property
    def network(self) -> Network:
        with _OPENING:
            if self._network is None:
                config, dtype, values, learned = pickle.loads(self._content)
                for table in config["layer"]:
                    table["type"] = self._registered(table["type"])
                self._network = Network(config, dtype=dtype, device="cpu", _saved=values)
                self._network.preparation.learned = learned
            return self._network

    def _registered(self, kind: str | type[Node]) -> str:
        """Under a name of its own, since a worker may know an older class by the user's name."""
        if isinstance(kind, str):
            return kind
        name = f"{kind.__name__} {hashlib.sha256(_pickled(kind)).hexdigest()[:16]}"
        if name not in layer_types():
            register_layer(name)(kind)
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self._content,)

    def __sizeof__(self) -> int:
        return len(self._content)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """A user's layer type may hold kernels, and equal nodes must stay one object."""
        if isinstance(value, Expr):
            return partial(node, value.op, type=value.type, attr=value.attr), value.args
        return super().reducer_override(value)


def _pickled(value: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _described(layer: Node, table: dict[str, Any]) -> dict[str, Any]:
    """A user's layer type and activation travel themselves, since workers lack their names."""
    table = dict(table)
    if not type(layer).__module__.startswith("nonlin."):
        table["type"] = type(layer)
    if isinstance(layer, Layer):
        found = layer.epilogue.activation
        own = isinstance(found, Activation) and found.formula not in FORMULAS.values()
        table["activation"] = _as_expression(found) if own else activation_spec(found)
    return table


def _as_expression(activation: Activation) -> Activation:
    """The same function, which pickles as its expression."""
    formula = activation.formula
    make = portable(Elementwise(program.forward(formula)))
    return _rebuilt(dataclasses.replace(formula.signature), make).with_defaults(
        **activation.overrides
    )


def _rebuilt(signature: Signature, make: Callable[[], Elementwise]) -> Activation:
    formula = Formula(dataclasses.replace(signature), make().program.results[0])
    return Activation(formula, (_rebuilt, (signature, make)))
