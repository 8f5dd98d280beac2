"""Learns a data layer's preparation from the training data, one part at a time."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from decimal import Decimal
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from nonlin.net.data.cells import Cells
from nonlin.net.data.notation import own_order
from nonlin.net.data.values import TRUTH, folded, meaning
from nonlin.net.data.words import words
from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError
from nonlin.net.layers.data import DataOptions

log = logging.getLogger("nonlin.net")

SAMPLED_NUMBERS = 2**23  # Medians and quantiles are exact up to so many.
YEAR = 365.2425  # days


class Learned(BaseModel):
    """What a checkpoint keeps of one data layer's preparation.

    `unknown` is the share of the training data that is not in the vocabulary, and `novel` the share
    to expect in new data of the same kind. `notation` is a `Notation.record`.
    """

    model_config = ConfigDict(extra="forbid")

    columns: list[str] | None = None
    vocabulary: list[str] | None = None
    unknown: float | None = None
    novel: float | None = None
    fill: list[float] | None = None
    mean: list[float] | None = None
    scale: list[float] | None = None
    notation: dict[str, str] | None = None


def raw_numbers(layer: DataOptions, cells: Cells) -> HostArray:
    """Return a layer's numbers before `fill` and `standardize`, with NaN for a gap."""
    if layer.encoding == "gaps":
        return cells.gaps
    if layer.encoding == "dates":
        days = cells.dates
        return np.hstack([days, days % YEAR, np.floor(days + 3) % 7, days % 1])
    return cells.numbers


class Moments:
    """Each column's mean and spread, and an even sample of the rows."""

    def __init__(self, layer: DataOptions) -> None:
        self._layer, self._rows, self._stride = layer, 0, 1
        self._parts: list[HostArray] = []  # each one's count, mean, sum of squares, least and most
        self._kept: list[HostArray] = []

    @property
    def sample(self) -> HostArray:
        return np.concatenate(self._kept)

    def standardised(self) -> HostArray:
        """Return the sample as its layer would prepare it."""
        learned, sample = self.learned(), self.sample
        sample = np.where(np.isnan(sample), learned.fill or self._layer.fill or 0, sample)
        return (sample - learned.mean) / np.array(learned.scale) if learned.mean else sample

    def add(self, cells: Cells) -> None:
        numbers = np.asfortranarray(raw_numbers(self._layer, cells), np.float64)
        cells.refuse(np.isinf(numbers), "is not a finite number")
        if self._kept and numbers.shape[1] != self._kept[0].shape[1]:
            raise DataError(f"{self._layer.name!r} and its twin differ in their number of columns")
        self._place = cells.place
        count = np.count_nonzero(~np.isnan(numbers), axis=0)
        mean = np.nansum(numbers, axis=0) / np.maximum(count, 1)
        extremes = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        self._parts.append(np.array([count, mean, np.nansum((numbers - mean) ** 2, 0), *extremes]))
        self._kept.append(numbers[-self._rows % self._stride :: self._stride].copy())
        self._rows, self._columns = self._rows + len(numbers), len(cells.columns)
        while self._rows // self._stride * numbers.shape[1] > SAMPLED_NUMBERS:
            self._kept, self._stride = [self.sample[::2].copy()], 2 * self._stride

    def learned(self) -> Learned:
        learned, fill = Learned(), self._layer.fill
        count, mean, _, least, _ = _pooled(self._parts)
        if isinstance(fill, str):
            if not count.all():
                where = self._place(0, int(count.argmin()) % self._columns)
                raise DataError(f"{where}: the column has no numbers to take the {fill} of")
            middle = mean if fill == "mean" else _medians(self.sample, mean)
            learned.fill = middle.tolist()
        if self._layer.standardize:
            value, gaps = (
                np.broadcast_to(learned.fill or fill or 0, count.shape),
                self._rows - count,
            )
            edge = np.where(gaps, value, np.nan)
            filled = np.array([gaps, value, np.zeros_like(count), edge, edge])
            _, mean, squares, least, most = _pooled([*self._parts, filled])
            learned.mean = np.where(least == most, least, mean).tolist()
            learned.scale = np.where(least == most, 1, np.sqrt(squares / self._rows)).tolist()
        return learned


def _pooled(parts: list[HostArray]) -> HostArray:
    counts, means, squares, least, most = np.stack(parts, axis=1)
    count = counts.sum(axis=0)
    mean = (counts / np.maximum(count, 1) * means).sum(axis=0)
    spread = (squares + np.where(counts, counts * (means - mean) ** 2, 0)).sum(axis=0)
    return np.array([count, mean, spread, np.fmin.reduce(least), np.fmax.reduce(most)])


