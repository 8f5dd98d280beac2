"""Named columns, from a frame, a dict of columns, or a block of a file's rows."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from nonlin.net.data.cells import Cells
from nonlin.net.data.notation import Notation
from nonlin.net.data.values import folded
from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError, choices

Wanted: TypeAlias = Mapping[str, bool]
"""The names and patterns of the columns to load, and whether each is only read as numbers."""

_NEARBY_ROWS = 200


@dataclass(frozen=True)
class Table:
    """`column(position)` gives a NumPy vector or a Polars series. `row(index)` names a row."""

    names: Sequence[str]
    column: Callable[[int], Any]
    notation: Notation
    row: Callable[[int], str] = "row {} (counting from 0)".format
    advice: str = ""  # for a missing column

    @classmethod
    def of(cls, frame: Any, notation: Notation, **others: Any) -> Table:
        """Wrap a pandas, Polars or Arrow frame, or a dict of columns."""
        keys = column_keys(frame)
        return cls([*map(str, keys)], lambda i: _column(frame, keys[i]), notation, **others)

    def cells(self, names: Sequence[str], missing: Sequence[str] = ()) -> Cells:
        columns = [self.column(self.position(name)) for name in names]
        for name, column in zip(names, columns, strict=True):
            if len(column) != len(columns[0]):
                raise DataError(f"columns {names[0]!r} and {name!r} differ in length")

        def place(row: int, i: int) -> str:
            return f"column {names[i]!r}, {self.row(row)}"

        return Cells(columns, place, self.notation, missing, self._nearby)

    def matching(self, patterns: Sequence[str], taken: Collection[str] = ()) -> list[str]:
        """Expand each `*`, which stands for any text but finds no name that is `taken`."""
        names, named = [], {name_key(name) for name in (*taken, *patterns)}
        for pattern in patterns:
            if "*" not in pattern or pattern in self.names:
                names.append(pattern)
                continue
            free = [name for name in self.names if name.strip() and name_key(name) not in named]
            if not (found := list(filter(matcher(pattern), free))):
                raise self._missing(pattern)
            names += found
        return names

    def has(self, pattern: str) -> bool:
        """Whether some column has this name, or matches this pattern."""
        return any(map(matcher(pattern), self.names))

    def position(self, name: str) -> int:
        """Find a column by its exact name, or else by its `name_key`."""
        if self.names.count(name) == 1:
            return self.names.index(name)
        for key in (f"~{folded(name)}", f"_{name_key(name)}"):
            if key in self._positions:
                if (position := self._positions[key]) is None:
                    raise DataError(f"more than one column is called {name!r}")
                return position
        raise self._missing(name)

    @cached_property
    def _positions(self) -> dict[str, int | None]:
        """The position for each loose name, or None where two columns share it."""
        keys = [(f"~{folded(name)}", f"_{name_key(name)}") for name in self.names]
        counts = Counter(key for pair in keys for key in pair)
        return {key: i if counts[key] == 1 else None for i, pair in enumerate(keys) for key in pair}

    def _missing(self, name: str) -> DataError:
        hint = choices(name, self.names)
        return DataError(f"the data has no column {name!r}; {hint}{self.advice}")

    def _nearby(self) -> Iterator[str]:
        if self.notation.delimiter is not None:
            for i in range(len(self.names)):
                yield from (c for c in self.column(i)[:_NEARBY_ROWS] if isinstance(c, str))


def name_key(name: str) -> str:
    """Return what `Unit Price` and `unit_price` have in common."""
    return folded(name).replace(" ", "_")


def matcher(pattern: str) -> Callable[[str], bool]:
    """Return a test of whether a column's name matches `pattern`, in which `*` is any text."""
    first, *rest = [re.escape(part) for part in name_key(pattern).split("*")]
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    wanted = re.compile(f"{first}{middle}.*{rest[-1]}" if rest else first, re.DOTALL)
    return lambda name: wanted.fullmatch(name_key(name)) is not None


def column_keys(frame: Any) -> list[Any]:
    return list(getattr(frame, "column_names", None) or getattr(frame, "columns", frame))


def has_names(given: Any) -> bool:
    """Whether this is a frame with names of its own, and not the numbers that pandas makes up."""
    is_frame = hasattr(given, "columns") and getattr(given, "ndim", 2) == 2
    return is_frame and all(isinstance(key, str) for key in column_keys(given))


def as_array(column: Any) -> HostArray:
    """Convert to NumPy, with NaN or None for whatever the column's library calls missing."""
    if isinstance(column, list | tuple) and any(isinstance(cell, str) for cell in column):
        return np.array(column, object)  # A fixed-width string array would pad to the longest.
    values = np.asarray(column)
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[us]").astype(object)
    elif values.dtype == np.float64 and _may_be_rounded(column, values):
        exact = column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
        values = np.where(np.isnan(values), None, np.array(exact, object))  # type: ignore[call-overload]
    if np.ma.is_masked(column):
        missing = np.ma.getmaskarray(column)
    elif values.dtype == object and hasattr(column, "isna"):
        missing = np.asarray(column.isna())
    else:
        return values
    return np.where(missing, np.nan if values.dtype.kind == "f" else None, values)  # type: ignore[arg-type]


def _may_be_rounded(column: Any, values: HostArray) -> bool:
    """pandas, Polars and Arrow give NumPy floats for a column of integers with a gap."""
    listable = hasattr(column, "to_pylist") or hasattr(column, "to_list")
    return listable and bool(np.isnan(values).any() and (np.abs(values) >= 2.0**53).any())


def _column(frame: Any, key: Any) -> Any:
    column = frame[key]
    if type(column).__module__.startswith("polars."):
        return column
    if hasattr(column, "to_pylist") and hasattr(column.type, "value_type"):
        column = column.to_pylist()  # NumPy would lose the gaps of an Arrow dictionary.
    values = as_array(column)
    if values.ndim != 1:
        raise DataError(f"column {key!r} has shape {values.shape}, not one cell for each row")
    return values


def is_dask(feed: Any) -> bool:
    """Whether `feed` is a Dask array, series or frame, or a mapping that holds one."""
    if "dask.array" not in sys.modules:
        return False
    parts = feed.values() if isinstance(feed, Mapping) else [feed]
    return any(type(part).__module__.startswith(("dask.array", "dask.dataframe")) for part in parts)
