"""What a data layer learns from the training data, and applies to all later data."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict

from nonlin.net.data.batches import Fed
from nonlin.net.data.cells import Cells, as_number, folded
from nonlin.net.data.vocabulary import UNKNOWN, Vocabularies, Vocabulary
from nonlin.net.data.words import words
from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError
from nonlin.net.layers.data import Data
from nonlin.net.sequences import Segments, offsets_of

log = logging.getLogger("nonlin.net")

_MANY = 3  # different categories, too many to be all new by chance


class Learned(BaseModel):
    model_config = ConfigDict(extra="forbid")

    columns: list[str] | None = None
    vocabulary: list[str] | None = None
    fill: list[float] | None = None
    mean: list[float] | None = None
    scale: list[float] | None = None


def needs_learning(layer: Data) -> bool:
    options = layer.options
    if options.encoding in ("labels", "categories", "words"):
        return options.vocabulary is None
    return options.standardize or isinstance(options.fill, str)


def learn(layer: Data, cells: Cells) -> Learned:
    if not len(cells.values):
        raise DataError("the data has no rows")
    if layer.options.encoding:
        return Learned(vocabulary=_vocabulary(layer, cells))
    numbers, learned, fill = (
        _finite_or_empty(cells).astype(np.float64),
        Learned(),
        layer.options.fill,
    )
    if isinstance(fill, str):
        empty = np.broadcast_to(np.isnan(numbers).all(axis=0), numbers.shape)
        cells.refuse(empty, f"is in a column with no numbers to take the {fill} of")
        learned.fill = {"mean": np.nanmean, "median": np.nanmedian}[fill](numbers, 0).tolist()  # type: ignore[operator]
    if layer.options.standardize:
        numbers = _filled(layer, learned, cells, numbers)
        constant = numbers.min(axis=0) == numbers.max(axis=0)
        learned.mean = np.where(constant, numbers[0], numbers.mean(axis=0)).tolist()
        learned.scale = np.where(constant, 1, numbers.std(axis=0)).tolist()
    return learned


def encode(
    layer: Data, learned: Learned, cells: Cells, vocabularies: Vocabularies, *, from_table: bool
) -> Fed:
    encoding = layer.options.encoding
    if not layer.holds_ids:
        return Fed(_numbers(layer, learned, cells, from_table))
    if encoding is None:
        return Fed(cells.ids(layer.size))
    texts, codes = cells.distinct
    vocabulary = vocabularies.of(layer.name, layer.options.vocabulary or learned.vocabulary or [])
    if encoding == "words":
        return _word_ids(texts, codes, vocabulary)
    if encoding != "categories" and "" in texts:
        cells.refuse(codes == texts.index(""), f"cannot be one of its {encoding}")
    if encoding == "groups":
        return Fed(codes)
    ids = np.array([vocabulary.place(text) for text in texts], np.int64)[codes]
    if encoding == "labels":
        cells.refuse(ids < 0, f"is not one of the labels {vocabulary.entries[:50]!r:.200}")
        return Fed(ids)
    if len(texts) >= _MANY and (ids < 0).all():
        example = f"it has {max(texts)!r:.40}, and knows {vocabulary.entries[:3]!r:.120}"
        log.warning("%s: no category is known; are they spelled otherwise? %s", layer.name, example)
    elif unknown := np.count_nonzero(ids < 0):
        log.info("%s: %d of %d rows have no known category", layer.name, unknown, len(ids))
    return Fed(ids + 1)


def _numbers(layer: Data, learned: Learned, cells: Cells, from_table: bool) -> HostArray:
    """An array that needs no preparation is taken as it is, even with a NaN in it."""
    if not from_table and layer.options.fill is None and learned.mean is None:
        return np.ascontiguousarray(cells.numbers, layer.device.dtype)
    numbers = _filled(layer, learned, cells, _finite_or_empty(cells))
    if learned.mean is not None:
        numbers = numbers - np.array(learned.mean)
        numbers /= learned.scale
    numbers = np.ascontiguousarray(numbers, layer.device.dtype)
    cells.refuse(np.isinf(numbers), f"is too large for {numbers.dtype}")
    return numbers


def _finite_or_empty(cells: Cells) -> HostArray:
    cells.refuse(np.isinf(cells.numbers), "is not a finite number")
    return cells.numbers


def _filled(layer: Data, learned: Learned, cells: Cells, numbers: HostArray) -> HostArray:
    empty, fill = np.isnan(numbers), learned.fill or layer.options.fill
    if fill is None:
        cells.refuse(empty, 'needs a value: give its layer fill = "mean", "median" or a number')
    return np.where(empty, np.array(fill), numbers) if empty.any() else numbers


def _vocabulary(layer: Data, cells: Cells) -> list[str]:
    """Labels in their natural order; or the most frequent categories or words that fit."""
    texts, codes = cells.distinct
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(codes).tolist(), strict=True):
        for entry in words(text) if layer.options.encoding == "words" else [text] * bool(text):
            counts[entry] += count
    if not counts:
        cells.refuse(codes >= 0, f"is in a column with no {layer.options.encoding} at all")
    _warn_of_lookalikes(layer.name, counts)
    by_frequency = sorted(counts, key=lambda entry: (-counts[entry], entry))
    if layer.options.encoding != "labels":
        return by_frequency[: layer.size - 1]
    if len(counts) > layer.size:
        rarest = codes == texts.index(by_frequency[-1])
        cells.refuse(rarest, f"is the rarest of {len(counts)} labels, but size is {layer.size}")
    try:
        return sorted(sorted(counts), key=as_number)
    except ValueError:
        return sorted(counts, key=lambda label: (label.casefold(), label))


def _warn_of_lookalikes(name: str, entries: Iterable[str]) -> None:
    """They stay apart, since "a" and "A" may well be two classes."""
    first: dict[str, str] = {}
    for entry in entries:
        if (other := first.setdefault(folded(entry).rstrip("."), entry)) != entry:
            log.warning("%s: %r and %r look alike, but are counted apart", name, other, entry)
            return


def _word_ids(texts: Sequence[str], codes: HostArray, vocabulary: Vocabulary) -> Fed:
    known = vocabulary.word_ids
    sentences = [[known.get(word, UNKNOWN) for word in words(text)] for text in texts]
    ids = np.array([i for sentence in sentences for i in sentence], np.int64)
    return Fed(ids, Segments(offsets_of([len(sentence) for sentence in sentences]))).take(codes)
