"""Finds the places of texts in a list of labels, categories or words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from nonlin.net.data.cells import Cells, is_polars_text
from nonlin.net.data.notation import own_order
from nonlin.net.data.values import date_readings, folded, meaning, spelled
from nonlin.net.devices import HostArray

UNKNOWN = 0  # the id of a category or a word that is not in the vocabulary

Key = TypeVar("Key", bound=Hashable)


class Vocabulary:
    """A text finds its own spelling, or else the one entry in another case, or of the same value.

    Each index is built when it is first used.
    """

    def __init__(self, entries: Sequence[str]) -> None:
        self.entries = entries

    @cached_property
    def exact(self) -> dict[str, int]:
        """Entries are spelled as cells are, so that "2.0" in a config finds 2.0 in a table."""
        return {spelled(entry): i for i, entry in enumerate(self.entries)}

    @cached_property
    def loose(self) -> dict[str, int]:
        """The entries by their folded spelling, less those which that does not tell apart."""
        return _unshared([folded(spelled(entry)) for entry in self.entries])

    @cached_property
    def order(self) -> str | None:
        """The order of day and month in the entries, if they are dates that show one."""
        return own_order(self.entries)

    @cached_property
    def values(self) -> dict[Hashable, int]:
        """The entries that are numbers, truth values or dates, by their meaning."""
        found = _unshared([meaning(entry, order=self.order) for entry in self.entries])
        return {value: i for value, i in found.items() if not isinstance(value, str)}

    @cached_property
    def word_ids(self) -> dict[str, int]:
        return {folded(word): i for i, word in enumerate(self.entries, UNKNOWN + 1)}

    def place(self, text: str, mark: str | None = None, order: str | None = None) -> int:
        """Return the position of a spelled text, or -1."""
        found = self.exact.get(text)
        if found is None:
            found = self.loose.get(folded(text))
        if found is None and self.values:
            found = self.values.get(meaning(text, mark, order or self.order))
        return -1 if found is None else found

    def places(self, cells: Cells) -> HostArray:
        """Return the position of each distinct text of a column, or -1."""
        texts, codes = cells.distinct
        found = [self.exact.get(text, -1) for text in texts]
        others = [i for i, text in enumerate(texts) if text and found[i] < 0]
        order = None
        if others and any(self._may_be_a_known_date(texts[i]) for i in others):
            order = self.order and (own_order(texts) or self.order)
            order = cells.notation.options.dates or order or cells.date_order(texts, codes)
        for i in others:
            found[i] = self.place(texts[i], cells.notation.mark, order)
        return np.array(found, np.int64)

    def exact_places(self, cells: Cells) -> HostArray | None:
        """Let Polars place each row of a column in which every cell is a gap or an exact entry."""
        column = cells.columns[0]
        if cells.missing or not is_polars_text(column) or "" in self.exact:
            return None
        places = column.cast(self._enum, strict=False).to_physical()
        if places.null_count() > column.null_count():
            return None
        found: HostArray = np.nan_to_num(places.to_numpy(), nan=-1)
        return found.astype(np.int64)

    @cached_property
    def _enum(self) -> Any:
        import polars as pl

        return pl.Enum(list(self.exact))

    def _may_be_a_known_date(self, text: str) -> bool:
        return self._has_dates and any(date in self.values for date in date_readings(text).values())

    @cached_property
    def _has_dates(self) -> bool:
        return any(isinstance(value, datetime) for value in self.values)


class Vocabularies:
    """Keeps each layer's indexes from feed to feed, for as long as its entries stay the same."""

    def __init__(self) -> None:
        self._by_layer: dict[str, Vocabulary] = {}

    def of(self, layer: str, entries: Sequence[str]) -> Vocabulary:
        kept = self._by_layer.get(layer)
        if kept is None or kept.entries is not entries:
            kept = self._by_layer[layer] = Vocabulary(entries)
        return kept


def _unshared(keys: list[Key]) -> dict[Key, int]:
    counts = Counter(keys)
    return {key: i for i, key in enumerate(keys) if counts[key] == 1}
