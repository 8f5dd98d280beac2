"""From a network to an ONNX file."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from nonlin.files import check_writable, replacing
from nonlin.net.errors import ConfigError, choices
from nonlin.net.export.activations import activated
from nonlin.net.export.graph import Graph
from nonlin.net.export.inputs import prepared
from nonlin.net.export.layers import SUMS
from nonlin.net.export.segments import Rows
from nonlin.net.layers.data import Data
from nonlin.net.layers.node import Node, Port
from nonlin.net.layers.objective import Objective
from nonlin.net.network import FilePath, Network
from nonlin.net.wiring import needed_for

Names = str | Sequence[str]


def write_onnx(
    model: Network, path: FilePath, outputs: Names | None, sparse: Names, nested: Names
) -> None:
    check_writable(path)
    names = [model.output_layer().name] if outputs is None else _listed(outputs)
    if not names:
        raise ConfigError("outputs must name at least one layer")
    wanted = [model.output_layer(name) for name in names]
    layers = needed_for(model.layers, wanted)
    _check_exportable(layers, wanted)
    translation = _Translation(model, _data_names(model, sparse), _data_names(model, nested))
    for layer in layers:
        with translation.working_on(layer):
            translation.add(layer)
    for layer in wanted:
        with translation.working_on(layer):
            translation.give(layer)
    with replacing(path) as draft:
        draft.write_bytes(translation.graph.model().SerializeToString())


class _Translation:
    def __init__(self, model: Network, sparse: Collection[str], nested: Collection[str]) -> None:
        self.graph = graph = Graph(model.dtype)
        self._model, self._sparse, self._nested = model, sparse, nested
        self._weights = cache(
            lambda parameter: graph.constant(parameter.snapshot(), parameter.name)
        )
        self._rows: dict[Port, Rows] = {}

    @contextmanager
    def working_on(self, layer: Node) -> Iterator[None]:
        self.graph.scope = layer.name
        try:
            yield
        except ConfigError as error:
            raise ConfigError(f"cannot export layer {layer.name!r}: {error}") from None

    def add(self, layer: Any) -> None:
        graph = self.graph
        if isinstance(layer, Data):
            kinds = layer.name in self._sparse, layer.name in self._nested
            rows = prepared(graph, layer, self._model.preparation, *kinds)
        else:
            inputs = [self._rows[port] for port in layer.inputs]
            if not layer.reads_sparse and any(x.csr for x in inputs):
                raise ConfigError("it cannot read sparse rows")
            rows = SUMS[type(layer)](graph, layer, self._weights, *inputs)
            if bias := layer.epilogue.bias:
                rows = rows._replace(values=graph.Add(rows.values, self._weights(bias)))
            self._rows[Port(layer, "pre_activation")] = rows
            rows = rows._replace(values=activated(graph, layer.epilogue, rows))
        self._rows[Port(layer, "output")] = rows

    def give(self, layer: Node) -> None:
        graph, name, (values, segments, _) = (
            self.graph,
            layer.name,
            self._rows[Port(layer, "output")],
        )
        graph.output(name, values, graph.dtype, [f"{name}.rows", layer.size])
        if segments and segments.inner:
            graph.output(f"{name}.offsets", segments.offsets, np.int64, [f"{name}.offsets.length"])
        if labels := self._model.labels(name):
            graph.metadata[f"{name}.labels"] = json.dumps(labels)


def _check_exportable(layers: Sequence[Node], wanted: Sequence[Node]) -> None:
    for layer in layers:
        if isinstance(layer, Objective):
            why = "a cost needs labels, so export the layer that it reads"
        elif type(layer) is Data and layer in wanted:
            why = "it is an input, and so cannot be an output too"
        elif type(layer) not in (Data, *SUMS):
            why = f"its type {layer.options.type!r} has no form in ONNX"
        else:
            continue
        raise ConfigError(f"cannot export layer {layer.name!r}: {why}")


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _data_names(model: Network, names: Names) -> list[str]:
    known = [name for name, layer in model.layers.items() if isinstance(layer, Data)]
    for name in (listed := _listed(names)):
        if name not in known:
            raise ConfigError(f"no data layer is called {name!r}; {choices(name, known)}")
    return listed
