"""Reductions inside a formula have NumPy's values and shapes."""

import numpy as np
import pytest

import nonlin as nl

X = np.random.default_rng(0).standard_normal((2, 3, 7))

REDUCING = {
    "functions": lambda x: np.sum(x, -1) + np.mean(x, axis=-1) * np.amax(x, -1) + np.ptp(x, -1),
    "methods": lambda x: x.sum(-1) + x.min(axis=(-1,)) + x.var(-1) + x.std(axis=-1, ddof=1),
    "keepdims": lambda x: (x - x.max(-1, keepdims=True)) / np.std(x, axis=-1, keepdims=True),
    "a new axis": lambda x: x / np.sqrt(x.var(-1) + 1)[..., None] + np.expand_dims(x.min(-1), -1),
    "a dropped axis": lambda x: (
        x.sum(-1, keepdims=True)[..., 0] + x.max(-1, keepdims=True).squeeze(-1)
    ),
    "nanmax": lambda x: np.nanmax(np.where(x == x.max(-1)[..., None], np.nan, x), axis=-1),
    "the length": lambda x: x / np.sqrt(x.shape[-1]) + np.shape(x)[-1],
    "norms": lambda x: np.linalg.norm(x, axis=-1) + np.linalg.norm(x, 1, -1),
    "truth values": lambda x: np.any(x > 1, -1) + (x > -1).all(-1) + 2.0 * np.sum(x > 0, axis=-1),
}


@pytest.mark.parametrize("function", REDUCING.values(), ids=list(REDUCING))
def test_a_reduction_is_numpys(function):
    np.testing.assert_allclose(nl.activation(function)(X), function(X), rtol=1e-13, strict=True)


@pytest.mark.parametrize("reduction", [np.max, np.min, np.std])
def test_a_nan_reaches_the_result(reduction):
    x = np.array([[1, np.nan, 3], [np.nan, 2, 3], [1, 2, 3]])
    got = nl.activation(lambda x: reduction(x, axis=-1))(x)
    np.testing.assert_allclose(got, reduction(x, axis=-1))


def test_a_variance_keeps_its_accuracy_far_from_zero():
    x = (1000 + 0.1 * X).astype(np.float32)
    got = nl.activation(lambda x: x.var(axis=-1))(x)
    np.testing.assert_allclose(got, x.astype(float).var(axis=-1), rtol=1e-5)
