"""Translates a network's layers, one by one, into an ONNX graph of standard operators."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np

from nonlin.net.errors import ConfigError
from nonlin.net.export.expressions import evaluated
from nonlin.net.export.graph import Graph, Value
from nonlin.net.export.inputs import prepared
from nonlin.net.export.recording import Constant, Evaluation, Ids, Matrix, Recording
from nonlin.net.export.segments import Rows, Segments
from nonlin.net.export.selection import Names, Selection, exporting
from nonlin.net.export.sequence_layers import SEQUENCE_SUMS
from nonlin.net.layers.data import Data
from nonlin.net.layers.node import Node, Port
from nonlin.net.model import Model


def onnx_file(selection: Selection, sparse: Names, nested: Names) -> bytes:
    """`sparse` and `nested` name the data layers that are fed CSR rows and sub-sequences."""
    translation = _Translation(selection.model, *map(selection.data_layers, (sparse, nested)))
    for step, layers in (translation.add, selection.layers), (translation.give, selection.outputs):
        for layer in layers:
            translation.graph.scope = layer.name
            with exporting(layer):
                step(layer)
    return bytes(translation.graph.model().SerializeToString())


class _Translation:
    """The graph so far. As the recording's exporter, its values are `Value`s, or CSR `Rows`."""

    def __init__(self, model: Model, sparse: Collection[str], nested: Collection[str]) -> None:
        self.graph = graph = Graph(model.dtype)
        self._model, self._sparse, self._nested = model, sparse, nested
        self._recording = Recording(model, self)
        self._stored = cache(lambda constant: graph.constant(constant.values, constant.name))
        self._rows: dict[Port, Rows] = {}
        self._segments: Segments | None = None  # of the layer that is being added

    def add(self, layer: Node) -> None:
        if isinstance(layer, Data):
            kinds = layer.name in self._sparse, layer.name in self._nested
            rows = prepared(self.graph, layer, self._model.preparation, *kinds)
            self._rows[Port(layer, "output")] = rows
            return
        inputs = [self._rows[port] for port in layer.inputs]
        if not layer.reads_sparse and any(x.csr for x in inputs):
            raise ConfigError("it cannot read sparse rows")
        if type(layer) in SEQUENCE_SUMS:
            total, self._segments, _ = SEQUENCE_SUMS[type(layer)](self.graph, layer, *inputs)
            outputs = self._recording.finish(layer, Matrix(total, layer.size))
        else:
            self._segments = _common_segments(inputs)
            outputs = self._recording.forward(layer, list(map(_recorded, layer.inputs, inputs)))
        for name, output in outputs.items():
            self._rows[Port(layer, name)] = Rows(_dense(output), self._segments)

    def give(self, layer: Node) -> None:
        """Make `layer` an output of the model."""
        graph, name = self.graph, layer.name
        values, segments, _ = self._rows[Port(layer, "output")]
        if units := self._model.units(name):
            wide = graph.Mul(graph.cast(values, np.float64), units.scale)
            values = graph.cast(graph.Add(wide, units.mean), graph.dtype)
        graph.output(name, values, graph.dtype, [f"{name}.rows", layer.size])
        if segments and segments.inner:
            graph.output(f"{name}.offsets", segments.offsets, np.int64, [f"{name}.offsets.length"])
        if labels := self._model.labels(name):
            graph.metadata[f"{name}.labels"] = json.dumps(labels)

    def product(self, x: Matrix, weights: Constant) -> Value:
        g, stored = self.graph, self._stored(weights)
        if not isinstance(x.value, Rows):
            return g.MatMul(x.value, stored)
        columns, rows = x.value.csr  # type: ignore[misc]
        return rows.sum(g.Mul(g.Gather(stored, columns), g.Unsqueeze(x.value.values, [1])))

    def lookup(self, table: Constant, ids: Value) -> Value:
        return self.graph.Gather(self._stored(table), ids)

    def columns(self, x: Matrix, start: int, stop: int) -> Value:
        return self.graph.Slice(_dense(x), [start], [stop], [1])

    def join(self, parts: Sequence[Matrix]) -> Value:
        return self.graph.Concat(*map(_dense, parts), axis=1)

    def evaluate(self, evaluation: Evaluation) -> list[Value]:
        if evaluation.down_sequences and self._segments is None:
            raise ConfigError("its activation needs sequences, and its input never has any")
        segments = self._segments.finest if self._segments and evaluation.down_sequences else None
        return evaluated(self.graph, evaluation, self._operand, segments)

    def _operand(self, x: Matrix | Constant) -> Value:
        return self._stored(x) if isinstance(x, Constant) else _dense(x)


def _recorded(port: Port, rows: Rows) -> Matrix | Ids:
    if port.node.holds_ids:
        return Ids(rows.values)
    return Matrix(rows if rows.csr else rows.values, port.size)


def _dense(x: Matrix) -> Any:
    if isinstance(x.value, Rows):
        raise ConfigError("sparse rows can only be multiplied by a weight")
    return x.value


def _common_segments(inputs: Sequence[Rows]) -> Segments | None:
    """Inputs that are read row by row have the same sequences, so choose those that are known."""
    found = [x.segments for x in inputs if x.segments]
    return max(found, key=lambda each: (each.finest is not each, each.inner), default=None)
