"""Exports each data layer's inputs, and the preparation that it has learned."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

import numpy as np

from nonlin.net.data.learning import YEAR, Learned
from nonlin.net.data.preparation import Preparation
from nonlin.net.errors import ConfigError
from nonlin.net.export.categories import category_ids
from nonlin.net.export.graph import Graph, Value
from nonlin.net.export.segments import Rows, Segments
from nonlin.net.export.words import word_ids
from nonlin.net.layers.data import Data


def prepared(g: Graph, layer: Data, preparation: Preparation, sparse: bool, nested: bool) -> Rows:
    name, options = layer.name, layer.options
    if name not in preparation.learned and options.needs_learning:
        raise ConfigError("it has yet to learn its preparation: call fit or prepare first")
    learned = preparation.learned.get(name, Learned())
    if columns := learned.columns or options.columns:
        g.metadata[f"{name}.columns"] = json.dumps(columns)
    if sparse:
        return _sparse_rows(g, layer, nested)
    if options.encoding == "words":
        return _words(g, name, options.vocabulary or learned.vocabulary or [], nested)
    values = (
        _ids(g, layer, learned, preparation)
        if layer.holds_ids
        else _numbers(g, layer, learned, preparation)
    )
    return Rows(values, _sequences(g, name, values, nested))


def _numbers(g: Graph, layer: Data, learned: Learned, preparation: Preparation) -> Value:
    """Standardise in float64, where a large mean leaves the digits that matter.

    Dates come as days since 1970-01-01.
    """
    dtype = g.dtype if learned.mean is None else np.dtype(np.float64)
    x = g.input(
        layer.name, dtype, [f"{layer.name}.rows", layer.size // layer.options.outputs_per_column]
    )
    for marker in preparation.missing_numbers(layer):
        x = g.Where(g.Equal(x, np.array(marker, dtype)), np.array(np.nan, dtype), x)
    if layer.options.encoding == "gaps":
        x = g.cast(g.IsNaN(x), dtype)
    if layer.options.encoding == "dates":
        weekdays = g.Floor(g.Add(x, np.array(3, dtype)))
        phases = [_modulo(g, of, n, dtype) for of, n in ((x, YEAR), (weekdays, 7), (x, 1))]
        x = g.Concat(x, *phases, axis=1)
    if (fill := learned.fill or layer.options.fill) is not None:
        x = g.Where(g.IsNaN(x), np.array(fill, dtype), x)
    if learned.mean is not None:
        x = g.cast(g.Div(g.Sub(x, np.array(learned.mean)), np.array(learned.scale)), g.dtype)
    return x


def _modulo(g: Graph, x: Value, period: float, dtype: np.dtype[Any]) -> Value:
    """ONNX's own remainder of floats takes the sign of `x`."""
    length = np.array(period, dtype)
    return g.Sub(x, g.Mul(g.Floor(g.Div(x, length)), length))


def _ids(g: Graph, layer: Data, learned: Learned, preparation: Preparation) -> Value:
    name, encoding = layer.name, layer.options.encoding
    if encoding == "groups":
        raise ConfigError("its groups have no ids that last beyond one feed")
    given = g.input(name, object if encoding else np.int64, [f"{name}.rows"])
    if encoding is None:
        return _below(g, given, layer.size, name)
    vocabulary = layer.options.vocabulary or learned.vocabulary or []
    ids = category_ids(g, given, vocabulary, preparation.missing_words(layer))
    if encoding == "categories":
        return g.Add(ids, 1)
    return g.unless(g.Less(ids, 0), ids, f"{name} must hold its known labels")


def _below(g: Graph, ids: Value, size: int, name: str) -> Value:
    """Gather would take a negative id from the far end."""
    wrong = g.Or(g.Less(ids, 0), g.Greater(ids, highest := (size or 2**63) - 1))
    return g.unless(wrong, ids, f"{name} must be ids from 0 to {highest}")


def _words(g: Graph, name: str, vocabulary: list[str], nested: bool) -> Rows:
    text = g.input(name, np.int32, [f"{name}.rows", f"{name}.characters"])
    ids, sentences = word_ids(g, text, vocabulary)
    if not nested:
        return Rows(ids, sentences)
    fed = Segments.fed(g, f"{name}.offsets", partial(g.length, text))
    paragraphs = Segments(g, lambda: g.Gather(sentences.offsets, fed.offsets), inner=True)
    paragraphs.finest = sentences
    return Rows(ids, paragraphs)


def _sparse_rows(g: Graph, layer: Data, nested: bool) -> Rows:
    name = layer.name
    if layer.holds_ids or layer.options.prepares:
        raise ConfigError("it cannot be sparse, with ids, standardize or fill")
    values = g.input(f"{name}.data", g.dtype, [f"{name}.stored"])
    columns = g.input(f"{name}.indices", np.int64, [f"{name}.stored"])
    rows = Segments.fed(g, f"{name}.indptr", partial(g.length, values))
    csr = _below(g, columns, layer.size, f"{name}.indices"), rows
    return Rows(values, _sequences(g, name, rows.lengths, nested), csr)


def _sequences(g: Graph, name: str, rows: Value, nested: bool) -> Segments:
    segments = Segments.fed(g, f"{name}.offsets", partial(g.length, rows))
    if nested:
        segments.finest = Segments.fed(g, f"{name}.sub_offsets", partial(g.length, rows))
    return segments