def _medians(sample: HostArray, means: HostArray) -> HostArray:
    """A column that is nearly empty may have no number in the sample. Its mean stands in."""
    known = (column[~np.isnan(column)] for column in sample.T)
    return np.array([np.median(x) if len(x) else m for x, m in zip(known, means, strict=True)])


class Counts:
    """How often each label, category or word occurs."""

    def __init__(self, layer: DataOptions) -> None:
        self._layer, self._counts = layer, Counter[str]()
        self._places: dict[str, str] = {}  # of the first cell, and of each label's first

    def add(self, cells: Cells) -> None:
        texts, codes = cells.distinct
        self._places.setdefault("", cells.place(0, 0))
        for text, count in zip(texts, np.bincount(codes).tolist(), strict=True):
            for entry in words(text) if self._layer.encoding == "words" else [text] * bool(text):
                self._counts[entry] += count
        if self._layer.encoding == "labels":
            for text, row in zip(texts, np.unique(codes, return_index=True)[1], strict=True):
                self._places.setdefault(text, cells.place(int(row), 0))

    def learned(self) -> Learned:
        layer, counts = self._layer, self._counts
        if not counts:
            raise DataError(f"{self._places['']}: the column has no {layer.encoding} at all")
        order = own_order(counts) if layer.encoding != "words" else None
        values = {e: e if layer.encoding == "words" else meaning(e, order=order) for e in counts}
        if layer.encoding != "words":
            counts = self._merged(counts, values)
            _warn_of_lookalikes(layer.name, counts, values)
        ranked = sorted(counts, key=lambda e: (-counts[e], _in_order(e, values[e]), e))
        if layer.encoding == "labels":
            return Learned(vocabulary=self._labels(ranked, values))
        common = [entry for entry in ranked if counts[entry] >= layer.min_count] or ranked[:1]
        vocabulary, total = common[: layer.size and layer.size - 1], counts.total()
        unknown = 1 - sum(counts[entry] for entry in vocabulary) / total
        once = sum(counts[entry] == 1 for entry in vocabulary) / total  # Good and Turing's estimate
        return Learned(vocabulary=vocabulary, unknown=unknown, novel=unknown + once)

    def _merged(self, counts: Counter[str], values: dict[str, Any]) -> Counter[str]:
        """Count the spellings of one value under the most frequent of them.

        Letter case and leading zeros may tell codes apart, so they are kept, with two exceptions:
        words in a layer that has no `size`, and labels that would not fit their `size`.
        """
        layer = self._layer

        def is_one_value(entry: str) -> bool:
            value = values[entry]
            if isinstance(value, str):
                return not layer.size and (len(value) > 2 or value == "no")
            return not isinstance(value, Decimal) or entry.lower() in TRUTH

        counts = _under_one_spelling(counts, lambda e: values[e] if is_one_value(e) else (e,))
        if layer.encoding == "labels" and len(counts) > (layer.size or len(counts)):
            counts = _under_one_spelling(counts, values.__getitem__)
        return counts

    def _labels(self, ranked: list[str], values: dict[str, Any]) -> list[str]:
        """Sort the labels as numbers if they all are, and else as text."""
        if (size := self._layer.size) and len(ranked) > size:
            raise DataError(
                f"{self._places[ranked[-1]]}: {ranked[-1]!r:.60} is the rarest of {len(ranked)} "
                f"labels, but size is {size}"
            )
        if len({type(values[label]) for label in ranked}) == 1:
            return sorted(ranked, key=lambda label: (values[label], label))
        return sorted(ranked, key=lambda label: (label.casefold(), label))


def _in_order(entry: str, value: Hashable) -> str:
    """Break ties by value and not by spelling, so that a re-saved file gives the same ids."""
    if isinstance(value, Decimal) and abs(value.adjusted()) < 100:
        return f"{value.normalize():f}"
    return entry if isinstance(value, str) else str(value)


def _under_one_spelling(counts: Counter[str], key: Callable[[str], Hashable]) -> Counter[str]:
    spelling: dict[Hashable, str] = {}
    merged = Counter[str]()
    for entry in sorted(counts, key=lambda entry: (-counts[entry], entry)):
        merged[spelling.setdefault(key(entry), entry)] += counts[entry]
    return merged


def _warn_of_lookalikes(name: str, entries: Iterable[str], values: dict[str, Any]) -> None:
    first: dict[Hashable, str] = {}
    for entry in entries:
        key = folded(entry).rstrip(".") if isinstance(values[entry], str) else values[entry]
        if (other := first.setdefault(key, entry)) != entry:
            log.warning("%s: %r and %r look alike, but are counted apart", name, other, entry)
            return
