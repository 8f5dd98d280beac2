"""Masked arrays keep their mask, and what lies under it reaches no other result."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy import inf, nan

import nonlin as nl
from tests.support.layouts import assert_same_bits, normal

MASK = np.array([[0, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 1]], bool)
PLAIN, DY = normal((3, 4), float, 1), normal((3, 4), float, 2)
X = np.ma.array(np.where(MASK, nan, PLAIN), mask=MASK, fill_value=-9)


def assert_masked(got, expected, mask=MASK):
    assert np.ma.isMaskedArray(got)
    np.testing.assert_array_equal(np.ma.getmaskarray(got), mask)
    np.testing.assert_allclose(got.compressed(), np.asarray(expected)[~mask], rtol=1e-13)


ELEMENTWISE = {
    "value": nl.gelu,
    "slope": nl.gelu.grad,
    "backward": lambda x: nl.gelu.backward(x, DY),
    "masked dy": lambda dy: nl.gelu.backward(PLAIN, dy),
    "masked parameter": lambda w: nl.leaky_relu(PLAIN, w),
    "gate": lambda x: nl.swiglu(DY, x),
    "dropout": lambda x: nl.dropout(x, 0.5, seed=3),
    "fused": lambda x: nl.fused("relu", 0.5)(x, DY[0], seed=3),
}


@pytest.mark.parametrize("function", ELEMENTWISE.values(), ids=list(ELEMENTWISE))
def test_an_elementwise_result_keeps_the_mask(function):
    assert_masked(function(X), function(PLAIN))


def test_the_result_has_the_fill_value_and_a_mask_of_its_own():
    y = nl.relu(X)
    assert y.fill_value == -9
    assert not np.shares_memory(y.mask, X.mask)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.int32])
def test_other_dtypes(dtype):
    y = nl.relu(np.ma.array(np.array([1, -2, 3], dtype), mask=[0, 0, 1]))
    assert (y.data[:2].tolist(), y.mask.tolist()) == ([1, 0], [False, False, True])


def test_the_masked_constant_and_an_array_with_nothing_masked():
    assert np.ma.is_masked(nl.relu(np.ma.masked))
    assert_masked(nl.relu(np.ma.array(PLAIN)), nl.relu(PLAIN), np.zeros_like(MASK))


def test_two_masks_join():
    other = np.ma.array(DY[0], mask=[1, 0, 0, 0])
    assert_masked(nl.swiglu(X, other), nl.swiglu(PLAIN, DY[0]), MASK | other.mask)


def test_out_takes_the_mask_so_a_plain_one_is_refused():
    x, fresh, plain = X.copy(), np.ma.array(np.zeros((3, 4)), mask=~MASK), np.zeros((3, 4))
    assert nl.gelu(x, out=x) is x
    assert_masked(x, nl.gelu(PLAIN))
    assert_masked(nl.gelu(X, out=fresh), nl.gelu(PLAIN))
    with pytest.raises(TypeError, match="out"):
        nl.gelu(X, out=plain)
    assert not plain.any()


@pytest.mark.parametrize("dy", [DY, DY[0], 2.0], ids=["whole", "row", "number"])
def test_a_parameters_gradient_leaves_masked_elements_out(dy):
    act = nl.activation(lambda x, a=1.0: a * np.log(abs(x * (x - 1))))
    terms = np.where(MASK, 0, dy * np.log(abs(PLAIN * (PLAIN - 1))))
    da = act.backward(X, dy, a=np.ones((3, 1)), wrt="a")
    assert_masked(da, terms.sum(1, keepdims=True), MASK.all(1, keepdims=True))


def test_the_softmax_family_treats_a_mask_as_where():
    for function in (nl.softmax, nl.log_softmax):
        assert_masked(function(X), function(PLAIN, where=~MASK))
        assert_masked(function.backward(X, DY), function.backward(PLAIN, DY, where=~MASK))
    assert_masked(nl.softmax(X, where=DY > 0), nl.softmax(PLAIN, where=(DY > 0) & ~MASK))
    assert_masked(nl.logsumexp(X), nl.logsumexp(PLAIN, where=~MASK), MASK.all(1))


def test_segments_leave_masked_elements_out():
    absent = np.where(MASK, -inf, PLAIN)
    assert_masked(nl.sequence_softmax(X, [0, 3]), nl.softmax(absent, axis=0))
    assert_masked(nl.segment_softmax(X, [2, 2, 2]), nl.softmax(absent, axis=0))
    dx = nl.segment_softmax.backward(X, DY, [2, 2, 2])
    assert_masked(dx, nl.softmax.backward(absent, DY, axis=0))


def test_glu_masks_both_halves_of_a_pair():
    pairs = MASK[:, :2] | MASK[:, 2:]
    assert_masked(nl.glu(X), nl.glu(PLAIN), pairs)
    dy = DY[:, :2]
    assert_masked(nl.glu.backward(X, dy), nl.glu.backward(PLAIN, dy), np.tile(pairs, 2))


def test_stats_leave_masked_elements_out():
    assert_same_bits(nl.stats(X), nl.stats(PLAIN[~MASK]))
