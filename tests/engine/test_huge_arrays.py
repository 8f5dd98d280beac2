"""More than 2^31 elements, in one array of 4 GiB."""

import numpy as np
import pytest

import nonlin as nl
from tests.oracle import philox

pytestmark = pytest.mark.slow

ROWS, COLUMNS = 2_097_153, 1024


def ends(x):
    return {*x[0].tolist(), *x[ROWS // 2].tolist(), *x[-2].tolist(), *x[-1].tolist()}


def test_every_kind_of_kernel_reaches_the_end():
    x = np.zeros((ROWS, COLUMNS), np.float16)
    assert ends(nl.sigmoid(x, out=x)) == {0.5}
    assert ends(nl.softmax(x, out=x)) == {1 / 1024}
    assert ends(nl.linear(x[::-1], np.full(COLUMNS, -1024.0), out=x[::-1])[::-1]) == {-1}
    assert nl.leaky_relu.backward(x, x, wrt="negative_slope") == x.size
    assert nl.logsumexp(x, axis=None) == np.float16(np.log(x.size) - 1)
    assert (nl.logsumexp(x, axis=0) == np.float16(np.log(ROWS) - 1)).all()
    summary = nl.stats(x)
    assert (summary.count, summary.mean, summary.std) == (x.size, -1, 0)
    flat = x.ravel()
    nl.dropout(flat, 0.5, seed=1, out=flat)
    last = np.arange(x.size - 2048, x.size)
    assert np.array_equal(flat[last], -2 * philox.kept(last, 0.5, 1))
    flat[-4:] = 0
    nl.sequence_softmax(flat, [0, x.size - 4, x.size], out=flat)
    assert flat[-4:].tolist() == [0.25] * 4
