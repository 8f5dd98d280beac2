"""The fused block is bias, activation and dropout, and its backward is theirs in reverse."""

import numpy as np
import pytest
from numpy import inf, nan

import nonlin as nl
from tests.oracle import philox
from tests.oracle.inputs import DTYPES
from tests.support.instruction_sets import ISAS, worker
from tests.support.layouts import Placed, assert_same_bits, normal
from tests.support.processes import at_thread_counts

X, DY, BIAS = normal((3, 11, 37), seed=1), normal((3, 11, 37), seed=2), normal(37, seed=3)


def check_against_the_parts(dtype, shape):
    """The parts run in the working type, since the block rounds to 16 bits only once."""
    block, working = nl.fused("gelu", dropout=0.5, error_clip=2.0), np.result_type(dtype, "f4")
    x, dy, bias = normal(shape, dtype, 1), normal(shape, dtype, 2), normal(shape[-1], dtype, 3)
    z, gain = x.astype(working) + bias.astype(working), 2 * philox.mask(shape, 0.5, 7)
    y = nl.gelu(z) * gain
    dz = nl.gelu.backward(z, np.clip(dy.astype(working), -2, 2)) * gain
    close = {"rtol": 2.0**-7 if x.itemsize == 2 else 20 * np.finfo(dtype).eps, "atol": 1e-7}
    np.testing.assert_allclose(block(x, bias=bias, seed=7).astype(float), y, **close)
    dx, dbias = block.backward(x, dy, bias=bias, seed=7)
    assert dx.dtype == dbias.dtype == dtype
    np.testing.assert_allclose(dx.astype(float), dz, **close)
    np.testing.assert_allclose(
        dbias.astype(float), dz.reshape(-1, shape[-1]).sum(0), **close | {"atol": 1e-5}
    )


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_block_is_its_parts(isa, dtype):
    for shape in [(3, 11, 37), (300, 3), (2, 5001)]:
        worker(isa)(check_against_the_parts, dtype, shape)


def test_each_part_may_be_left_out():
    assert_same_bits(nl.fused("tanh")(X), nl.tanh(X))
    assert_same_bits(nl.fused("tanh")(X, BIAS), nl.tanh(X + BIAS))
    assert_same_bits(nl.fused("tanh").backward(X, DY), nl.tanh.backward(X, DY))
    for scaling in ("train", "test"):
        block, options = nl.fused("relu", 0.3, scaling=scaling), {"seed": 1, "scaling": scaling}
        np.testing.assert_array_equal(block(X, seed=1), nl.dropout(nl.relu(X), 0.3, **options))
        expected = nl.relu.backward(X, nl.dropout(DY, 0.3, **options))
        np.testing.assert_array_equal(block.backward(X, DY, seed=1), expected)


def test_dy_is_clipped_before_it_is_scaled():
    block, dy = nl.fused("relu", dropout=0.5, error_clip=3), np.resize([-inf, 2, 100, nan], 64)
    expected = np.where(philox.mask((64,), 0.5, 1), np.resize([-6, 4, 6, nan], 64), 0)
    np.testing.assert_array_equal(block.backward(np.ones(64), dy, seed=1), expected)


def test_a_dropped_nan_reaches_neither_the_result_nor_the_biass_gradient():
    block, dropped = nl.fused("gelu", 0.5), ~philox.mask(X.shape, 0.5, 1)
    x, dy = np.where(dropped, nan, X), np.where(dropped, inf, DY)
    assert_same_bits(block(x, BIAS, seed=1), block(X, BIAS, seed=1))
    for got, expected in zip(
        block.backward(x, dy, BIAS, seed=1), block.backward(X, DY, BIAS, seed=1), strict=True
    ):
        assert_same_bits(got, expected)


def test_a_users_activation_with_its_parameters_gradient():
    block = nl.fused(nl.activation(lambda x, a=1.0: a * x * x), dropout=0.5)
    x, dy, bias, a = X.astype(float), DY.astype(float), normal((11, 1), float), normal(37, float)
    z, passed = x + bias, dy * 2 * philox.mask(x.shape, 0.5, 4)
    da, dbias = block.backward(x, dy, bias, seed=4, a=a, wrt=("a", "bias"))
    np.testing.assert_allclose(da, (passed * z * z).sum((0, 1)), rtol=1e-11)
    np.testing.assert_allclose(dbias, (passed * 2 * a * z).sum((0, 2))[:, None], rtol=1e-11)


def test_the_same_bits_in_place_in_any_layout_and_on_any_threads():
    block, x, dy = nl.fused("gelu", 0.5), normal((5000, 37)), normal((5000, 37), seed=1)
    (dx, dbias), *others = at_thread_counts(lambda: block.backward(x, dy, BIAS, seed=1))
    for other in [*others, block.backward(x, dy, BIAS, seed=1, out=dy)]:
        assert_same_bits(other[0], dx)
        assert_same_bits(other[1], dbias)
    y = block(x, BIAS, seed=1)
    for seed in range(3):
        moved = Placed(x, np.random.default_rng(seed)).array
        assert_same_bits(block(moved, BIAS, seed=1, out=moved), y)


def test_only_the_forward_pass_may_go_without_a_seed():
    block, out = nl.fused("gelu", 0.5), np.zeros_like(X)
    assert not np.array_equal(block(X), block(X))
    with pytest.raises(ValueError, match="seed"):
        block.backward(X, DY, out=out)
    assert not out.any()
