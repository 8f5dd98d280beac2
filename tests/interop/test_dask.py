import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import nonlin as nl
from tests.interop.cases import (
    CALLS,
    DY,
    IDS,
    LONG_SUMS,
    MASK,
    W,
    X,
    as_tuple,
    assert_like_numpy,
    assert_long_sum,
)


def chunked(x):
    return da.from_array(x, chunks=(4, 3)[: x.ndim])


def never(*_, **__):
    raise AssertionError("something was computed")


@pytest.mark.parametrize("wrap", [chunked, da.from_array])
@pytest.mark.parametrize("name", CALLS)
def test_every_kind_of_call_is_lazy_and_right(name, wrap):
    with dask.config.set(scheduler=never):
        lazy = as_tuple(CALLS[name](wrap))
    computed = dask.compute(*lazy, scheduler="sync")
    assert [(y.shape, y.dtype) for y in lazy] == [(y.shape, y.dtype) for y in computed]
    assert_like_numpy(name, computed)


def test_elementwise_results_have_the_same_bits_however_they_are_chunked():
    x = np.random.default_rng(0).standard_normal((9, 10, 11), np.float32)
    block = nl.fused("mish", dropout=0.3)
    lazy = block(da.from_array(x, ((2, 0, 7), 4, 5)), bias=da.from_array(x[0, 0], 3), seed=5)
    assert np.array_equal(lazy.compute(), block(x, bias=x[0, 0], seed=5))


def test_an_unseeded_dropout_is_one_array_however_often_it_is_computed():
    first, second = (nl.dropout(da.ones(500, chunks=100)) for _ in range(2))
    assert np.array_equal(first.compute(), first.compute())
    assert not np.array_equal(*dask.compute(first, second))


def test_rows_across_chunks_keep_their_edge_cases():
    inf = np.inf
    x = np.array(
        [
            [-inf] * 4,
            [-inf, -inf, -inf, 0],
            [inf, 0, 0, inf],
            [0, 1, np.nan, 2],
            [0, -20, -inf, -inf],
        ]
    )
    for function in (nl.softmax, nl.log_softmax, nl.logsumexp):
        np.testing.assert_allclose(function(da.from_array(x, 2)), function(x), rtol=1e-14)
    assert (nl.softmax(da.zeros(4096, chunks=1000, dtype="f2")).compute() == 2**-12).all()


def test_unknown_chunk_sizes():
    x = da.from_array(X.ravel(), 7)
    positive = x[x > 0]
    assert np.array_equal(nl.log(positive).compute(), nl.log(X[X > 0]))
    np.testing.assert_allclose(nl.softmax(positive).compute(), nl.softmax(X[X > 0]))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        nl.dropout(positive)


def test_out():
    x, filled = chunked(X), np.empty_like(X)
    assert nl.gelu(x, out=filled) is filled
    assert nl.gelu(x, out=x) is x
    assert np.array_equal(filled, nl.gelu(X))
    assert np.array_equal(x.compute(), filled)


def test_blocks_leave_nothing_in_the_memory_cache():
    nl.release_memory()
    nl.gelu(da.ones(2**18, chunks=2**16)).sum().compute()
    assert nl.cached_memory() == 0


def test_frames():
    frame = pd.DataFrame(X, columns=list("abcd"))
    lazy = dd.from_pandas(frame, npartitions=2)
    for call in (nl.gelu, nl.softmax, lambda x: nl.leaky_relu(x, W)):
        pd.testing.assert_frame_equal(call(lazy).compute(), call(frame))
    assert nl.stats(lazy.a).max.compute() == frame.a.max()
    with pytest.raises(TypeError, match="to_dask_array"):
        nl.softmax(lazy, axis=0)


def test_a_cluster_of_processes_runs_a_function_that_they_never_imported():
    @nl.activation
    def wave(x, k=2.0):
        return nl.mish(x) + np.sin(k * x)

    def calls(x):
        y = nl.dropout(wave(x, 0.5), 0.2, seed=3)
        return y, nl.softmax(y, axis=0), wave.backward(x, y, wrt="k"), nl.stats(y).std

    x = np.random.default_rng(0).standard_normal((400, 50))
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        found = dask.compute(*calls(da.from_array(x, (100, 20))))
    for got, expected in zip(found, calls(x), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-12)


@pytest.mark.parametrize(
    "call",
    [
        lambda hidden, _: nl.softmax(hidden),
        lambda hidden, _: nl.logsumexp(hidden),
        lambda hidden, _: nl.segment_softmax(hidden, IDS),
        lambda hidden, plain: nl.log_softmax.backward(hidden, plain),
        lambda hidden, plain: nl.softmax.backward(plain, hidden),
    ],
)
def test_masked_entries_count_for_nothing_across_chunks(call):
    hidden = np.ma.array(X, mask=~MASK)
    got, expected = call(chunked(hidden), chunked(DY)).compute(), call(hidden, DY)
    np.testing.assert_allclose(got.filled(np.nan), expected.filled(np.nan), atol=1e-14)


def test_a_frame_is_not_cut_in_halves():
    with pytest.raises(TypeError, match="to_dask_array"):
        nl.glu(dd.from_pandas(pd.DataFrame(X), 2))


@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_across_memory_are_accurate(name):
    assert_long_sum(name, np.float64, lambda x: da.from_array(x, (2**13, 2)), np.asarray)
