"""Finds each data layer's part of a feed, checks it, and prepares it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from nonlin.net.config import TableOptions
from nonlin.net.dask import is_lazy
from nonlin.net.data import encodings
from nonlin.net.data.batches import Dataset, Fed
from nonlin.net.data.cells import Cells
from nonlin.net.data.encodings import Learned
from nonlin.net.data.sources import read_data
from nonlin.net.data.table import Table, as_array, in_order
from nonlin.net.data.vocabulary import Vocabularies
from nonlin.net.errors import DataError, choices
from nonlin.net.layers.data import Data
from nonlin.net.layers.node import Node
from nonlin.net.layers.objective import Limit, Objective
from nonlin.net.sequences import Segments, Sequences


class Preparation:
    def __init__(self, layers: Iterable[Node], options: TableOptions) -> None:
        self.options = options
        self.learned: dict[str, Learned] = {}
        self._vocabularies = Vocabularies()
        self._named = {c for layer in layers if isinstance(layer, Data) for c in _columns(layer)}

    def dataset(self, feed: Any, layers: Sequence[Node], *, learning: bool = False) -> Dataset:
        """The data that `layers` read. What is learned is kept only if all of it is good."""
        if isinstance(feed, Dataset):
            if feed.checked_by is not self:
                raise DataError("the feed was prepared by another network")
            return feed
        source, learned, whole = self._opened(feed), dict(self.learned), {}
        limits = _limits(layers)
        with np.errstate(all="ignore"):
            for layer in layers:
                if isinstance(layer, Data):
                    reading = _Reading(layer, learned.get(layer.name), learning, self._vocabularies)
                    whole[layer.name] = self._fed(reading, source, limits.get(layer, ()))
                    if learning:
                        learned[layer.name] = reading.learned
        dataset = Dataset(whole, self)
        if learning:
            self.learned = learned
        return dataset

    def learn_if_present(self, feed: Any, layers: Sequence[Node]) -> None:
        """For layers that training does not read, so that its feed need not have them."""
        for layer in layers:
            fresh = isinstance(layer, Data) and encodings.needs_learning(layer)
            if fresh and layer.name not in self.learned:
                with suppress(DataError):
                    self.dataset(feed, [layer], learning=True)

    def _opened(self, feed: Any) -> Table | Mapping[str, Any]:
        if is_lazy(feed):
            raise DataError(
                "only predict takes Dask collections: call .compute() on the feed first"
            )
        if isinstance(feed, str | os.PathLike):
            return read_data(Path(feed), self.options)
        if isinstance(feed, Mapping):
            return feed
        if hasattr(feed, "columns"):
            return Table.of(feed)
        kind = type(feed).__name__
        raise TypeError(f"a feed is a dict by data layer, a DataFrame or a path, not {kind}")

    def _fed(
        self, reading: _Reading, source: Table | Mapping[str, Any], limits: Iterable[Limit]
    ) -> Fed:
        layer = reading.layer
        if isinstance(source, Table) or (layer.name not in source and layer.options.columns):
            table = source if isinstance(source, Table) else Table.of(source)
            return reading.encoded(self._table_cells(reading, table), limits, from_table=True)
        if layer.name not in source:
            raise DataError(
                f"the feed has no {layer.name!r}; {choices(layer.name, map(str, source))}"
            )
        given, segments = source[layer.name], None
        if isinstance(given, Sequences):
            given = Sequences(given.rows, given.offsets, given.sub_offsets)  # they may have changed
            segments, given = Segments(given.offsets, given.sub_offsets), given.rows
        if sparse.issparse(given):
            return Fed(_sparse_rows(layer, given), segments, sparse=True)
        fed = reading.encoded(
            self._array_cells(layer, reading.ordered(given)), limits, from_table=False
        )
        if segments is not None and fed.segments is not None:  # sentences in paragraphs
            return Fed(
                fed.values, Segments(fed.segments.offsets[segments.offsets], fed.segments.offsets)
            )
        return fed if segments is None else Fed(fed.values, segments)

    def _table_cells(self, reading: _Reading, table: Table) -> Cells:
        layer, width = reading.layer, _width(reading.layer)
        names = reading.learned.columns or table.matching(_columns(layer), self._named)
        cells = table.cells(names, self.options)
        if len(names) != width:
            raise DataError(
                f"layer {layer.name!r} takes {width} columns, but `columns` finds {len(names)}: "
                f"{names!r:.200}{'' if layer.holds_ids else '; its size must be their number'}"
            )
        reading.learned = reading.learned.model_copy(update={"columns": names})
        return cells

    def _array_cells(self, layer: Data, given: Any) -> Cells:
        try:
            values, width = as_array(given), _width(layer)
        except ValueError:
            raise DataError(f"the rows of {layer.name!r} differ in length") from None
        if values.ndim == 1 and (width == 1 or not values.size):
            values = values.reshape(-1, width)
        if values.shape[1:] != (width,):
            wanted = "(rows,)" if layer.holds_ids else f"(rows, {width})"
            raise DataError(f"{layer.name!r} must have shape {wanted}, not {values.shape}")
        return Cells(
            values,
            lambda row, column: f"{layer.name!r}, row {row}{f', column {column}' * (width > 1)}",
            self.options,
        )


class _Reading:
    """One layer's reading of one feed."""

    def __init__(
        self, layer: Data, learned: Learned | None, learning: bool, vocabularies: Vocabularies
    ) -> None:
        self.layer, self.learned, self._vocabularies = layer, learned or Learned(), vocabularies
        self._learns = learned is None and encodings.needs_learning(layer)
        if self._learns and not learning:
            raise DataError(
                f"layer {layer.name!r} has yet to learn its preparation: call fit or prepare first"
            )

    def ordered(self, given: Any) -> Any:
        """A frame that is fed to one layer keeps the order of columns that it first came in."""
        names = self.learned.columns or self.layer.options.columns
        if names is None and _width(self.layer) > 1:
            found = list(getattr(given, "columns", ()))
            if all(isinstance(name, str) for name in found) and len(set(found)) == self.layer.size:
                self.learned = self.learned.model_copy(update={"columns": found})
        return in_order(given, names)

    def encoded(self, cells: Cells, limits: Iterable[Limit], *, from_table: bool) -> Fed:
        if self._learns:
            columns = {"columns": self.learned.columns}
            self.learned = encodings.learn(self.layer, cells).model_copy(update=columns)
        fed = encodings.encode(
            self.layer, self.learned, cells, self._vocabularies, from_table=from_table
        )
        for limit in limits:
            cells.refuse(limit.wrong(fed.values), limit.why)
        return fed


def _columns(layer: Data) -> list[str]:
    return layer.options.columns or [layer.name]


def _width(layer: Data) -> int:
    return 1 if layer.holds_ids else layer.size


def _limits(layers: Sequence[Node]) -> dict[Node, list[Limit]]:
    """For each layer, what the objectives that read it ask of its values."""
    limits: dict[Node, list[Limit]] = {}
    for objective in layers:
        for limit in objective.limits() if isinstance(objective, Objective) else ():
            limits.setdefault(limit.source, []).append(limit)
    return limits


def _sparse_rows(layer: Data, given: Any) -> Any:
    if layer.holds_ids or layer.options.standardize or layer.options.fill is not None:
        raise DataError(f"{layer.name!r} cannot be sparse, with ids, standardize or fill")
    if given.shape[1:] != (layer.size,) or given.dtype.kind not in "fiub":
        raise DataError(
            f"{layer.name!r} must be real numbers of shape (rows, {layer.size}), "
            f"not {given.dtype} of shape {given.shape}"
        )
    try:
        rows = sparse.csr_array(given, dtype=layer.device.dtype)
        rows.check_format(full_check=True)
    except ValueError as error:
        raise DataError(f"{layer.name!r} is not a valid sparse matrix: {error}") from None
    return rows
