"""Scoring Dask collections, in this process and on a cluster of processes."""

import os
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import sparse

import nonlin as nl
from examples import attention
from nonlin import net
from nonlin.net.layers import registry
from tests.net.graphs import classes, classifier, ids, normal, shaken

X = normal(103, 5)


def assert_same(lazy, expected):
    lazy = lazy.to_dask_array() if isinstance(lazy, dd.DataFrame) else lazy
    assert (lazy.dtype, lazy.shape[1:]) == (expected.dtype, expected.shape[1:])
    np.testing.assert_allclose(lazy.compute(), expected, 1e-12, 1e-14, strict=True)


def table_model(activation="tanh"):
    graph = net.Graph()
    graph.data("numbers", size=2, columns="n*", standardize=True, fill="mean")
    graph.embedding("place", graph.data("city", size=4, encoding="categories"), size=3)
    graph.fc("hidden", "numbers", "place", size=4, activation=activation, drop_rate=0.5)
    graph.square_error("cost", graph.fc("y", "hidden", size=1), graph.data("target", size=1))
    cities = np.array(["Oslo", "Rome", "Lima", "Pune", None])[ids(len(X), 5)]
    frame = pd.DataFrame({"n1": X[:, 0], "n2": np.where(X[:, 1] > 1, np.nan, X[:, 1])})
    frame = frame.assign(city=cities, target=X[:, 2])
    model = shaken(graph)
    model.prepare(frame)
    return model, frame


@pytest.mark.parametrize("chunks", [(20, 5), (40, 2), ((0, 100, 0, 3), 5), -1])
def test_an_array_however_it_is_cut(chunks):
    model, x = shaken(classifier(drop_rate=0.5)), da.from_array(X, chunks)
    assert model.predict(x).chunks == (x.chunks[0], (3,))
    assert_same(model.predict(x), model.predict({"x": X}))
    assert_same(model.predict({"x": x, "label": [1]}, "hidden"), model.predict({"x": X}, "hidden"))


def test_blocks_of_unknown_length_and_sparse_ones():
    model, x = shaken(classifier()), da.from_array(X, (20, 5))
    assert_same(model.predict(x[x[:, 0] > 1]), model.predict({"x": X[X[:, 0] > 1]}))
    assert_same(model.predict(x.map_blocks(sparse.csr_array)), model.predict({"x": X}))


def test_arrays_that_are_cut_differently_line_up():
    model, feed = shaken(classifier()), classes(103)
    for label in (da.from_array(feed["label"], 7), feed["label"].tolist()):
        lazy = {"x": da.from_array(feed["x"], (30, 5)), "label": label}
        assert_same(model.predict(lazy, "cost"), model.predict(feed, "cost"))


def test_frames_and_their_columns(tmp_path):
    model, frame = table_model()
    lazy, expected = dd.from_pandas(frame, npartitions=4), model.predict(frame)
    assert_same(model.predict(lazy), expected)
    assert_same(model.predict(lazy.rename(columns=str.upper)), expected)
    assert_same(model.predict({name: lazy[name] for name in lazy.columns}), expected)
    assert_same(model.predict(lazy[lazy.n1 > 2]), expected[frame.n1 > 2])
    assert list(model.predict(lazy, "place").columns) == ["place.0", "place.1", "place.2"]
    lazy.to_parquet(tmp_path)
    stored = dd.read_parquet(tmp_path)
    assert_same(model.predict(stored), expected)
    np.testing.assert_allclose(
        stored.assign(score=model.predict(stored).y).compute().score, expected[:, 0]
    )


def test_sentences():
    model = shaken(attention.attention_pooling())
    frame = pd.DataFrame({"sentence": ["so good", "", "not good at all", None] * 3, "label": 1})
    model.prepare(frame)
    lazy = dd.from_pandas(frame, npartitions=5)
    assert_same(model.predict(lazy), model.predict(frame))
    assert_same(model.predict(lazy.sentence), model.predict(frame))
    with pytest.raises(net.DataError, match="layer 'attention' gives sequences"):
        model.predict(lazy, "attention")


