"""Exact ranking metrics, on the host, in n log n."""

from __future__ import annotations

import numpy as np

from nonlin.net.devices import HostArray


def auc(scores: HostArray, labels: HostArray, weights: HostArray) -> float:
    """Return the area under the ROC curve. Ties count a half. It is NaN if a class is absent."""
    _, ranks = np.unique(scores, return_inverse=True)
    positive, negative = np.bincount(ranks, weights * labels), np.bincount(ranks, weights * ~labels)
    pairs = positive.sum() * negative.sum()
    if not pairs or np.isnan(scores).any():
        return float("nan")
    return float(positive @ (negative.cumsum() - negative / 2) / pairs)


def ndcg(scores: HostArray, grades: HostArray, queries: HostArray, depth: int = 10) -> float:
    """Return the mean NDCG of each query's first `depth` rows, with the grade as the gain.

    Tied scores share their gains. A query with no positive grade is left out.
    """
    if np.isnan(scores).any():
        return float("nan")
    gains, groups = np.maximum(grades, 0, dtype=float), np.unique(queries, return_inverse=True)[1]
    found, ideal = (_discounted_gain(by, gains, groups, depth) for by in (scores, gains))
    return float(np.mean(found[ideal > 0] / ideal[ideal > 0])) if ideal.any() else float("nan")


def _discounted_gain(by: HostArray, gains: HostArray, groups: HostArray, depth: int) -> HostArray:
    order = np.lexsort((-by, groups))
    by, gains, groups = by[order], gains[order], groups[order]
    rank = np.arange(len(groups)) - np.searchsorted(groups, groups)
    ties = np.append(0, ((by[1:] != by[:-1]) | (rank[1:] == 0)).cumsum())
    shared = (np.bincount(ties, gains) / np.bincount(ties))[ties]
    return np.bincount(groups, shared * (rank < depth) / np.log2(rank + 2))


def pair_ratio(
    scores: HostArray, labels: HostArray, queries: HostArray, weights: HostArray
) -> float:
    """Return concordant over discordant pairs within each query, each weighing (wᵢ + wⱼ)/2."""
    if np.isnan(scores).any():
        return float("nan")
    grades = np.unique(labels, return_inverse=True)[1]
    concordant = _rising_pairs(scores, grades, queries, weights)
    return concordant / (_rising_pairs(-scores, grades, queries, weights) or 1)


def _rising_pairs(
    scores: HostArray, grades: HostArray, queries: HostArray, weights: HostArray
) -> float:
    """Return the weight of the pairs in which the higher score has the higher grade.

    Rows are put in order of score, with tied ones in falling grade so that they never count.
    Each pair is then counted at the highest bit in which its grades differ.
    """
    order = np.lexsort((-grades, scores, queries))
    grades, weights = grades[order], weights[order]
    groups = np.unique(queries[order], return_inverse=True)[1]
    total = 0.0
    for bit in reversed(range(int(grades.max(initial=0)).bit_length())):
        high = (grades >> bit) & 1
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        ends = np.append(starts[1:], len(groups))
        highs, lows = (np.append(0, side.cumsum()) for side in (high, 1 - high))
        partners = np.where(high, lows[:-1] - lows[starts][groups], highs[ends][groups] - highs[1:])
        total += float(weights @ partners) / 2
        split = 2 * groups + high
        order = np.argsort(split, kind="stable")
        grades, weights = grades[order], weights[order]
        groups = (np.diff(split[order], prepend=-1) != 0).cumsum() - 1
    return total
