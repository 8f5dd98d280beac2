"""`nl.stats` against exact arithmetic, on data that makes the usual formulas cancel or overflow."""

import statistics

import numpy as np
import pytest
from numpy import inf, nan

import nonlin as nl
from tests.oracle.inputs import DTYPES
from tests.support.instruction_sets import on_every_isa
from tests.support.layouts import Placed, fenced, normal, random_shape
from tests.support.processes import at_thread_counts


def assert_summarises(got, x):
    values = np.asarray(x).astype(float).ravel()
    finite = values[np.isfinite(values)].tolist()
    counts = [
        np.count_nonzero(found) for found in (values == 0, np.isnan(values), np.isinf(values))
    ]
    assert [got.zeros, got.nans, got.infs, got.count] == [*counts, len(finite)]
    if not finite:
        assert np.isnan([got.mean, got.std, got.min, got.max, got.mean_abs]).all()
        return
    size = statistics.mean(map(abs, finite))
    assert (got.min, got.max) == (min(finite), max(finite))
    assert got.mean_abs == pytest.approx(size, rel=1e-14, abs=0)
    assert got.mean == pytest.approx(statistics.mean(finite), abs=1e-14 * size)
    assert got.std == pytest.approx(statistics.pstdev(finite), rel=1e-12, abs=1e-16 * size)


DATA = {
    "1000 ± 0.1": 1000 + normal(9001, scale=0.1),
    "1e9 ± 0.001": 1e9 + normal(9001, float, scale=1e-3),
    "a drift": np.linspace(-1, 1e6, 9001),
    "the largest float32": np.float32([3e38, -3e38, 3e38] * 999),
    "the largest float64": np.array([1.7e308, -1.7e308, 1.7e308] * 999),
    "tiny": normal(3000, float, scale=1e-300),
    "constant": np.full(5000, 0.1),
    "one value": np.float32([-2]),
    "special values": np.float32([0, -0.0, nan, inf, -inf, 2, -5] * 700),
    "a finite value after many others": np.array([nan] * 5000 + [3]),
    "nothing finite": np.float32([nan, inf]),
    "empty": np.empty((0, 3)),
}


@pytest.mark.parametrize("x", DATA.values(), ids=list(DATA))
def test_hard_data(x):
    for got in on_every_isa(lambda: nl.stats(fenced(x))).values():
        assert_summarises(got, x)


@pytest.mark.parametrize(
    "dtype", [*DTYPES, np.dtype(">f4"), np.dtype(int), np.dtype(bool)], ids=str
)
def test_any_dtype_and_layout(dtype):
    rng = np.random.default_rng(0)
    for seed in range(4):
        x = normal(random_shape(rng), dtype, seed)
        assert_summarises(nl.stats(Placed(x, rng).array), x)


def test_lists_numbers_and_broadcast_views():
    for x in ([1, 2, 0], 3.0, np.broadcast_to(np.float32([1, 2]), (3000, 2))):
        assert_summarises(nl.stats(x), x)


def test_the_same_bits_on_any_threads():
    x = normal(10**6)
    assert len(set(at_thread_counts(lambda: nl.stats(x)))) == 1
