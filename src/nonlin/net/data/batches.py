"""Checked data, and its cutting into batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError
from nonlin.net.sequences import Segments, Sequences, offsets_of


class Fed(NamedTuple):
    """One data layer's values on the host: a matrix in C order, a CSR matrix, or a list of ids."""

    values: Any
    segments: Segments | None = None
    sparse: bool = False

    @classmethod
    def joined(cls, parts: Sequence[Fed]) -> Fed:
        """Put the samples of several parts end to end."""
        first = parts[0]
        if len(parts) == 1:
            return first
        values = (sparse.vstack if first.sparse else np.concatenate)([p.values for p in parts])
        if first.segments is None:
            return cls(values, None, first.sparse)

        def offsets(level: str) -> HostArray:
            return offsets_of(np.concatenate([np.diff(getattr(p.segments, level)) for p in parts]))

        finer = None if first.segments.sub_offsets is None else offsets("sub_offsets")
        return cls(values, Segments(offsets("offsets"), finer), first.sparse)

    def for_user(self) -> Any:
        """Return the values as an array, a sparse matrix or `Sequences`."""
        if self.segments is None:
            return self.values
        return Sequences(self.values, self.segments.offsets, self.segments.sub_offsets)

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
    """Prepared samples in memory. A sample is a sequence where there are any, and else a row."""

    def __init__(self, whole: Batch, checked_by: object) -> None:
        self.whole, self.checked_by = whole, checked_by
        self.samples = common_count({name: fed.samples for name, fed in whole.items()})
        self.names = list(whole)

    def parts(self, random: np.random.Generator | None = None) -> Iterator[Dataset]:
        """Yield what one pass reads. An epoch of training gives `random`, to vary that."""
        yield self

    def split(self, fraction: float, random: np.random.Generator) -> tuple[Dataset, Dataset]:
        """Return the rest, and a random `fraction` of the samples."""
        held = chosen(self.samples, fraction, random)
        rest, part = (self.take(np.flatnonzero(mask)) for mask in (~held, held))
        return Dataset(rest, self.checked_by), Dataset(part, self.checked_by)

    def take(self, picked: HostArray | slice) -> Batch:
        return {name: fed.take(picked) for name, fed in self.whole.items()}

    def spans(self, batch_size: int) -> list[slice]:
        """Cut the samples into batches. No samples make one empty batch."""
        self.check_batch_size(batch_size)
        return [slice(i, i + batch_size) for i in range(0, self.samples or 1, batch_size)]

    @staticmethod
    def check_batch_size(batch_size: int) -> None:
        whole = isinstance(batch_size, int | np.integer) and not isinstance(batch_size, bool)
        if not whole or batch_size < 1:
            raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}")


@dataclass
class Partitions:
    """Prepared samples of which only one partition is in memory at a time."""

    load: Callable[[int], Dataset]
    sizes: list[int]
    names: list[str]  # of the data layers

    @property
    def samples(self) -> int:
        """Their number, which is only close after a `split`."""
        return sum(self.sizes)

    def parts(self, random: np.random.Generator | None = None) -> Iterator[Dataset]:
        """Yield the partitions that have samples, in a new order if `random` is given."""
        filled = np.flatnonzero(self.sizes)
        for number in filled if random is None else random.permutation(filled):
            yield from self.load(int(number)).parts(random)

    def split(self, fraction: float, random: np.random.Generator) -> tuple[Partitions, Partitions]:
        """Hold out the same `fraction` of each partition, whenever it is loaded."""
        seeds = random.integers(2**63, size=len(self.sizes))
        held = [share_of(size, fraction) for size in self.sizes]

        def side(which: int) -> Callable[[int], Dataset]:
            return lambda i: self.load(i).split(fraction, np.random.default_rng(seeds[i]))[which]

        rest = [size - part for size, part in zip(self.sizes, held, strict=True)]
        return Partitions(side(0), rest, self.names), Partitions(side(1), held, self.names)


def end_to_end(outputs: Sequence[Any]) -> Any:
    """Join what `predict` gave for each part: arrays, sparse matrices or `Sequences`."""
    if len(outputs) == 1:
        return outputs[0]
    if not isinstance(outputs[0], Sequences):
        return Fed.joined([Fed(each, None, sparse.issparse(each)) for each in outputs]).values
    rows, segments, _ = Fed.joined(
        [Fed(x.rows, Segments(x.offsets, x.sub_offsets)) for x in outputs]
    )
    assert segments is not None
    return Sequences(rows, segments.offsets, segments.sub_offsets)


def common_count(counts: Mapping[str, int]) -> int:
    """Return the number of samples on which all data layers must agree."""
    names = {count: name for name, count in counts.items()}
    if len(names) > 1:
        listed = " and ".join(f"{name!r} has {count}" for count, name in names.items())
        raise DataError(f"the data layers differ in their number of samples: {listed}")
    return next(iter(names), 0)


def share_of(count: int, fraction: float) -> int:
    """Return a fraction of `count` that is neither none nor all, if there are two or more."""
    return max(min(max(round(count * fraction), 1), count - 1), 0)


def chosen(count: int, fraction: float, random: np.random.Generator) -> HostArray:
    """Return a mask that picks a random `fraction` of `count` things."""
    return random.permutation(count) < share_of(count, fraction)