def test_nothing_runs_until_asked_and_later_training_changes_nothing():
    def refuse(*_, **__):
        raise AssertionError("computed")

    model, frame = table_model()
    expected = model.predict(frame)
    with dask.config.set(scheduler=refuse):
        before = model.predict(dd.from_pandas(frame, npartitions=3))
    model.fit(frame)
    after = model.predict(dd.from_pandas(frame, npartitions=3))
    assert_same(dd.concat([before, after]), np.vstack([expected, model.predict(frame)]))


def test_a_feed_that_cannot_fit_fails_at_once():
    model, frame = table_model()
    lazy, x = dd.from_pandas(frame, npartitions=3), da.from_array(X[:, :2], 20)
    for feed, complaint in [
        (lazy.drop(columns="city"), "no column 'city'"),
        (x, r"\['numbers', 'city'\] each need data"),
        ({"numbers": x[:, :1], "city": frame.city}, r"must have shape \(rows, 2\)"),
        ({"numbers": x[1:], "city": frame.city}, "differ in their number of rows"),
        ({"numbers": x, "city": lazy.city}, "cannot be lined up"),
        ({"numbers": x, "city": net.Sequences([1], [0, 1])}, "'city' is a Sequences"),
    ]:
        with pytest.raises(net.DataError, match=complaint):
            model.predict(feed)


def test_a_bad_cell_is_reported_with_its_block():
    model, frame = table_model()
    frame.loc[60, "n1"] = np.inf
    with pytest.raises(net.DataError, match="partition from index 50: column 'n1', row 10 "):
        model.predict(dd.from_pandas(frame, chunksize=50)).compute()
    with pytest.raises(net.DataError, match="block 1: column 'n1', row 10 "):
        model.predict({**frame, "n1": da.from_array(frame.n1.to_numpy(), 50)}).compute()


def test_a_cluster_gives_the_same_also_when_a_worker_is_killed(monkeypatch, tmp_path):
    """The workers know neither the activation nor the layer type."""

    def wave(x, k=2.0):
        return nl.mish(x) + np.sin(k * x)

    class Squared(net.Layer):
        square = net.kernel(lambda x: x * x)

        def build(self):
            return self.expect(0)

        def forward(self, frame, x):
            self.device.run(self.square, (x.values,), (out := frame.buffer(0, x.values.shape),))
            return net.Signal(out)

        def backward(self, frame, gradient, x):
            return ()

    def held_up(block, block_id=None):
        """The first worker to reach the middle block waits there to be killed."""
        if block_id[0] == 10 and not (tmp_path / "victim").exists():
            (tmp_path / "victim").symlink_to(tmp_path / str(os.getpid()))
            (tmp_path / str(os.getpid())).touch()
            time.sleep(60)
        return block

    monkeypatch.setitem(nl.functions.registry._REGISTERED, "wave", nl.activation(wave))
    monkeypatch.setitem(registry._TYPES, "squared", Squared)
    tabular, frame = table_model({"name": "wave", "k": [0.5, 1, 2, 3]})
    graph = classifier(activation="wave")
    graph.squared("squares", "probs")
    model, x = shaken(graph), normal(2000, 5)
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as c, Client(c) as client:
        assert_same(tabular.predict(dd.from_pandas(frame, npartitions=6)), tabular.predict(frame))
        workers = client.run(os.getpid).values()
        blocks = da.from_array(x, (100, 5)).map_blocks(held_up, meta=x[:0])
        future, deadline = client.compute(model.predict(blocks, "squares")), time.time() + 60
        while not (tmp_path / "victim").exists() and not future.done() and time.time() < deadline:
            time.sleep(0.01)
        victim = int((tmp_path / "victim").resolve().name)
        assert victim in workers
        assert not future.done()
        os.kill(victim, signal.SIGKILL)
        got = future.result(timeout=60)
        client.wait_for_workers(2, timeout=120)
    np.testing.assert_allclose(got, model.predict({"x": x}, "squares"), 1e-12, strict=True)


def test_a_worker_needs_none_of_the_networks_devices():
    model = shaken(classifier())
    model.config["device"] = model.config["layer"][2]["device"] = "cuda:999"
    assert_same(model.predict(da.from_array(X, (20, 5))), model.predict({"x": X}))


def test_a_frame_that_is_fed_to_one_layer_is_read_by_name():
    model, frame = table_model()
    lazy = dd.from_pandas(frame, npartitions=3)
    feed = {"numbers": lazy[["n2", "n1"]], "city": lazy.city}
    assert_same(model.predict(feed), model.predict(frame))
