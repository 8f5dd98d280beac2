"""Computes over sequences, which are runs of rows between offsets, in ONNX's operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from nonlin.net.export.graph import Graph, Value

END = 2**62  # beyond the end of any slice


class Segments:
    """The sequences of a matrix's rows.

    `offsets` is called only when they are first needed, so that the model has no unused input.
    """

    def __init__(self, graph: Graph, offsets: Callable[[], Value], *, inner: bool = False) -> None:
        self._graph, self._offsets = graph, offsets
        self.inner = inner  # whether the model finds the offsets itself, and so must output them
        self.finest = self

    @classmethod
    def fed(cls, graph: Graph, name: str, rows: Callable[[], Value]) -> Segments:
        return cls(graph, lambda: _checked(graph, name, rows()))

    @classmethod
    def of_lengths(cls, graph: Graph, lengths: Value) -> Segments:
        return cls(graph, partial(running_total, graph, lengths), inner=True)

    @cached_property
    def offsets(self) -> Value:
        return self._offsets()

    @cached_property
    def starts(self) -> Value:
        return self._graph.Slice(self.offsets, [0], [-1])

    @cached_property
    def stops(self) -> Value:
        return self._graph.Slice(self.offsets, [1], [END])

    @cached_property
    def lengths(self) -> Value:
        return self._graph.Sub(self.stops, self.starts)

    @cached_property
    def owners(self) -> Value:
        """Each row's segment, which is the number of segments that end at or before that row."""
        g = self._graph
        none = g.filled(g.Add(g.Slice(self.offsets, [-1], [END]), 1), 0)
        ones = g.filled(g.length(self.stops), 1)
        stopped = g.ScatterElements(none, self.stops, ones, reduction="add")
        return g.Slice(g.CumSum(stopped, 0), [0], [-1])

    @cached_property
    def places(self) -> Value:
        """Each row's position in its segment."""
        g = self._graph
        return g.Sub(positions(g, self.owners), self.spread(self.starts))

    def spread(self, each: Value) -> Value:
        """Repeat each segment's row of `each` for all the rows of that segment."""
        return self._graph.Gather(each, self.owners)

    def sum(self, rows: Value, zero: Any = 0.0) -> Value:
        return self._reduced(rows, "add", zero)

    def max(self, rows: Value) -> Value:
        """Return each segment's maximum, or -inf for an empty one. A NaN may be ignored."""
        return self._reduced(rows, "max", -math.inf)

    def _reduced(self, rows: Value, reduction: str, start: Any) -> Value:
        """Uses ScatterElements, since ONNX Runtime's ScatterND has a race where indices repeat."""
        g = self._graph
        table = g.filled(g.Concat(g.length(self.stops), g.Shape(rows, start=1), axis=0), start)
        targets = g.Expand(g.Unsqueeze(self.owners, [1]), g.Shape(rows))
        return g.ScatterElements(table, targets, rows, reduction=reduction)


class Rows(NamedTuple):
    """One output of a layer: a matrix or ids. For CSR rows, `values` holds the stored ones."""

    values: Value
    segments: Segments | None
    csr: tuple[Value, Segments] | None = None  # each stored value's column, and the rows' spans


def positions(graph: Graph, rows: Value) -> Value:
    return graph.Range(0, graph.Squeeze(graph.length(rows)), 1)


def running_total(graph: Graph, counts: Value) -> Value:
    """Return the offsets of runs with these lengths, from 0 to their sum."""
    return graph.CumSum(graph.Concat([0], counts, axis=0), 0)


def _checked(g: Graph, name: str, rows: Value) -> Value:
    offsets = g.input(name, np.int64, [f"{name}.length"])
    falls = g.Less(g.Slice(offsets, [1], [END]), g.Slice(offsets, [0], [-1]))
    misses = g.Not(g.Equal(g.Gather(offsets, [0, -1]), g.Concat([0], rows, axis=0)))
    wrong = g.Concat(falls, misses, axis=0)
    return g.unless(wrong, offsets, f"{name} must rise from 0 to the number of rows")
