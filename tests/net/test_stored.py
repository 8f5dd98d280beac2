"""A network and an estimator that commit e91e34b pickled still open, predict and train."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import nonlin as nl
from nonlin import net
from nonlin.sklearn import MLPClassifier
from tests.net.graphs import classes, classifier

STORED = Path(__file__).with_name("data") / "unversioned.pickle"
FEED = classes(30)


def made():
    """`STORED` holds these two, and then `results` of them."""
    network = net.Network(classifier(size=3, activation=nl.get("elu", alpha=0.5), drop_rate=0.2))
    network.fit(FEED, 2, 8)
    options = {"solver": "sgd", "learning_rate": "invscaling", "batch_size": 8, "dropout": 0.1}
    return network, MLPClassifier((3,), "mish", **options, max_iter=2).fit(*FEED.values())


def results(network, estimator):
    found = [network.predict(FEED), estimator.predict_proba(FEED["x"])]
    network.fit(FEED, 1, 8)
    estimator.partial_fit(*FEED.values())
    return [*found, network.predict(FEED), *estimator.coefs_]


@pytest.mark.parametrize("pickled_again", [False, True])
def test_they_go_on_as_they_would_have(pickled_again):
    things, expected = pickle.loads(STORED.read_bytes())
    things = pickle.loads(pickle.dumps(things)) if pickled_again else things
    for found, wanted in zip(results(*things), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=5 * np.finfo(found.dtype).eps)
