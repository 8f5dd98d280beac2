"""The estimators, by scikit-learn's own checks and beside its own."""

import pickle
import re

import numpy as np
import pytest
from sklearn import neural_network
from sklearn.utils.estimator_checks import parametrize_with_checks

import nonlin as nl
from nonlin.net.train.loop import Trainer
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


def fitted(kind=MLPRegressor, y=X[:, 0], **options):
    return kind(**{**QUICK, "max_iter": 3, "random_state": 0, **options}).fit(X, y)


def by_hand(model, activation=lambda x: np.maximum(x, 0)):
    (first, last), biases = model.coefs_, model.intercepts_
    return (activation(X @ first + biases[0]) @ last + biases[1])[:, 0]


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.coefs_.__setitem__(0, normal(5, 16)),
        lambda m: m.intercepts_.__setitem__(-1, [7.0]),
        lambda m: m.coefs_[1].fill(2),
        lambda m: setattr(m, "coefs_", (normal(5, 16), normal(16, 1))),
        lambda m: setattr(m.network_.parameters["output.w0"], "value", 3),
        lambda m: m.network_.fit({"x": X, "y": X[:, 1], "weight": np.ones(len(X))}),
    ],
)
def test_the_weights_can_be_changed_by_any_route(change):
    model = fitted()
    before = model.predict(X)
    change(model)
    copy = pickle.loads(pickle.dumps(model))
    assert not np.allclose(model.predict(X), before)
    for each in (model, copy):
        np.testing.assert_allclose(each.predict(X), by_hand(model), atol=1e-12)


def test_units_can_be_pruned_and_wrong_weights_are_refused():
    model = fitted()
    model.coefs_ = [model.coefs_[0][:, :9], model.coefs_[1][:9]]
    with pytest.raises(ValueError, match=r"hidden0.bias.* shape"):
        model.predict(X)
    model.intercepts_[0] = model.intercepts_[0][:9]
    np.testing.assert_allclose(model.predict(X), by_hand(model), atol=1e-12)
    with pytest.raises(ValueError, match="hidden_layer_sizes"):
        model.partial_fit(X, X[:, 0])
    with pytest.raises(AttributeError):
        model.network_ = None


def test_a_new_activation_is_used_at_once():
    model = fitted().set_params(activation="tanh")
    np.testing.assert_allclose(model.predict(X), by_hand(model, np.tanh), atol=1e-12)


SGD, STALLING = {"solver": "sgd"}, {"max_iter": 30, "tol": 1}
CHANGES = {  # for each key, the options under which it matters, and another value
    "activation": ({}, "tanh"),
    "alpha": ({}, 1),
    "batch_size": ({}, 7),
    "beta_1": ({}, 0.5),
    "beta_2": ({}, 0.5),
    "dropout": ({}, 0.5),
    "early_stopping": ({}, True),
    "epsilon": ({}, 0.1),
    "hidden_layer_sizes": ({}, (3,)),
    "learning_rate": (SGD, "invscaling"),
    "learning_rate_init": ({}, 0.001),
    "loss": ({}, "poisson"),
    "max_fun": ({"solver": "lbfgs"}, 1),
    "max_iter": ({}, 1),
    "momentum": (SGD, 0.1),
    "n_iter_no_change": (STALLING, 1),
    "nesterovs_momentum": (SGD, False),
    "power_t": ({**SGD, "learning_rate": "invscaling"}, 0.1),
    "random_state": ({"batch_size": 16}, 1),
    "shuffle": ({"batch_size": 16}, False),
    "solver": ({}, "lbfgs"),
    "tol": (STALLING, 0),
    "validation_fraction": ({"early_stopping": True}, 0.5),
    "verbose": ({"solver": "lbfgs"}, True),
    "warm_start": ({}, False),
}


@pytest.mark.parametrize("key", MLPRegressor().get_params())
def test_every_parameter_takes_effect_on_a_warm_start_or_raises(key, capsys):
    (options, value), y = CHANGES[key], abs(X[:, 0])
    same, changed = (fitted(y=y, **options, warm_start=True) for _ in range(2))
    changed.set_params(**{key: value})
    if key == "hidden_layer_sizes":
        with pytest.raises(ValueError, match=key):
            changed.fit(X, y)
    else:
        difference = same.fit(X, y).predict(X) - changed.fit(X, y).predict(X)
        assert abs(difference).max() > 1e-6 or "Iteration" in capsys.readouterr().out


def test_partial_fit_follows_a_new_learning_rate():
    model = fitted()
    before = model.predict(X)
    model.set_params(learning_rate_init=1e-12).partial_fit(X, X[:, 0])
    np.testing.assert_allclose(model.predict(X), before, atol=1e-9)


@pytest.mark.parametrize("rest", [Y, Y * 0, np.arange(120) // 2, np.arange(120)])
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_early_stopping_takes_a_class_of_one_row(rest):
    model = fitted(MLPClassifier, [999, *rest[1:]], early_stopping=True)
    assert model.classes_[-1] == 999
    assert len(model.validation_scores_) == 3


def test_one_random_state_gives_one_network_in_either_dtype_and_in_scikit_learn():
    options = {"solver": "lbfgs", "max_iter": 5, "random_state": 3}
    theirs = neural_network.MLPClassifier(**options).fit(X, Y).predict_proba(X)
    for dtype, tolerance in ((np.float64, 1e-9), (np.float32, 1e-4)):
        ours = MLPClassifier(**options).fit(X.astype(dtype), Y)
        np.testing.assert_allclose(ours.predict_proba(X), theirs, atol=tolerance)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_ctrl_c_leaves_a_fitted_model(early_stopping, monkeypatch):
    expected, epoch = fitted(max_iter=2, early_stopping=early_stopping), Trainer.epoch

    def interrupted(trainer, *arguments):
        if len(trainer.state.history) == 2:
            raise KeyboardInterrupt
        return epoch(trainer, *arguments)

    monkeypatch.setattr(Trainer, "epoch", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        model = fitted(max_iter=9, early_stopping=early_stopping)
    for name in ("n_iter_", "loss_curve_", "best_loss_", "validation_scores_"):
        assert getattr(model, name) == getattr(expected, name)
    assert (model.predict(X) == expected.predict(X)).all()


def test_a_pickle_names_only_the_versioned_entry_point_and_trains_on():
    model = fitted(solver="sgd", learning_rate="invscaling", batch_size=16, dropout=0.1)
    for stored in (model, model.network_, MLPClassifier()):
        assert set(re.findall(rb"c(nonlin\.\S+)", pickle.dumps(stored, 0))) == {b"nonlin.pickling"}
    copy = pickle.loads(pickle.dumps(model))
    for each in (model, copy):
        each.partial_fit(X, X[:, 0])
    np.testing.assert_allclose(copy.predict(X), model.predict(X), atol=1e-14)
