"""maxout is the maximum of neighbouring entries, on any axis and in any array library."""

import jax
import numpy as np
import pytest
import torch

import nonlin as nl

X = np.random.default_rng(0).integers(-3, 4, (6, 12, 6)).astype(np.float32)  # with many ties


@pytest.mark.parametrize("pieces", [1, 2, 3, 6])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_the_value_and_the_gradient_are_those_of_pytorchs_amax(axis, pieces):
    tensor = torch.tensor(X, requires_grad=True)
    expected = tensor.unflatten(axis, (-1, pieces)).amax(axis % 3 + 1)
    dy = torch.randn_like(expected)
    expected.backward(dy)
    x, out = np.asfortranarray(X), np.empty((6, 12, 12), np.float32)[..., ::2]
    np.testing.assert_array_equal(nl.maxout(x, pieces, axis), expected.detach(), strict=True)
    np.testing.assert_allclose(nl.maxout.backward(x, dy.numpy(), pieces, axis), tensor.grad, 1e-6)
    assert nl.maxout.backward(x, dy.numpy(), pieces, axis, out=out) is out
    np.testing.assert_allclose(out, tensor.grad, 1e-6)


def test_other_libraries_differentiate_it():
    expected = nl.maxout.backward(X, np.ones((6, 12, 3), np.float32))
    tensor = torch.tensor(X, requires_grad=True)
    nl.maxout(tensor).sum().backward()
    np.testing.assert_array_equal(tensor.grad, expected)
    np.testing.assert_array_equal(jax.grad(lambda x: nl.maxout(x).sum())(X), expected)


def test_nan_infinity_and_empty_arrays():
    np.testing.assert_array_equal(nl.maxout([np.nan, 1, -np.inf, -np.inf]), [np.nan, -np.inf])
    assert nl.maxout(np.ones((0, 4))).shape == (0, 2)
    assert nl.get("maxout", pieces=3)(np.ones((4, 0))).shape == (4, 0)


@pytest.mark.parametrize("options", [{"pieces": 4}, {"pieces": 0}, {"pieces": 2.0}, {"axis": 3}])
def test_bad_options_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        nl.maxout(X, **options)
