"""One entry in the table of reductions is all that a new reduction needs."""

import numpy as np
import pytest

import nonlin as nl
from nonlin.expr import ops
from nonlin.expr.graph import Expr, combine
from nonlin.expr.reductions import REDUCTIONS, Reduction

X = np.random.default_rng(0).uniform(0.9, 1.1, (5, 70))


@pytest.fixture
def over_product(monkeypatch):
    product = Reduction(
        "prod", 1.0, Expr.__mul__, np.multiply, lambda x, total: total / x
    )  # X has no 0
    monkeypatch.setitem(REDUCTIONS, "row_prod", product)
    return nl.activation(lambda x: x / combine("row_prod", x) + ops.row_max(x))


def expected(x, axis):
    return x / x.prod(axis, keepdims=True) + x.max(axis, keepdims=True)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_on_the_cpu(over_product, axis):
    np.testing.assert_allclose(over_product(X, axis=axis), expected(X, axis), 1e-12)
    rise = (expected(X + 1e-7, axis) - expected(X - 1e-7, axis)).sum() / 2e-7
    np.testing.assert_allclose(over_product.backward(X, 1.0, axis=axis).sum(), rise, 1e-6)


@pytest.mark.usefixtures("over_product")
def test_with_a_constant_beyond_a_limit():
    def source(x, last=0.0):
        return combine("row_prod", ops.where(last >= ops.POSITION, x, 1.01))

    x, last = np.tile(X, 3), np.arange(5.0)[:, None] * 40
    expected = np.where(np.arange(210) <= last, x, 1.01).prod(1, keepdims=True)
    np.testing.assert_allclose(nl.activation(source)(x, last), expected, 1e-12)


@pytest.mark.parametrize("library", ["dask.array", "jax.numpy", "numpy.ma"])
def test_in_other_libraries(over_product, library):
    x = pytest.importorskip(library).asarray(X)
    x = x.rechunk(30) if library == "dask.array" else x
    np.testing.assert_allclose(over_product(x), expected(X, 1), 1e-5)
