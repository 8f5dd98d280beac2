"""Rows that are grouped into sequences, and those into sub-sequences."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError


@dataclass(frozen=True, eq=False)
class Segments:
    """Offsets that cut rows into sequences. Every sequence also starts a sub-sequence."""

    offsets: HostArray
    sub_offsets: HostArray | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> HostArray:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def owners(self) -> HostArray:
        """The number of each row's sequence."""
        return np.arange(len(self)).repeat(self.lengths)

    @property
    def finest(self) -> HostArray:
        return self.offsets if self.sub_offsets is None else self.sub_offsets

    def take(self, picked: HostArray) -> tuple[HostArray, Segments]:
        """Return the row numbers of the `picked` sequences, and how those rows are grouped."""
        rows, offsets = _ranges(self.offsets[picked], self.lengths[picked])
        if self.sub_offsets is None:
            return rows, Segments(offsets)
        first, last = (self.sub_offsets.searchsorted(self.offsets[picked + i]) for i in (0, 1))
        subs, _ = _ranges(first, last - first)
        lengths = self.sub_offsets[subs + 1] - self.sub_offsets[subs]
        return rows, Segments(offsets, offsets_of(lengths))


class Sequences:
    """Rows that are grouped into sequences, for a feed.

    Sequence i is `rows[offsets[i]:offsets[i + 1]]`. `sub_offsets` cuts the same rows into sub-
    sequences, and must contain every one of `offsets`.
    """

    def __init__(self, rows: Any, offsets: Any, sub_offsets: Any = None) -> None:
        self.rows = rows if hasattr(rows, "shape") else np.asarray(rows)
        if not self.rows.shape:
            raise DataError("rows must be an array, not one number")
        count = self.rows.shape[0]
        self.offsets = _checked("offsets", offsets, count)
        self.sub_offsets = None
        if sub_offsets is not None:
            self.sub_offsets = _checked("sub_offsets", sub_offsets, count)
            if not np.isin(self.offsets, self.sub_offsets).all():
                raise DataError("sub_offsets must contain every one of offsets")

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        return self.rows[self.offsets[index] : self.offsets[index + 1]]

    def __repr__(self) -> str:
        return f"<{len(self)} sequences in rows of shape {self.rows.shape}>"


def offsets_of(lengths: Any) -> HostArray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _ranges(starts: HostArray, lengths: HostArray) -> tuple[HostArray, HostArray]:
    """Return the indices of some ranges, laid end to end, and the offsets between them."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths), offsets


def _checked(name: str, given: Any, rows: int) -> HostArray:
    offsets = np.asarray(given)
    if offsets.ndim != 1 or not offsets.size or offsets.dtype.kind not in "iu":
        raise DataError(f"{name} must be a list of integers that starts with 0")
    if offsets[0] != 0 or offsets[-1] != rows or (offsets[1:] < offsets[:-1]).any():
        raise DataError(f"{name} must rise from 0 to the number of rows, {rows}")
    return offsets.astype(np.int64)
