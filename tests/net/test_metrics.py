"""Validation layers, across batches, with weights and ties."""

from itertools import combinations

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, brier_score_loss, roc_auc_score

from nonlin import net
from tests.net.graphs import ids, normal


def figure(type, dtype="float64", **feed):
    graph = net.Graph()
    for name, column in feed.items():
        is_ids = name == "query" or (
            name == "label" and type in ("classification-error", "brier-score")
        )
        size = None if name == "query" else 2 if is_ids or np.ndim(column) == 2 else 1
        graph.data(name, size=size, ids=is_ids)
    graph.add(type, "figure", *feed)
    return net.Network(graph, dtype=dtype).evaluate(feed, batch_size=16)["figure"]


@pytest.mark.parametrize("seed", range(3))
def test_auc_and_error_agree_with_scikit_learn(seed):
    score, label, w = normal(99, 2, seed=seed).round(1), ids(99, 2, seed), ids(99, 4, seed + 9) / 3
    expected = roc_auc_score(label, score[:, 1], sample_weight=w)
    assert figure("auc-validation", score=score, label=label, w=w) == pytest.approx(expected, 1e-13)
    expected = 1 - accuracy_score(label, score.argmax(1), sample_weight=w)
    assert figure("classification-error", score=score, label=label, w=w) == pytest.approx(expected)


def test_the_brier_score_agrees_with_scikit_learn():
    p, label, w = 1 / (1 + np.exp(normal(99))), ids(99, 2), ids(99, 4, 9) / 3
    got = figure("brier-score", score=np.stack([1 - p, p], 1).reshape(99, 2), label=label, w=w)
    assert got == pytest.approx(2 * brier_score_loss(label, p.ravel(), sample_weight=w))


def test_auc_without_a_class_or_with_a_nan():
    assert np.isnan(figure("auc-validation", score=[1, 2], label=[1, 1]))
    assert np.isnan(figure("auc-validation", score=[np.nan, 2], label=[0, 1]))
    with pytest.raises(net.DataError, match=r"row 1: 2 .* must be 0 or 1"):
        figure("auc-validation", score=[1, 2], label=[1, 2])


@pytest.mark.parametrize("grades", [2, 5, 80])
def test_pnpair_agrees_with_counting_pairs(grades):
    score, label = normal(90).round(1), ids(90, grades, seed=1) / 2
    query, w = ids(90, 4, seed=2) + 2**60, normal(90, seed=3) ** 2
    totals = {-1: 0, 0: 0, 1: 0}
    for i, j in combinations(range(90), 2):
        if query[i] == query[j]:
            totals[np.sign((score[i] - score[j]) * (label[i] - label[j]))] += (w[i] + w[j]) / 2
    got = figure("pnpair-validation", score=score, label=label, query=query, w=w)
    assert got == pytest.approx(totals[1] / totals[-1], 1e-12)


def test_pnpair_divides_by_one_if_no_pair_is_discordant():
    assert figure("pnpair-validation", score=[1, 2, 3], label=[0, 1, 2], query=[7] * 3) == 3


def test_query_ids_that_float32_would_merge_are_refused():
    with pytest.raises(net.DataError, match="ids = true"):
        figure("pnpair-validation", "float32", score=[1, 2], label=[0, 1], q=[2**24, 2**24 + 1])
