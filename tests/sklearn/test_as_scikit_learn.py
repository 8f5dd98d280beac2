"""scikit-learn's own tests of its perceptrons, run from its package with our classes in place."""

import inspect
from itertools import product

import pytest
from sklearn.neural_network.tests import test_mlp

import nonlin.sklearn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

READ_PRIVATE_NAMES = {
    "test_adaptive_learning_rate",
    "test_gradient",
    "test_learning_rate_warmstart",
    "test_n_iter_no_change",
    "test_n_iter_no_change_inf",
}


def cases():
    """Each test with each combination of its parameters."""
    for name, test in inspect.getmembers(test_mlp, inspect.isfunction):
        if not name.startswith("test_") or name in READ_PRIVATE_NAMES:
            continue
        marks = [mark for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"]
        choices = [
            [dict(zip(keys.split(","), row if "," in keys else [row], strict=True)) for row in rows]
            for keys, rows in (mark.args for mark in marks)
        ]
        for i, parts in enumerate(product(*choices)):
            given = {key.strip(): value for part in parts for key, value in part.items()}
            yield pytest.param(test, given, id=f"{name}-{i}")


def ours(value):
    is_estimator = isinstance(value, type) and value.__name__ in nonlin.sklearn.__all__
    return getattr(nonlin.sklearn, value.__name__) if is_estimator else value


@pytest.fixture
def global_random_seed():
    return 42


@pytest.mark.parametrize(("test", "given"), list(cases()))
def test_scikit_learns_own(test, given, monkeypatch, request):
    for name in nonlin.sklearn.__all__:
        monkeypatch.setattr(test_mlp, name, getattr(nonlin.sklearn, name))
    raises = pytest.raises
    monkeypatch.setattr(pytest, "raises", lambda error, match=None: raises(error))  # other words
    test(
        *(
            ours(given[name]) if name in given else request.getfixturevalue(name)
            for name in inspect.signature(test).parameters
        )
    )
