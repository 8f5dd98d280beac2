"""Draws the pairs that a ranker trains on from a plain table of queries, grades and features."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nonlin.net.data.batches import Batch, Dataset, Fed, chosen
from nonlin.net.data.roles import Ranking
from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError


class Pairs(Dataset):
    """Each row, with a partner of another grade from its query. Each epoch draws new partners."""

    def __init__(
        self,
        rows: Batch,
        checked_by: object,
        ranking: Ranking,
        dtype: np.dtype[np.floating] | type,
        random: np.random.Generator | None = None,
    ) -> None:
        self._rows, self._ranking, self._dtype = rows, ranking, dtype
        grades, self._queries = (rows[n].values.ravel() for n in (ranking.grade, ranking.query))
        others = partners(self._queries, grades, random or np.random.default_rng(0))
        wins = (np.sign(grades.astype(float) - grades[others]) + 1) / 2
        self.has_pairs = bool((wins != 0.5).any())
        label = (wins if ranking.scored_is_left else 1 - wins).astype(dtype)
        tower = {other: rows[own].take(others) for other, own in ranking.counterparts.items()}
        label_rows = Fed(label if label.dtype.kind == "i" else label[:, None])
        super().__init__({**rows, **tower, ranking.label: label_rows}, checked_by)

    def parts(self, random: np.random.Generator | None = None) -> Iterator[Dataset]:
        yield self if random is None else self._of(self._rows, random)

    def split(self, fraction: float, random: np.random.Generator) -> tuple[Dataset, Dataset]:
        """Hold out whole queries."""
        distinct, queries = np.unique(self._queries, return_inverse=True)
        held = chosen(len(distinct), fraction, random)[queries]
        if len(distinct) == 1:
            held = chosen(self.samples, fraction, random)
        rest, part = (
            self._of({name: fed.take(np.flatnonzero(mask)) for name, fed in self._rows.items()})
            for mask in (~held, held)
        )
        return rest, part

    def check_learnable(self) -> None:
        if self.samples and not self.has_pairs:
            raise DataError("no query has rows of different grades, so there is nothing to rank")

    def _of(self, rows: Batch, random: np.random.Generator | None = None) -> Pairs:
        return Pairs(rows, self.checked_by, self._ranking, self._dtype, random)


def partners(queries: HostArray, grades: HostArray, random: np.random.Generator) -> HostArray:
    """Pick for each row one of another grade in its query, or the row itself if there is none."""
    order = np.lexsort((grades, queries))
    new_query = np.append(True, queries[order][1:] != queries[order][:-1])[: len(order)]
    new_grade = new_query | np.append(True, grades[order][1:] != grades[order][:-1])[: len(order)]
    (start, count), (tie_start, ties) = _runs(new_query), _runs(new_grade)
    drawn = start + random.integers(np.maximum(count - ties, 1))
    drawn = np.where(count > ties, drawn + ties * (drawn >= tie_start), np.arange(len(order)))
    others = np.empty_like(order)
    others[order] = order[drawn]
    return others


def _runs(first: HostArray) -> tuple[HostArray, HostArray]:
    """From a mask of where runs begin, return the start and the length of each element's run."""
    starts = np.flatnonzero(first)
    lengths = np.diff(starts, append=len(first))
    return starts.repeat(lengths), lengths.repeat(lengths)
