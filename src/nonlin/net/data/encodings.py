"""Turns a data layer's cells into its values, with the preparation that it has learned."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from nonlin.net.data.batches import Fed
from nonlin.net.data.cells import Cells
from nonlin.net.data.learning import Learned, raw_numbers
from nonlin.net.data.unknowns import Unknowns
from nonlin.net.data.vocabulary import UNKNOWN, Vocabulary
from nonlin.net.data.words import words
from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError
from nonlin.net.layers.data import Data
from nonlin.net.sequences import Segments, offsets_of

_CACHED_NUMBERS = 2**15  # So many stay in the processor's cache between the steps of preparation.


def numbers(layer: Data, learned: Learned, cells: Cells, from_table: bool) -> HostArray:
    """An array that needs no preparation is taken as it is, even with a NaN in it."""
    raw, dtype = raw_numbers(layer.options, cells), layer.device.dtype
    fill: Any = learned.fill or layer.options.fill
    if not from_table and fill is None and learned.mean is None:
        return np.ascontiguousarray(raw, dtype)
    values, step = np.empty(raw.shape, dtype), max(_CACHED_NUMBERS // raw.shape[1], 1)
    fill, mean, scale = (
        x if x is None else np.array(x) for x in (fill, learned.mean, learned.scale)
    )
    for start in range(0, len(raw), step):
        rows = raw[start : start + step]
        if fill is not None and (gaps := np.isnan(rows)).any():
            rows = np.where(gaps, fill, rows)
        if mean is not None:
            rows = rows - mean
            rows /= scale
        values[start : start + step] = rows
    if not np.isfinite(values).all():
        cells.refuse(np.isinf(raw), "is not a finite number")
        advice = 'give its layer fill = "mean", "median" or a number'
        cells.refuse(np.isnan(values), f"needs a value: {advice}")
        cells.refuse(np.isinf(values), f"is too large for {values.dtype}")
    return values


def labels(cells: Cells, vocabulary: Vocabulary) -> HostArray:
    _refuse_gaps(cells, "labels")
    ids: HostArray = vocabulary.places(cells)[cells.distinct[1]]
    cells.refuse(ids < 0, f"is not one of the labels {vocabulary.entries[:50]!r:.200}")
    return ids


def categories(cells: Cells, vocabulary: Vocabulary, unknowns: Unknowns) -> HostArray:
    if (places := vocabulary.exact_places(cells)) is not None:
        unknowns.add(int(np.count_nonzero(places >= 0)), ())
        return places + 1
    (texts, codes), places = cells.distinct, vocabulary.places(cells)
    counts = np.bincount(codes, minlength=len(texts))
    strange = {texts[i]: int(counts[i]) for i in np.flatnonzero(places < 0)}
    gaps = strange.pop("", 0)
    unknowns.add(len(codes) - gaps, strange, gaps)
    return (places + 1)[codes]


def groups(cells: Cells, known: dict[str, int]) -> HostArray:
    """Number the values in order of appearance. `known` has those of the feed's earlier parts."""
    _refuse_gaps(cells, "groups")
    texts, codes = cells.distinct
    ids = np.zeros(len(texts), np.int64)
    for i in np.unique(codes, return_index=True)[1].argsort():
        ids[i] = known.setdefault(texts[i], len(known))
    return ids[codes]


def word_ids(cells: Cells, vocabulary: Vocabulary, unknowns: Unknowns) -> Fed:
    (texts, codes), known = cells.distinct, vocabulary.word_ids
    sentences = [*map(words, texts)]
    every = [word for sentence in sentences for word in sentence]
    ids = np.array([known.get(word, UNKNOWN) for word in every], np.int64)
    places, segments = Segments(offsets_of([*map(len, sentences)])).take(codes)
    unknowns.add(len(places), [every[i] for i in places[ids[places] == UNKNOWN]])
    return Fed(ids[places], segments)


def sparse_rows(layer: Data, given: Any) -> Any:
    if layer.holds_ids or layer.options.prepares:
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


def _refuse_gaps(cells: Cells, encoding: str) -> None:
    texts, codes = cells.distinct
    if "" in texts:
        cells.refuse(codes == texts.index(""), f"cannot be one of its {encoding}")
