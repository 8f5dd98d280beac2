"""The softmax family and stats on each device, in every way that threads can share a row."""

from itertools import pairwise

import numpy as np
import pytest

import nonlin as nl
from tests.backends.gpu.promises import assert_close, normal
from tests.oracle.rows import Rows

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((70, 5), -1, np.float32),
        ((3, 1001), -1, np.float16),
        ((40, 36), 0, np.float32),
        ((2, 50257), -1, np.float32),
        pytest.param((4, 3071), -1, np.float32, marks=slow),
        ((3, 4, 5, 8), (1, 3), np.float32),
        pytest.param((9, 1), -1, np.float32, marks=slow),
        pytest.param((3, 4096), -1, np.float32, marks=slow),
        pytest.param((2, 20000), -1, np.float16, marks=slow),
        pytest.param((3000, 3), 0, np.float16, marks=slow),
        pytest.param((4, 300, 7), 1, np.float32, marks=slow),
        pytest.param((500, 300), None, np.float32, marks=slow),
    ],
)
def test_softmax_and_its_backward(gpu, shape, axis, dtype):
    x, dy = normal(shape, dtype), normal(shape, dtype, 1)
    d = gpu.put(x)
    nl.softmax(d, axis, out=d)
    Rows(x, axis).softmax().check(gpu.get(d))
    Rows(x, axis).softmax_backward(dy).check(gpu(nl.softmax.backward, x, dy, axis))


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_softmax_in_cudas_other_dtypes(gpu, dtype):
    if gpu.shader:
        pytest.skip(f"WebGPU has no {dtype}")
    x = normal((5, 333), dtype)
    Rows(x).softmax().check(gpu(nl.softmax, x))


@pytest.mark.parametrize("shape", [(6, 50), pytest.param((2, 70001), marks=slow)])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_masks_and_scales_in_every_direction(gpu, name, shape):
    function, x = nl.get(name), normal(shape)
    options = {"where": normal(shape[1], seed=1) > -1, "scale": -0.75}
    y = function(x, **options)
    dy = normal(y.shape, seed=2)
    rows = Rows(x, **options)
    getattr(rows, name)().check(gpu(function, x, **options).reshape(len(x), -1))
    expected = getattr(rows, f"{name}_backward")(dy.reshape(len(x), -1))
    expected.check(gpu(function.backward, x, dy, **options))
    if name != "logsumexp":
        backward = function.backward_from_output
        assert_close(gpu(backward, y, dy, **options), backward(y, dy, **options))


def test_special_rows(every_gpu):
    inf, nan = np.inf, np.nan
    x = np.float32([[-inf] * 3, [0, nan, 1], [inf, 5, inf], [0, 0, -1e30], [nan, -inf, -inf]])
    expected = np.float32([[0] * 3, [nan] * 3, [0.5, 0, 0.5], [0.5, 0.5, 0], [nan] * 3])
    np.testing.assert_array_equal(every_gpu(nl.softmax, x), expected)


def test_empty_rows(gpu):
    x = np.empty((3, 0), np.float32)
    assert gpu(nl.softmax, x).shape == (3, 0)
    assert gpu(nl.logsumexp, x.T).shape == (0,)
    np.testing.assert_array_equal(gpu(nl.logsumexp, x), [-np.inf] * 3)


def test_a_long_sum_stays_accurate(gpu):
    x = np.full(1_000_001, -1, np.float32)
    x[0] = 0
    Rows(x).softmax().check(gpu(nl.softmax, x))


@pytest.mark.parametrize("columns", [(), pytest.param((8,), marks=slow), (3,)])
def test_segments(gpu, columns):
    offsets = np.cumsum([0, 3, 0, 1, 5, 300, 0, 2, 40000, 7])
    x, dy = (normal((offsets[-1], *columns), seed=seed) for seed in range(2))
    got = gpu.get(nl.sequence_softmax(gpu.put(x), offsets))
    for start, stop in pairwise(offsets):
        Rows(x[start:stop], 0).softmax().check(got[start:stop])
    x, dy, ids = x[:500], dy[:500], np.random.default_rng(0).integers(0, 150, 500, np.int32)
    got = gpu(nl.segment_softmax.backward, x, dy, ids)
    for own in (ids == segment for segment in np.unique(ids)):
        Rows(x[own], 0).softmax_backward(dy[own]).check(got[own])


def test_bad_segments_are_refused(gpu):
    x = normal(4)
    with pytest.raises(ValueError, match="offsets"):
        gpu(nl.sequence_softmax, x, np.int32([0, 5]))
    with pytest.raises(ValueError, match="index"):
        gpu(nl.segment_softmax, x, np.int32([0, 1, -1, 0]))


@pytest.mark.parametrize(
    "key", [np.s_[...], np.s_[:0], pytest.param(np.s_[::2, 1:, ::3], marks=slow)]
)
def test_stats(gpu, key):
    x = 100 + normal((40, 30, 21))
    x[0, 1, :12:3] = 0, np.nan, np.inf, -np.inf
    np.testing.assert_allclose(nl.stats(gpu.put(x)[key]), nl.stats(x[key]), 1e-6)


def test_stats_of_a_range_wider_than_the_largest_float(gpu):
    x = np.float32([3e38, 3e38, -3e38])
    np.testing.assert_allclose(nl.stats(gpu.put(x)), nl.stats(x), 1e-6)
