"""Held-out fractions and shrinkage."""

import numpy as np
import pytest

from nonlin import net
from tests.net.graphs import normal

X = normal(400, 6)
FEED = {"x": X, "t": 2 * X[:, 0] + 0.1 * normal(400, seed=1).ravel()}


def linear(**weights):
    graph = net.Graph()
    graph.square_error("cost", graph.fc("y", graph.data("x", size=6)), graph.data("t", size=1))
    graph.parameter("y.w0", **weights)
    return net.Network(graph)


def test_shrinkage_holds_useless_weights_at_zero():
    for shrinkage, zeros in [(0, 0), (1, 5)]:
        model = linear(shrinkage=shrinkage)
        model.fit(FEED, 40, 8, net.Adam(0.01))
        weights = model.parameters["y.w0"].value.ravel()
        assert (np.count_nonzero(weights == 0), weights[0]) == (zeros, pytest.approx(2, 0.1))


def test_a_fraction_is_held_out_of_training():
    model = linear()
    (epoch,) = model.fit(FEED, 1, 1, net.SGD(0), validation=0.25)
    assert model.trainer.state.optimizer.steps == 300
    whole = 0.75 * epoch.train["cost"] + 0.25 * epoch.validation["cost"]
    assert whole == pytest.approx(model.evaluate(FEED)["cost"], 1e-5)
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.fit(FEED, validation=20)
