"""Named columns, from a DataFrame, a dict of columns or a file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nonlin.net.config import TableOptions
from nonlin.net.data.cells import Cells, folded
from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError, choices


@dataclass(frozen=True)
class Table:
    """`read(positions)` gives those columns as a matrix. `row(index)` names a row in a message."""

    names: Sequence[str]
    read: Callable[[Sequence[int]], HostArray]
    row: Callable[[int], str] = "row {} (counting from 0)".format
    advice: str = ""  # for a missing column

    @classmethod
    def of(cls, frame: Any) -> Table:
        """From anything that gives a column for a name."""
        keys = list(getattr(frame, "column_names", None) or getattr(frame, "columns", frame))
        return cls([str(key) for key in keys], lambda at: _matrix(frame, [keys[i] for i in at]))

    def cells(self, names: Sequence[str], options: TableOptions) -> Cells:
        values = self.read([self._position(name) for name in names])
        return Cells(values, lambda row, i: f"column {names[i]!r}, {self.row(row)}", options)

    def matching(self, patterns: Sequence[str], taken: Collection[str]) -> list[str]:
        """A `*` stands for any text, but never finds a column that is `taken` by name."""
        names, named = [], {folded(name) for name in (*taken, *patterns)}
        for pattern in patterns:
            if "*" not in pattern or pattern in self.names:
                names.append(pattern)
                continue
            parts = [re.escape(part) for part in folded(pattern).split("*")]
            middle = "".join(f"(?>.*?{part})" for part in parts[1:-1])
            wanted = re.compile(f"{parts[0]}{middle}.*{parts[-1]}", re.DOTALL)
            free = [name for name in self.names if name.strip() and folded(name) not in named]
            found = [name for name in free if wanted.fullmatch(folded(name))]
            if not found:
                raise self._missing(pattern)
            names += found
        return names

    @cached_property
    def _positions(self) -> dict[str, int | None]:
        """Exact names, then those in any letter case. None where there are two."""
        positions: dict[str, int | None] = {}
        for keys in ([f"~{folded(name)}" for name in self.names], [f"={n}" for n in self.names]):
            counts = Counter(keys)
            positions |= {key: i if counts[key] == 1 else None for i, key in enumerate(keys)}
        return positions

    def _position(self, name: str) -> int:
        for key in (f"={name}", f"~{folded(name)}"):
            if key in self._positions:
                if (position := self._positions[key]) is None:
                    raise DataError(f"more than one column is called {name!r}")
                return position
        raise self._missing(name)

    def _missing(self, name: str) -> DataError:
        return DataError(
            f"the data has no column {name!r}; {choices(name, self.names)}{self.advice}"
        )


def in_order(given: Any, names: list[str] | None) -> Any:
    """A frame of just these columns, in their order. Anything else is read by position."""
    found = [name if isinstance(name, str) else "" for name in getattr(given, "columns", ())]
    shuffled = names and found != names and sorted(found) == sorted(names)
    return given[names] if shuffled else given


def as_array(column: Any) -> HostArray:
    """With NaN or None for whatever its library calls missing, and with dates as text."""
    if isinstance(column, list | tuple) and any(isinstance(cell, str) for cell in column):
        return np.array(column, object)  # a fixed-width string array pads to the longest
    values = np.asarray(column)
    if values.dtype.kind in "mM":
        values = _times_as_text(values)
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


def _times_as_text(times: HostArray) -> HostArray:
    """As a CSV file has them, whatever their unit: 2020-01-31, or 2020-01-31 12:00:00."""
    distinct, places = np.unique(times.astype(f"{times.dtype.kind}8[us]"), return_inverse=True)
    texts = [None if t is None else str(t).removesuffix(" 00:00:00") for t in distinct.tolist()]
    return np.array(texts, object)[places]


def _matrix(frame: Any, keys: Sequence[Any]) -> HostArray:
    columns = [as_array(frame[key]) for key in keys]
    for key, column in zip(keys, columns, strict=True):
        if column.ndim != 1 or len(column) != len(columns[0]):
            raise DataError(f"column {key!r} has shape {column.shape}, not one cell for each row")
    if any(column.dtype.kind not in "fiub" for column in columns):
        columns = [column.astype(object) for column in columns]
    return np.stack(columns, axis=1)
