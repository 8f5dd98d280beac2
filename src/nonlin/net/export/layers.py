"""Each layer type's own sum."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from nonlin.net.errors import ConfigError
from nonlin.net.export.graph import Graph, Value
from nonlin.net.export.segments import Rows, Segments
from nonlin.net.layers import dense, sequence
from nonlin.net.layers.node import Node

Weights = Callable[[Any], Value]


def _fully_connected(g: Graph, layer: Any, weights: Weights, *inputs: Rows) -> Rows:
    terms = [_product(g, x, weights(w)) for x, w in zip(inputs, layer.weights, strict=True)]
    return Rows(reduce(g.Add, terms), _common(inputs))


def _product(g: Graph, x: Rows, weight: Value) -> Value:
    if x.csr is None:
        return g.MatMul(x.values, weight)
    columns, rows = x.csr
    return rows.sum(g.Mul(g.Gather(weight, columns), g.Unsqueeze(x.values, [1])))


def _embedding(g: Graph, layer: Any, weights: Weights, ids: Rows) -> Rows:
    return Rows(g.Gather(weights(layer.table), ids.values), ids.segments)


def _add_to(g: Graph, layer: Any, weights: Weights, *inputs: Rows) -> Rows:
    return Rows(reduce(g.Add, [x.values for x in inputs]), _common(inputs))


def _concat(g: Graph, layer: Any, weights: Weights, *inputs: Rows) -> Rows:
    return Rows(g.Concat(*(x.values for x in inputs), axis=1), _common(inputs))


def _scaling(g: Graph, layer: Any, weights: Weights, *inputs: Rows) -> Rows:
    return Rows(g.Mul(*(x.values for x in inputs)), _common(inputs))


def _pool(g: Graph, layer: Any, weights: Weights, rows: Rows) -> Rows:
    x, segments, pooling = rows.values, _sequences(rows), layer.options.pooling
    if pooling == "sum":
        return Rows(segments.sum(x), None)
    lengths = g.Unsqueeze(segments.lengths, [1])
    if pooling == "average":
        pooled = g.Div(segments.sum(x), g.cast(lengths, g.dtype))
    elif pooling == "max":
        pooled = g.Add(segments.max(x), segments.sum(g.Where(g.IsNaN(x), x, 0.0)))
    else:
        ends = segments.starts if pooling == "first" else g.Sub(segments.stops, 1)
        spare = g.filled(g.constant([1, layer.size]), 0.0)  # for an empty sequence to point at
        pooled = g.Gather(g.Concat(x, spare, axis=0), ends)
    return Rows(g.Where(g.Equal(lengths, 0), 0.0, pooled), None)


def _expand(g: Graph, layer: Any, weights: Weights, each: Rows, along: Rows) -> Rows:
    if each.csr:
        raise ConfigError("its first input cannot be sparse")
    return Rows(_sequences(along).spread(each.values), along.segments)


def _common(inputs: Sequence[Rows]) -> Segments | None:
    """Inputs that are read row by row are cut alike, so ask the caller for as little as can be."""
    found = [x.segments for x in inputs if x.segments]
    return max(found, key=lambda each: (each.finest is not each, each.inner), default=None)


def _sequences(rows: Rows) -> Segments:
    if rows.segments is None:
        raise ConfigError("it needs sequences, and its input never has any")
    return rows.segments


# By exact type: a subclass may compute something else.
SUMS: dict[type[Node], Callable[..., Rows]] = {
    dense.FullyConnected: _fully_connected,
    dense.Embedding: _embedding,
    dense.AddTo: _add_to,
    dense.Concat: _concat,
    dense.Scaling: _scaling,
    sequence.Pool: _pool,
    sequence.Expand: _expand,
}
