"""Opens a feed of any kind as a series of parts, and finds each data layer's cells in a part."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from scipy import sparse

from nonlin.net.data.cells import Cells
from nonlin.net.data.notation import Notation
from nonlin.net.data.table import Table, Wanted, as_array, has_names, is_dask
from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError, choices
from nonlin.net.layers.data import DataOptions
from nonlin.net.sequences import Segments, Sequences


class Feed:
    """A feed that has been opened, with what lasts from one of its parts to the next.

    The `wanted` names and patterns say which columns to load. With `keep`, a file is read only
    once, however many passes there are.
    """

    def __init__(
        self, given: Any, notation: Notation, wanted: Wanted, *, keep: bool = False
    ) -> None:
        self.notation, self._given, self._wanted = notation, given, wanted
        self.columns: dict[str, list[str]] = {}  # what each layer found in the first part
        self.groups: dict[str, dict[str, int]] = {}  # the ids of each layer's groups
        self.is_for_training = True  # and not for validation, if layers learn from it
        self._keep = keep
        self._kept: list[Part] | None = None
        self._started: tuple[Part, Iterator[Part]] | None = None
        self.partitions = _partitions_of(given, wanted) if is_dask(given) else None
        if self.partitions is not None or _is_streamed(given):
            return
        if not (isinstance(given, Mapping) or hasattr(given, "columns")):
            kind = type(given).__name__
            raise TypeError(f"a feed is a dict by data layer, a DataFrame or a path, not {kind}")
        self._kept = [Part(given, self)]

    def __iter__(self) -> Iterator[Part]:
        if self._started:
            (first, rest), self._started = self._started, None
            return chain([first], rest)
        if self.partitions is not None:
            return map(self.partition, range(len(self.partitions)))
        if self._kept is None and self._keep:
            self._kept = list(self._blocks())
        return iter(self._kept) if self._kept else _read_ahead(self._blocks())

    @property
    def first(self) -> Part:
        """The first part, which the next pass starts with and need not read again."""
        if self._started is None:
            parts = iter(self)
            self._started = next(parts), parts
        return self._started[0]

    def partition(self, number: int) -> Part:
        """Compute one partition of a Dask collection."""
        assert self.partitions is not None
        return Part(self.partitions[number].compute(), self, f"in partition {number}: ")

    def _blocks(self) -> Iterator[Part]:
        from nonlin.net.data.sources import blocks_of, read_data

        if isinstance(self._given, str | os.PathLike):
            blocks = read_data(Path(self._given), self.notation, self._wanted)
        else:
            blocks = blocks_of(self._given, self.notation, self._wanted)
        return (Part(block, self) for block in blocks)


class Found(NamedTuple):
    """One layer's share of a part: `Cells`, or else a sparse matrix."""

    rows: Any
    segments: Segments | None
    from_table: bool

    @property
    def samples(self) -> int:
        if self.segments is not None:
            return len(self.segments)
        return len(self.rows) if isinstance(self.rows, Cells) else self.rows.shape[0]

    @property
    def width(self) -> int:
        return len(self.rows.columns) if isinstance(self.rows, Cells) else self.rows.shape[1]

    def take(self, picked: HostArray) -> Found:
        segments = self.segments
        if segments is not None:
            picked, segments = segments.take(picked)
        rows = self.rows.take(picked) if isinstance(self.rows, Cells) else self.rows.tocsr()[picked]
        return Found(rows, segments, self.from_table)


class Part:
    """Rows that are in memory together: a whole frame or dict, a block of a file, a partition."""

    def __init__(self, data: Any, feed: Feed, where: str = "") -> None:
        self.feed, self._where = feed, where
        self.is_pandas = hasattr(data, "iloc")
        self._by_layer: Mapping[str, Any] = data if isinstance(data, Mapping) else {}
        self._data = data

    @property
    def table(self) -> Table:
        if not isinstance(self._data, Table):
            self._data = Table.of(self._data, self.feed.notation)
        return self._data

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name the partition in an error, since rows are counted within it."""
        try:
            yield
        except DataError as error:
            raise DataError(f"{self._where}{error}") from None

    def has(self, layer: DataOptions, columns: Sequence[str] | None) -> bool:
        """Whether any of the layer's data is here."""
        return layer.name in self._by_layer or any(map(self.table.has, columns or layer.patterns))

    def find(self, layer: DataOptions, columns: list[str] | None, taken: Collection[str]) -> Found:
        """Find a layer's data. `columns` are the names that it was trained on, if it has any."""
        columns = columns or self.feed.columns.get(layer.name)
        if layer.name not in self._by_layer:
            if self._by_layer and not (layer.columns or columns):
                hint = choices(layer.name, map(str, self._by_layer))
                raise DataError(f"the feed has no {layer.name!r}; {hint}")
            return Found(self._named(self.table, layer, columns, taken), None, True)
        given, segments = self._by_layer[layer.name], None
        if isinstance(given, Sequences):
            given = Sequences(
                given.rows, given.offsets, given.sub_offsets
            )  # They may have changed.
            segments, given = Segments(given.offsets, given.sub_offsets), given.rows
        if sparse.issparse(given):
            return Found(given, segments, False)
        if not has_names(given):
            return Found(self._by_position(layer, given), segments, False)
        table = Table.of(given, self.feed.notation)
        if not (columns or layer.columns):
            if len(table.names) == 1 or len(set(table.names)) < len(table.names):
                return Found(self._by_position(layer, given), segments, False)
            columns = list(table.names)
        return Found(self._named(table, layer, columns, taken), segments, False)

    def _named(
        self, table: Table, layer: DataOptions, columns: list[str] | None, taken: Collection[str]
    ) -> Cells:
        names = columns or table.matching(layer.patterns, taken)
        cells = table.cells(names, self._missing(layer))
        if layer.width not in (None, len(names)):
            raise DataError(
                f"layer {layer.name!r} takes {layer.width} columns, but finds {len(names)}: "
                f"{names!r:.200}{'' if layer.holds_ids else '; leave its size out, or correct it'}"
            )
        self.feed.columns[layer.name] = names
        return cells

    def _by_position(self, layer: DataOptions, given: Any) -> Cells:
        name, width = layer.name, layer.width
        try:
            values = as_array(given)
        except ValueError:
            raise DataError(f"the rows of {name!r} differ in length") from None
        if values.ndim == 1 and (width in (1, None) or not values.size):
            values = values.reshape(-1, width or 1)
        if values.ndim != 2 or not values.shape[1] or width not in (None, values.shape[1]):
            wanted = "(rows,)" if layer.holds_ids else f"(rows, {width or 'columns'})"
            raise DataError(f"{name!r} must have shape {wanted}, not {values.shape}")

        def place(row: int, column: int) -> str:
            return f"{name!r}, row {row}{f', column {column}' * (values.shape[1] > 1)}"

        return Cells(values.T, place, self.feed.notation, self._missing(layer))

    def _missing(self, layer: DataOptions) -> list[str]:
        return self.feed.notation.options.missing + layer.missing


def _is_streamed(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) or hasattr(type(given), "collect_batches")


def _read_ahead(parts: Iterator[Part]) -> Iterator[Part]:
    """Read the next block in another thread while this one is in use."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, parts, None)
        while (part := coming.result()) is not None:
            coming = reader.submit(next, parts, None)
            yield part


def _partitions_of(feed: Any, wanted: Collection[str]) -> list[Any]:
    """Return a `Delayed` feed for each partition, with the `wanted` columns or layers."""
    from nonlin.net.data.partitions import delayed_feeds

    return delayed_feeds(feed, wanted)
