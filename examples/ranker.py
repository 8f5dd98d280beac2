"""Learns from pairs which of two patients' diabetes progresses further, with one tower used twice.

The data is scikit-learn's copy of the diabetes study of Efron, Hastie, Johnstone and Tibshirani.
"""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from nonlin import net


def tower(graph, side):
    """Both towers name the same parameters, so they share them."""
    patient = {"layer": graph.data(side, size=10), "parameter": "hidden.w"}
    hidden = graph.fc(f"{side}_hidden", patient, size=16, activation="silu", bias="hidden.bias")
    return graph.fc(f"{side}_score", {"layer": hidden, "parameter": "score.w"}, size=1, bias=False)


def ranker():
    graph = net.Graph()
    left, right = tower(graph, "left"), tower(graph, "right")
    graph.rank_cost("cost", left, right, graph.data("left_wins", size=1))
    query = graph.data("query", ids=True)
    graph.pnpair_validation("pnpair", left, graph.data("progression", size=1), query)
    return graph


def pairs(x, y, random, count):
    """Patients are compared within a query, which here is their sex."""
    query = (x[:, 1] > 0).astype(int)
    a, b = random.integers(len(x), size=(2, count))
    a, b = a[query[a] == query[b]], b[query[a] == query[b]]
    return {"left": x[a], "right": x[b], "left_wins": (np.sign(y[a] - y[b]) + 1) / 2}


def main(seed=0):
    x, y = load_diabetes(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(x / x.std(0), y, random_state=seed)
    random = np.random.default_rng(seed)
    model = net.Network(ranker(), seed=seed)
    model.fit(pairs(x_train, y_train, random, 20_000), 3, 64, net.Adam(2e-3, weight_decay=1.0))
    test = {"left": x_test, "progression": y_test, "query": (x_test[:, 1] > 0).astype(int)}
    ratio = model.evaluate(test, "pnpair")["pnpair"]
    print(f"held-out pairs in the right order, for each in the wrong one: {ratio:.2f}")
    return ratio


if __name__ == "__main__":
    main()
