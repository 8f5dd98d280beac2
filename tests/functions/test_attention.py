"""Softmax's `bias` and `causal`, and the masks that it refuses."""

import numpy as np
import pytest

import nonlin as nl
from tests.support.layouts import normal

FAMILY = [nl.softmax, nl.log_softmax, nl.logsumexp]


@pytest.mark.parametrize("shape", [(2, 5, 5), (3, 40), (1, 300), (6, 4), (9,)])
@pytest.mark.parametrize("function", FAMILY)
def test_causal_aligns_the_last_query_with_the_last_key(function, shape):
    x, (queries, keys) = normal(shape, np.float64, 1), (1, *shape)[-2:]
    mask = np.tri(queries, keys, keys - queries, bool).reshape(shape[-2:])
    y = function(x, causal=True, scale=0.5)
    np.testing.assert_allclose(y, function(x, where=mask, scale=0.5), 1e-13)
    dy = normal(np.shape(y), np.float64, 2)
    expected = function.backward(x, dy, where=mask)
    np.testing.assert_allclose(function.backward(x, dy, causal=True), expected, 1e-12, 1e-15)


def test_causal_with_a_mask_and_keys_along_another_axis():
    x, where = normal((7, 4), np.float64, 1), np.arange(7)[:, None] != 2
    expected = nl.softmax(x.T, where=where.T & np.tri(4, 7, 3, bool)).T
    np.testing.assert_allclose(nl.softmax(x, axis=0, where=where, causal=True), expected)


def test_causal_may_be_a_default():
    causal, x = nl.get("softmax", causal=True), normal((3, 3), np.float64, 1)
    np.testing.assert_array_equal(causal(x), nl.softmax(x, causal=True))
    expected = nl.softmax.backward_from_output(x, x, causal=True)
    np.testing.assert_array_equal(causal.backward_from_output(x, x), expected)


def test_a_growing_cache_gets_the_mask_of_its_own_shape():
    for keys in [3, 3, 3, 4, 5, 5, 5, 3]:
        y = nl.softmax(np.zeros((2, keys), np.float32), causal=True)
        assert np.count_nonzero(y, axis=1).tolist() == [keys - 1, keys]


@pytest.mark.parametrize("shape", [(20,), (3, 1, 20), (4, 1), ()])
@pytest.mark.parametrize("function", FAMILY)
def test_a_bias_is_added_after_scaling_and_has_a_gradient(function, shape):
    x, bias = normal((3, 4, 20), np.float64, 1), np.asarray(normal(shape, np.float64, 2))
    y = function(x, bias=bias, scale=0.5)
    np.testing.assert_allclose(y, function(0.5 * x + bias), 1e-13)
    dy = normal(y.shape, np.float64, 3)
    dx, dbias = function.backward(x, dy, bias=bias, scale=0.5, wrt=("x", "bias"))
    dz = function.backward(0.5 * x + bias, dy)
    summed = tuple(i for i, n in enumerate((1, 1, 1, *shape)[-3:]) if n == 1)
    np.testing.assert_allclose(dx, 0.5 * dz, 1e-11, 1e-15)
    np.testing.assert_allclose(dbias, dz.sum(summed).reshape(shape), 1e-11, 1e-13)


@pytest.mark.parametrize("scale", [0.0, 0.5, -0.5])
def test_a_bias_of_zero_changes_nothing(scale):
    x = np.array([[-np.inf, 0, 1], [np.inf, 0, 1]])
    np.testing.assert_allclose(nl.softmax(x, scale=scale, bias=0.0), nl.softmax(x, scale=scale))


def test_the_backward_pass_from_the_output_takes_both():
    (x, dy), options = normal((2, 4, 6), np.float64, 1), {"bias": np.arange(6.0), "causal": True}
    got = nl.softmax.backward_from_output(nl.softmax(x, **options), dy, **options)
    np.testing.assert_allclose(got, nl.softmax.backward(x, dy, **options), 1e-12, 1e-16)


@pytest.mark.parametrize("function", FAMILY)
def test_an_additive_mask_of_integers_is_refused_in_every_call(function):
    x, where = np.zeros(3), np.array([1, 1, 0])
    for _ in range(4):
        function(x, where=where)
    where[:] = 0, 0, -10000
    with pytest.raises(ValueError, match="as bias"):
        function(x, where=where)


def test_a_gradient_by_an_option_is_refused_and_not_zero():
    with pytest.raises(ValueError, match="only by its first argument"):
        nl.softmax.backward(np.zeros(3), np.ones(3), scale=2.0, wrt="scale")
