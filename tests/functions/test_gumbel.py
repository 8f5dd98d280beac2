"""gumbel_softmax samples from softmax(x), and has the soft result's gradient."""

import pickle

import numpy as np
import pytest

import nonlin as nl
from tests.oracle.philox import philox
from tests.oracle.rows import Rows
from tests.support.layouts import assert_same_bits, normal


def noise(shape, seed):
    words = np.stack(philox([np.arange(np.prod(shape) // 4), 0, 0, 0], [seed, 0]), 1).reshape(shape)
    return -np.log(-np.log(((words >> 9) + 0.5) / 2**23))


@pytest.mark.parametrize("axis", [0, -1])
def test_values_and_gradient_follow_the_seeds_noise(axis):
    x, dy = normal((40, 30), float), normal((40, 30), float, 1)
    rows = Rows(x + noise(x.shape, 7), axis, scale=2.0)
    np.testing.assert_allclose(nl.gumbel_softmax(x, 0.5, axis=axis, seed=7), rows.y, 1e-12)
    dx = nl.gumbel_softmax.backward(x, dy, 0.5, axis=axis, seed=7)
    np.testing.assert_allclose(dx, rows.softmax_backward(dy).truth, atol=1e-12)
    hard = nl.gumbel_softmax(np.asfortranarray(x), 0.5, True, axis, seed=7)
    np.testing.assert_array_equal(hard, rows.y == rows.y.max(axis, keepdims=True))


def test_hard_samples_have_the_probabilities_of_softmax():
    p, draws = np.array([0.6, 0.3, 0.099, 0.001, 0], "f4"), 400_000
    with np.errstate(divide="ignore"):
        y = nl.gumbel_softmax(np.tile(np.log(p), (draws, 1)), hard=True, seed=1)
    assert (y.sum(1) == 1).all()
    assert (abs(y.mean(0, float) - p) <= 4 * np.sqrt(p / draws)).all()


def test_a_tie_picks_one_class_and_an_empty_row_none():
    x = np.array([[0, np.inf, np.inf], [-np.inf] * 3], "f4")
    assert nl.gumbel_softmax(x, hard=True).tolist() == [[0, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize("hard", [False, True])
def test_autograd_gives_the_soft_gradient(hard):
    torch = pytest.importorskip("torch")
    x, dy = normal((5, 20)), normal((5, 20), seed=1)
    leaf = torch.tensor(x, requires_grad=True)
    nl.gumbel_softmax(leaf, 2.0, hard, seed=3).backward(torch.tensor(dy))
    np.testing.assert_allclose(leaf.grad, nl.gumbel_softmax.backward(x, dy, 2.0, seed=3), atol=1e-6)


def test_seeds_and_bad_input():
    x = normal((5, 20))
    assert not np.array_equal(nl.gumbel_softmax(x), nl.gumbel_softmax(x))
    copy = pickle.loads(pickle.dumps(nl.gumbel_softmax))
    assert_same_bits(copy(x, seed=5), nl.gumbel_softmax(x, seed=5))
    for tau in (0, -1, np.inf, np.nan):
        with pytest.raises(ValueError, match="tau"):
            nl.gumbel_softmax(x, tau)
    with pytest.raises(TypeError, match="seed"):
        nl.gumbel_softmax.backward(x, x)
