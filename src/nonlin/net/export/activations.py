"""A layer's activation in a test pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from nonlin.expr import program
from nonlin.formulas.rows import RowForm
from nonlin.net.errors import ConfigError
from nonlin.net.export.expressions import evaluated
from nonlin.net.export.graph import Graph, Value
from nonlin.net.export.segments import Rows
from nonlin.net.layers.activations import is_plain
from nonlin.net.layers.softmax import SoftmaxEpilogue

# Runtimes have one fused kernel for each of these, if only in float32.
_FLOAT32_OPERATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "relu": ("Relu", {}),
    "gelu": ("Gelu", {}),
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
}


def activated(graph: Graph, epilogue: Any, rows: Rows) -> Value:
    if isinstance(epilogue, SoftmaxEpilogue):
        return _softmax(graph, epilogue, rows)
    result, options = _elementwise(graph, epilogue.activation, rows.values), epilogue.options
    damped = options.drop_rate and options.dropout_scaling == "test"
    return graph.Mul(result, 1.0 - options.drop_rate) if damped else result


def _elementwise(graph: Graph, activation: Any, x: Value) -> Value:
    for name, (operator, attributes) in _FLOAT32_OPERATORS.items():
        if graph.dtype == np.float32 and is_plain(activation, name):
            return graph.node(operator, x, **attributes)
    operation, values = activation.operation({}, program.forward)
    parameters = [graph.constant(np.array(value, graph.dtype)) for value in values]
    return evaluated(graph, operation.program, [x, *parameters])


def _softmax(g: Graph, epilogue: SoftmaxEpilogue, rows: Rows) -> Value:
    scales = [] if epilogue.scale == 1 else [epilogue.scale]
    if not epilogue.over_sequences:
        operator = "Softmax" if epilogue.activation.name == "softmax" else "LogSoftmax"
        return g.node(operator, g.Mul(rows.values, *scales) if scales else rows.values)
    if rows.segments is None:
        raise ConfigError("sequence_softmax needs sequences, and its input never has any")
    finest = rows.segments.finest

    def reduce(op: str, values: Value) -> Value:
        return finest.spread((finest.max if op == "row_max" else finest.sum)(values))

    form = RowForm("softmax", scaled=bool(scales))
    return evaluated(g, form.program, [rows.values, *map(g.constant, scales)], reduce)
