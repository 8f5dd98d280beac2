"""Holds any target's forward and backward passes to the CPU's oracle."""

import numpy as np
import pytest
from ml_dtypes import finfo

import nonlin as nl
from tests.oracle import expectation, inputs, reference
from tests.oracle.bounds import Bound, widen

NAMES = nl.names(kind="elementwise")
SHADER_VALUE, SHADER_SLOPE = Bound(16, 4), Bound(32, 8)


def names(*quick):
    """Every function. A quick run takes only those named."""
    marked = [pytest.param(name, marks=[pytest.mark.slow] * (name not in quick)) for name in NAMES]
    return pytest.mark.parametrize("name", marked)


def check_value(run, name, dtype, shader=False, **parameters):
    x = inputs.dense(np.dtype(dtype))
    expectation(name, x, bound=SHADER_VALUE if shader else None, **parameters).check(run(x))


def check_backward(run, name, dtype, shader=False, **parameters):
    x = inputs.differentiable(name, inputs.dense(np.dtype(dtype)))
    slope = abs(reference.function(name, 1, **parameters)(widen(x)))
    x = x[~(slope > finfo(np.promote_types(dtype, np.float32)).max)]  # dy cannot rescue those
    dy = np.random.default_rng(1).uniform(-1, 1, x.size).astype(dtype)
    bound = SHADER_SLOPE if shader else None
    expectation(name, x, 1, dy=dy, bound=bound, **parameters).check(run(x, dy))


def normal(shape, dtype=np.float32, seed=0):
    return np.asarray(3 * np.random.default_rng(seed).standard_normal(shape), dtype)


def assert_close(got, expected, ulps=32):
    """For results that are compared with the CPU's, in units of the larger ones."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    tolerance = float(finfo(got.dtype).eps) * (ulps if got.itemsize > 2 else 1)
    got, expected = np.asarray(got, float), np.asarray(expected, float)
    sizes = abs(expected[np.isfinite(expected)])
    np.testing.assert_allclose(
        got, expected, tolerance, tolerance * sizes.sum() / max(sizes.size, 1)
    )
