"""A row formula agrees with its own NumPy source, and its gradients with finite differences."""

import numpy as np
import pytest

import nonlin as nl
from tests.functions.test_softmax import SCHEDULES
from tests.support.layouts import assert_same_bits, normal
from tests.support.row_formulas import assert_agrees, random_formula

X, SKIP, DY = normal((3, 5, 20), np.float64, 1)
KEPT = {"axis": -1, "keepdims": True}


def my_norm(x, gain=1.0, eps=1e-6):
    return gain * x / np.sqrt(np.mean(x * x, **KEPT) + eps)


def add_and_norm(x, skip, gain=1.0):
    return x + skip, nl.rms_norm(x + skip, gain)


def moments(x, shift=0.0):
    return x.mean(-1), x.std(axis=-1, keepdims=True) + shift, x - x.max(**KEPT)


def margin(x, target, temperature=1.0):
    return temperature * nl.logsumexp(x / temperature) - target


def solu(x, temperature=1.0):
    return nl.layer_norm(x * nl.softmax(x, scale=temperature, where=x > -1))


def poly_norm(x, w=(0.3, 0.2, 0.1), bias=0.0):
    return sum(c * my_norm(x**power) for power, c in enumerate(w, 1)) + bias


def scaled_by_length(x):
    return x / np.sqrt(x.shape[-1])


EXAMPLES = {
    "a number": (my_norm, [X], {"gain": 1.5, "eps": 0.1}),
    "a value for each column": (my_norm, [X], {"gain": SKIP[0], "eps": abs(SKIP[1])}),
    "a value for each row": (my_norm, [X], {"gain": SKIP[:, :1], "eps": abs(SKIP[:, 1:2])}),
    "a value for each element": (my_norm, [X], {"gain": SKIP, "eps": abs(DY)}),
    "two inputs and two results": (add_and_norm, [X, SKIP], {"gain": DY[0]}),
    "an input that broadcasts": (add_and_norm, [X, SKIP[0]], {}),
    "results of three kinds": (moments, [X], {"shift": SKIP[:, :1]}),
    "a row's result that an argument widens": (moments, [X], {"shift": SKIP[0]}),
    "an input without the row's axis": (margin, [X, SKIP[:, 0]], {"temperature": 0.7}),
    "built-ins inside": (solu, [X], {"temperature": 0.5}),
    "coefficients": (poly_norm, [X], {"bias": SKIP[0]}),
    "only the length": (scaled_by_length, [X], {}),
    "one row": (moments, [X[0]], {}),
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_examples(example):
    assert_agrees(*EXAMPLES[example])


def check_random(seed):
    rng, (shape, axis) = np.random.default_rng(seed), [*SCHEDULES.values()][seed % len(SCHEDULES)]
    axes = np.atleast_1d(axis) % len(shape)
    per_row = [1 if i in axes else n for i, n in enumerate(shape)]
    per_column = [n if i in axes else 1 for i, n in enumerate(shape)]
    kinds = [(), per_row, per_column, shape]
    parameters = {name: rng.uniform(0.5, 1.5, kinds[rng.integers(4)]) for name in "ab"}
    assert_agrees(random_formula(seed), [rng.standard_normal(shape)], parameters, axis)


@pytest.mark.parametrize("seed", range(len(SCHEDULES)))
def test_random_formulas_on_every_schedule(seed):
    check_random(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(SCHEDULES), 8 * len(SCHEDULES)))
def test_more_random_formulas(seed):
    check_random(seed)


def test_arguments_broadcast_against_x_whatever_the_axis():
    got = nl.activation(my_norm)(X, gain=SKIP[0], axis=0)
    np.testing.assert_allclose(got, my_norm(X.T).T * SKIP[0])


def test_a_formula_may_declare_its_axis():
    centre = nl.activation(lambda x, axis=0: x - x.mean(axis=axis, keepdims=True))
    np.testing.assert_allclose(centre(X), X - X.mean(0), 1e-13, 1e-15)
    np.testing.assert_allclose(centre(X, 1), X - X.mean(1, keepdims=True), 1e-13, 1e-15)


def test_results_go_to_out_and_may_overwrite_an_input():
    function, x, skip = nl.activation(add_and_norm), X.copy(), SKIP.copy()
    expected = function(X, SKIP)
    function(x, skip, out=(skip, x))
    assert_same_bits(np.stack([skip, x]), np.stack(expected))


def test_a_result_without_a_gradient_counts_as_zero():
    function = nl.activation(add_and_norm)
    expected = function.backward(X, SKIP, (0 * DY, DY))
    np.testing.assert_allclose(function.backward(X, SKIP, (None, DY)), expected)
    with pytest.raises(TypeError, match="tuple of 2"):
        function.backward(X, SKIP, DY)


@pytest.mark.parametrize("inner", [nl.softmax, nl.log_softmax, nl.rms_norm, nl.gelu])
def test_a_backward_pass_is_a_formula_too_and_so_has_higher_derivatives(inner):
    def first(x, dy):
        return inner.backward(x, dy)

    def second(x, dy, ddx):
        return nl.activation(first).backward(x, dy, ddx, wrt="x")

    assert_agrees(second, [X, DY, SKIP], {})


def test_tied_maxima_share_the_gradient():
    top = nl.activation(lambda x: x.max(-1))
    np.testing.assert_array_equal(top.backward(np.array([1.0, 3, 3, 0]), 1.0), [0, 0.5, 0.5, 0])


@pytest.mark.parametrize(
    "source",
    [lambda x: x / x.sum(-1), lambda x: x.sum(-1) + x.sum(**KEPT), lambda x: x - nl.logsumexp(x)],
)
def test_a_missing_keepdims_is_refused(source):
    with pytest.raises(nl.FormulaError, match="keepdims=True"):
        nl.activation(source)


def test_other_refusals():
    with pytest.raises(nl.FormulaError, match="axis="):
        nl.activation(lambda x: nl.softmax(x, axis=0))
    with pytest.raises(nl.FormulaError, match="activation of its own"):
        nl.activation(my_norm, grad=lambda x: 1.0)
    with pytest.raises(TypeError, match=r"use \.backward"):
        _ = nl.activation(my_norm).grad
    assert not hasattr(nl.softmax, "grad")
    with pytest.raises(ValueError, match="temperature must be one number"):
        nl.activation(margin)(X, SKIP[:, 0], temperature=np.ones((5, 1)))
    with pytest.raises(ValueError, match="dy has shape"):
        nl.logsumexp.backward(X[:, :5], DY[0, :5], keepdims=True)
