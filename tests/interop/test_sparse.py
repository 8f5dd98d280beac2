import numpy as np
import pytest
from scipy import sparse

import nonlin as nl
from tests.interop.cases import DY, MASK, UP, W, X, snake

DENSE, OTHER = np.where(MASK, X, 0), np.where(UP > 0, UP, 0)
KINDS = [
    getattr(sparse, f"{name}_array") for name in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
]


@pytest.mark.parametrize("kind", [*KINDS, sparse.csr_matrix])
def test_the_result_is_sparse_in_the_same_way(kind):
    for call in (nl.gelu, lambda x: snake(x, W), lambda x: nl.dropout(x, 0.4, seed=2**63 + 5)):
        y = call(kind(DENSE))
        assert type(y) is kind
        assert np.array_equal(y.toarray(), call(DENSE))


def test_duplicates_are_added_first_and_the_input_is_left_alone():
    x = sparse.coo_array(([3, -1], ([0, 0], [1, 1])), shape=(2, 2))
    assert nl.relu(x).toarray().tolist() == [[0, 2], [0, 0]]
    assert x.nnz == 2


def test_several_arguments():
    x, other = sparse.csr_array(DENSE), sparse.csc_array(OTHER)
    assert np.array_equal(nl.swiglu(x, other).toarray(), nl.swiglu(DENSE, OTHER))
    assert np.array_equal(nl.relu.backward(x, DY).toarray(), nl.relu.backward(DENSE, DY))
    dx, d_alpha = snake.backward(x, other, alpha=W, wrt=("x", "alpha"))
    expected = snake.backward(DENSE, OTHER, alpha=W, wrt=("x", "alpha"))
    np.testing.assert_allclose(dx.toarray(), expected[0])
    np.testing.assert_allclose(d_alpha, expected[1])


def test_a_huge_shape_costs_only_its_entries():
    x = sparse.coo_array(
        (np.ones(200, "f"), (np.arange(200) * 10**6, np.arange(200))), (10**9, 10**9)
    )
    y = nl.fused("tanh", dropout=0.5)(x, seed=1)
    assert y.dtype == np.float32
    assert 70 < y.count_nonzero() < 130


def test_a_result_that_would_be_dense_is_refused_with_the_reason():
    x = sparse.csr_array(DENSE)
    with pytest.raises(ValueError, match=r"sigmoid turns 0 into 0\.5"):
        nl.sigmoid(x)
    with pytest.raises(ValueError, match="turns 0 into"):
        nl.fused("relu", dropout=0.5)(x, bias=W)
    with pytest.raises(TypeError, match="gives weight to zeros"):
        nl.softmax(x)


@pytest.mark.parametrize("dense", [DENSE, np.abs(DENSE) + 1, 0 * DENSE, np.array([[np.nan, 0, 2]])])
def test_stats_count_the_absent_zeros(dense):
    np.testing.assert_allclose(nl.stats(sparse.csr_array(dense)), nl.stats(dense))
