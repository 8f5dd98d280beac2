"""`accuracy="fast"` keeps its own bound, and is otherwise the same function."""

import pickle

import numpy as np
import pytest

import nonlin as nl
from nonlin import net
from nonlin.bounds import FAST as BOUND
from nonlin.formulas.fast import BODIES
from tests.oracle import inputs, reference
from tests.oracle.bounds import ulp, widen
from tests.support.instruction_sets import on_every_isa

X = np.linspace(-30, 30, 601, dtype=np.float32)

every_form = pytest.mark.parametrize("name", BODIES)


@every_form
@inputs.judged(quick=inputs.SINGLE)
@np.errstate(all="ignore")
def test_the_bound(name, dtype):
    x = np.append(inputs.dense(dtype), np.linspace(-20, 20, 100_001).astype(dtype))
    truth = reference.function(name)(widen(x))
    allowed = BOUND * np.maximum(1, abs(truth)) + (ulp(truth, dtype) / 2 if x.itemsize == 2 else 0)
    finite = np.isfinite(truth)
    for isa, y in on_every_isa(nl.get(name, accuracy="fast"), x).items():
        assert (abs(widen(y) - truth) < allowed)[finite].all(), isa
        np.testing.assert_array_equal(widen(y)[~finite], truth[~finite], err_msg=isa)


@every_form
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_limits_are_exact(name, dtype):
    ends = np.array([-np.inf, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(nl.get(name, accuracy="fast")(ends), nl.get(name)(ends))


@every_form
def test_the_derivatives_are_the_accurate_ones(name):
    fast, full = nl.get(name, accuracy="fast"), nl.get(name)
    assert fast is not full
    np.testing.assert_array_equal(fast.backward(X, X), full.backward(X, X))
    np.testing.assert_array_equal(fast.grad.grad(X), full.grad.grad(X))


@pytest.mark.parametrize("beta", [0.25, 3, -2])
def test_a_parameter(beta):
    fast, truth = nl.get("softplus", accuracy="fast", beta=beta), nl.softplus(widen(X), beta)
    assert (abs(fast(X) - truth) < BOUND * np.maximum(1 / abs(beta), abs(truth))).all()
    assert fast.backward(X, X, wrt="beta") == nl.softplus.backward(X, X, beta, wrt="beta")


def test_which_function_is_found():
    fast = nl.get("gelu", accuracy="fast")
    assert nl.get("gelu", accuracy="full") is nl.gelu
    assert nl.get("hf:gelu", accuracy="fast") is fast is pickle.loads(pickle.dumps(fast))
    assert nl.get("relu", accuracy="fast") is nl.relu
    assert nl.get("softmax", accuracy="fast") is nl.softmax
    with pytest.raises(ValueError, match="accuracy must be 'full' or 'fast', not 'quick'"):
        nl.get("gelu", accuracy="quick")


def test_a_users_parameter_may_be_called_accuracy(monkeypatch):
    own = nl.activation(lambda x, accuracy=1.0: x * accuracy)
    monkeypatch.setitem(nl.functions.registry._REGISTERED, "scaled", own)
    assert nl.get("scaled", accuracy=3)(2.0) == 6


def test_a_checkpoint_keeps_it(tmp_path):
    graph = net.Graph()
    graph.fc("y", graph.data("x", size=1), size=50, activation=nl.get("gelu", accuracy="fast"))
    model, feed = net.Network(graph), {"x": X[:, None]}
    model.save(tmp_path / "model")
    again = net.load(tmp_path / "model")
    np.testing.assert_array_equal(again.predict(feed, "y"), model.predict(feed, "y"))
