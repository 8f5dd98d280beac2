"""Finds the places of texts in a list of labels, categories or words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from nonlin.net.data.cells import folded, spelled

UNKNOWN = 0  # the id of a category or a word that is not in the vocabulary


class Vocabulary:
    """Each index is built when it is first used."""

    def __init__(self, entries: Sequence[str]) -> None:
        self.entries = entries

    @cached_property
    def exact(self) -> dict[str, int]:
        """Entries are read as cells are, so that "2.0" in a config finds 2.0 in a table."""
        return {spelled(entry): i for i, entry in enumerate(self.entries)}

    @cached_property
    def loose(self) -> dict[str, int]:
        """By folded spelling, less the entries which that does not tell apart."""
        keys = [folded(spelled(entry)) for entry in self.entries]
        counts = Counter(keys)
        return {key: i for i, key in enumerate(keys) if counts[key] == 1}

    @cached_property
    def word_ids(self) -> dict[str, int]:
        return {folded(word): i for i, word in enumerate(self.entries, UNKNOWN + 1)}

    def place(self, text: str) -> int:
        """Its own, or else that of the one entry in another letter case, or else -1."""
        found = self.exact.get(text)
        return self.loose.get(folded(text), -1) if found is None else found


class Vocabularies:
    """Keeps each layer's indexes from feed to feed, for as long as its entries stay."""

    def __init__(self) -> None:
        self._by_layer: dict[str, Vocabulary] = {}

    def of(self, layer: str, entries: Sequence[str]) -> Vocabulary:
        kept = self._by_layer.get(layer)
        if kept is None or kept.entries is not entries:
            kept = self._by_layer[layer] = Vocabulary(entries)
        return kept
