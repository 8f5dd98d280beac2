"""rrelu and alpha_dropout: their distributions, their seeds and their gradients."""

import pickle

import numpy as np
import pytest
import torch

import nonlin as nl

X = np.random.default_rng(0).standard_normal(200_000)
both = pytest.mark.parametrize("function", [nl.rrelu, nl.alpha_dropout], ids=repr)


def test_rrelus_slopes_are_uniform_between_the_bounds():
    y = nl.rrelu(X, 0.1, 0.3, seed=7)
    np.testing.assert_array_equal(y[X > 0], X[X > 0])
    quantiles = np.quantile((y / X)[X < 0], np.linspace(0, 1, 11))
    np.testing.assert_allclose(quantiles, np.linspace(0.1, 0.3, 11), atol=1e-3)


@pytest.mark.parametrize("p", [0.0, 0.1, 0.5, 1.0])
def test_alpha_dropout_is_pytorchs_with_the_mask_of_dropout(p):
    y, kept = nl.alpha_dropout(X, p, seed=7), nl.dropout(np.ones_like(X), p, seed=7) != 0
    theirs = torch.nn.functional.alpha_dropout(torch.ones(1000).double(), p, training=True)
    low, high = theirs.min().item(), theirs.max().item()
    np.testing.assert_allclose(y[~kept], low, rtol=1e-12)
    np.testing.assert_allclose(nl.alpha_dropout(np.ones_like(X), p, seed=7)[kept], high, rtol=1e-12)
    assert (y.mean(), y.var()) == pytest.approx((0, float(p < 1)), abs=0.01)


@both
def test_the_seed_and_the_index_decide_the_noise(function):
    x = X[:600].reshape(20, 30)
    y = function(x, seed=1)
    for _ in range(3):  # The later calls are cached.
        np.testing.assert_array_equal(function(np.asfortranarray(x), seed=1), y)
        assert (function(x, seed=2) != y).any()
        assert (function(x) != function(x)).any()
    np.testing.assert_array_equal(function(torch.from_numpy(x), seed=1), y)


@both
def test_the_backward_pass_draws_the_same_noise(function):
    x, dy = X[:500], X[500:1000]
    slope = (function(x + 1e-7, seed=3) - function(x - 1e-7, seed=3)) / 2e-7
    np.testing.assert_allclose(function.backward(x, dy, seed=3), slope * dy, atol=1e-7)
    tensor = torch.tensor(x, requires_grad=True)
    function(tensor, seed=3).backward(torch.from_numpy(dy))
    np.testing.assert_allclose(tensor.grad, slope * dy, atol=1e-7)
    with pytest.raises(ValueError, match="seed"):
        function.backward(x, dy)


@both
def test_it_keeps_the_dtype_works_in_place_and_pickles(function):
    x = X[:100].astype(np.float16)
    expected = function(x, seed=1)
    assert function(x, seed=1, out=x) is x
    np.testing.assert_array_equal(x, expected, strict=True)
    assert pickle.loads(pickle.dumps(function)) is function


def test_bad_parameters_are_refused():
    with pytest.raises(ValueError, match="lower <= upper"):
        nl.rrelu(X, 0.5, 0.1)
    with pytest.raises(ValueError, match="p <= 1"):
        nl.alpha_dropout(X, 1.5)
