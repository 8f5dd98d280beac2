"""The estimators, by scikit-learn's own checks and beside its own."""

import numpy as np
import pytest
from sklearn import neural_network
from sklearn.utils.estimator_checks import parametrize_with_checks

import nonlin as nl
from nonlin.sklearn import MLPClassifier, MLPRegressor
from tests.net.graphs import classes, normal

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

QUICK = {"max_iter": 60, "learning_rate_init": 0.02, "hidden_layer_sizes": (16,)}
X, Y = classes(120).values()


def expected_failures(estimator):
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    why = "a row that is given twice draws two dropout masks, and one of weight 2 draws one"
    return dict.fromkeys(checks if estimator.dropout else (), why)


@parametrize_with_checks(
    [kind(**QUICK, dropout=p) for kind in (MLPClassifier, MLPRegressor) for p in (0.0, 0.1)],
    expected_failed_checks=expected_failures,
)
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("kind", "y", "options"),
    [
        (MLPClassifier, Y, {"solver": "sgd", "learning_rate": "invscaling", "momentum": 0}),
        (MLPClassifier, Y, {"solver": "sgd"}),
        (MLPClassifier, Y == 0, {"solver": "sgd", "activation": "logistic"}),
        (MLPClassifier, X[:, :3] > 0, {"solver": "sgd", "nesterovs_momentum": False}),
        (MLPRegressor, X[:, 0], {"epsilon": 1e-14, "activation": "tanh"}),
        (MLPRegressor, np.floor(X[:, 0] ** 2), {"solver": "sgd", "loss": "poisson"}),
        (MLPRegressor, X[:, :2], {"solver": "sgd"}),
    ],
)
def test_the_same_steps_as_scikit_learn(kind, y, options):
    options = {**options, "alpha": 0.5, "batch_size": 40, "shuffle": False, "warm_start": True}
    theirs = getattr(neural_network, kind.__name__)(**options, max_iter=1, random_state=0).fit(X, y)
    ours = kind(**options, max_iter=1).fit(X, y)
    ours.network_.trainer.state.optimizer.use(nl.net.SGD())  # forgets its moments, as theirs does
    ours._rate, ours.t_, theirs.t_ = ours.learning_rate_init, 0, 0
    for mine, other in zip(
        ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True
    ):
        mine[...] = other
    for model in (ours, theirs):
        model.set_params(max_iter=3).fit(X, y)
    np.testing.assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=1e-8)
    assert ours.loss_ == pytest.approx(theirs.loss_, 0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "mish", "dropout": 0.2},
        {"activation": nl.get("elu", alpha=0.5), "solver": "lbfgs"},
        {"solver": "sgd", "learning_rate": "adaptive", "learning_rate_init": 0.2},
        {"early_stopping": True, "validation_fraction": 0.3, "batch_size": 16},
    ],
)
def test_it_learns(options):
    names = np.array(["ant", "bee", "cow"])
    model = MLPClassifier(**{**QUICK, **options}, random_state=0).fit(X, names[Y])
    x, y = classes(200, seed=1).values()
    assert model.score(x, names[y]) > 0.85


def test_dropout_acts_in_training_only():
    plain, dropping = (MLPRegressor(max_iter=2, dropout=p, random_state=0) for p in (0, 0.5))
    assert plain.fit(X, normal(120)).loss_ < dropping.fit(X, normal(120)).loss_
    assert (dropping.predict(X) == dropping.predict(X)).all()


def test_with_dropout_a_weight_counts_as_repeats_on_average():
    x, y, weights = np.ones((200, 1)), np.arange(200) % 2, 1 + 3 * (np.arange(200) % 2)
    model = MLPClassifier(**QUICK, dropout=0.1, random_state=0)
    for data in ((x, y, weights), (x.repeat(weights, 0), y.repeat(weights))):
        assert model.fit(*data).predict_proba(x[:1])[0, 1] == pytest.approx(0.8, abs=0.03)
