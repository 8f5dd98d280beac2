"""The figures of each task agree with scikit-learn's."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import dummy, metrics

from nonlin import net
from tests.net.graphs import ids, normal

WEIGHTS = ids(90, 4, seed=5) + 0.5


def scores(cost, output, **others):
    graph = net.Graph()
    graph.addto("y", graph.data("output", size=output.shape[1]))
    for name, column in others.items():
        is_ids = column.dtype.kind == "i"
        graph.data(
            name, size=output.shape[1] if name == "label" else None if is_ids else 1, ids=is_ids
        )
    graph.add(cost, "cost", "y", *others)
    return net.Network(graph, dtype="float64").score({"output": output, **others})


def test_regression():
    output, truth = normal(90, 1), normal(90, 1) + normal(90, 1, seed=1)
    found = scores("square_error", output, label=truth, weight=WEIGHTS)
    guess = dummy.DummyRegressor().fit(truth, truth, WEIGHTS).predict(truth)
    for figures, predicted in [(found, output), (found.constant, guess)]:
        functions = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
        expected = [each(truth, predicted, sample_weight=WEIGHTS) for each in functions]
        assert [figures[name] for name in ("rmse", "mae", "r2")] == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_classification(classes):
    p, truth = softmax(normal(90, classes), 1), ids(90, classes)
    found = scores("multi-class-cross-entropy", p, label=truth, weight=WEIGHTS)
    guess = dummy.DummyClassifier().fit(p, truth, WEIGHTS).predict_proba(p)
    for figures, q in [(found, p), (found.constant, guess)]:
        expected = {
            "accuracy": metrics.accuracy_score(truth, q.argmax(1), sample_weight=WEIGHTS),
            "log_loss": metrics.log_loss(truth, q, sample_weight=WEIGHTS),
        }
        if classes == 2:
            expected["auc"] = metrics.roc_auc_score(truth, q[:, 1], sample_weight=WEIGHTS)
        assert figures == pytest.approx(expected)
    np.testing.assert_array_equal(found.confusion, metrics.confusion_matrix(truth, p.argmax(1)))
    assert "true \\ predicted" in str(found)


def test_ranking_with_ties():
    output, grades = normal(90, 1).round(1), ids(90, 4) * 1.0
    found = scores("pnpair-validation", output, grade=grades, query=np.arange(90) % 6)
    for figure, by in [(found["ndcg"], output), (found.constant["ndcg"], 0 * output)]:
        by_query = grades.reshape(15, 6).T, by.reshape(15, 6).T
        assert figure == pytest.approx(metrics.ndcg_score(*by_query, k=10))
