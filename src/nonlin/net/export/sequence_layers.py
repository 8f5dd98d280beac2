"""The sums of the layers that read whole sequences, in ONNX's operators.

These layers compute with their offsets on the host, so their own code cannot be recorded.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nonlin.net.errors import ConfigError
from nonlin.net.export.graph import Graph
from nonlin.net.export.segments import Rows, Segments
from nonlin.net.layers import sequence
from nonlin.net.layers.node import Node


def _pool(g: Graph, layer: Any, rows: Rows) -> Rows:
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


def _expand(g: Graph, layer: Any, each: Rows, along: Rows) -> Rows:
    if each.csr:
        raise ConfigError("its first input cannot be sparse")
    return Rows(_sequences(along).spread(each.values), along.segments)


def _sequences(rows: Rows) -> Segments:
    if rows.segments is None:
        raise ConfigError("it needs sequences, and its input never has any")
    return rows.segments


# The keys are exact types, because a subclass may compute something else.
SEQUENCE_SUMS: dict[type[Node], Callable[..., Rows]] = {
    sequence.Pool: _pool,
    sequence.Expand: _expand,
}
