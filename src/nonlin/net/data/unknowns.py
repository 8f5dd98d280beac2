"""Notices when a feed has far more unknown categories or words than the training data had."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from nonlin.net.data.learning import Learned
from nonlin.net.data.vocabulary import Vocabulary

_EXAMPLES = 1000  # the most that are counted by name
_PANDAS_GAPS = ("NA", "N/A", "n/a", "None", "null", "NULL", "NaN", "nan")


class Unknowns:
    """One layer's counts over one pass."""

    def __init__(self, encoding: str, learned: Learned, vocabulary: Vocabulary) -> None:
        self._encoding, self._learned, self._vocabulary = encoding, learned, vocabulary
        self._total = self._unknown = self._gaps = 0
        self._examples = Counter[str]()

    def add(self, total: int, unknown: Iterable[str] | Mapping[str, int], gaps: int = 0) -> None:
        counts = Counter(unknown)
        self._total, self._unknown = self._total + total, self._unknown + counts.total()
        self._gaps += gaps
        if len(self._examples) < _EXAMPLES:
            self._examples.update(counts)

    def complaint(self, training: bool) -> str | None:
        """Describe the unknown values, unless chance can explain their number.

        For new data, the yardstick allows for values that are rare. In training it does not, since
        a vocabulary from a smaller trial is then the likely cause.
        """
        usual = self._learned.unknown if training else self._learned.novel
        if usual is None:  # a given vocabulary, or one from a version 1 checkpoint
            usual = 0.1 if self._encoding == "words" else 0
        if self._unknown <= (min(2 * usual, (1 + usual) / 2) + 0.05) * self._total + 1.5:
            return None
        examples = ", ".join(f"{text!r:.40}" for text, _ in self._examples.most_common(3))
        known = ", ".join(f"{text!r:.40}" for text in self._vocabulary.entries[:3])
        return (
            f"{self._unknown} of {self._total} {self._encoding} are unknown, such as {examples} "
            f"(it knows {known})"
        )

    def lost_to_pandas(self) -> str | None:
        """Return a category that pandas would have turned into the gaps that this feed has."""
        found = (word for word in _PANDAS_GAPS if self._gaps and word in self._vocabulary.exact)
        return next(found, None)
