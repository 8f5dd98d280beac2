"""Checked data, and its cutting into batches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError
from nonlin.net.sequences import Segments


class Fed(NamedTuple):
    """One data layer's values on the host: a matrix in C order, a CSR matrix, or a list of ids."""

    values: Any
    segments: Segments | None = None
    sparse: bool = False

    @property
    def samples(self) -> int:
        return self.values.shape[0] if self.segments is None else len(self.segments)

    def take(self, picked: HostArray | slice) -> Fed:
        segments = self.segments
        if segments is not None:
            if isinstance(picked, slice):
                picked = np.arange(*picked.indices(len(segments)))
            picked, segments = segments.take(picked)
        if self.sparse or isinstance(picked, slice):
            return Fed(self.values[picked], segments, self.sparse)
        return Fed(self.values.take(picked, 0), segments)


Batch: TypeAlias = Mapping[str, Fed]


class Dataset:
    """A sample is a sequence where there are sequences, and else a row."""

    def __init__(self, whole: Batch, checked_by: object) -> None:
        self.whole, self.checked_by = whole, checked_by
        counts = {fed.samples: name for name, fed in whole.items()}
        if len(counts) > 1:
            listed = " and ".join(f"{name!r} has {count}" for count, name in counts.items())
            raise DataError(f"the data layers differ in their number of samples: {listed}")
        self.samples = next(iter(counts), 0)

    def take(self, picked: HostArray | slice) -> Batch:
        return {name: fed.take(picked) for name, fed in self.whole.items()}

    def spans(self, batch_size: int) -> list[slice]:
        """No samples make one empty batch."""
        self.check_batch_size(batch_size)
        return [slice(i, i + batch_size) for i in range(0, self.samples or 1, batch_size)]

    @staticmethod
    def check_batch_size(batch_size: int) -> None:
        whole = isinstance(batch_size, int | np.integer) and not isinstance(batch_size, bool)
        if not whole or batch_size < 1:
            raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}")
