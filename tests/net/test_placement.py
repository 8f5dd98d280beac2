"""Layers on several CPU devices give the bits that they give on one, layer by layer."""

import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nonlin import net
from nonlin.net import checkpoint
from nonlin.net.devices.cpu import Cpu
from tests.net.graphs import assert_all_close, classifier, normal, values
from tests.net.placed import (
    attention,
    attention_feed,
    branching,
    branching_feed,
    everything,
    random_graph,
)

pytestmark = pytest.mark.usefixtures("layer_by_layer")

CPUS = ["cpu:0", "cpu:1", "cpu:2"]


def devices_of(model):
    return {layer.device.name for layer in model.layers.values()}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_branches(dtype):
    got = everything(branching("cpu:0", "cpu:1"), branching_feed(), dtype)
    assert_all_close(got, everything(branching(), branching_feed(), dtype), tolerance=0)


def test_ids_sparse_rows_and_offsets_cross_over():
    got = everything(attention("max", "cpu:1", "cpu:2"), attention_feed())
    assert_all_close(got, everything(attention("max"), attention_feed()), tolerance=0)


@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 600), marks=pytest.mark.slow)]
)
def test_random_graphs(seeds):
    feed = {"x0": normal(5, 3), "x1": normal(5, 3, seed=1)}
    for seed in seeds:
        graph, _ = random_graph(seed, CPUS)
        alone = {"layer": [{**layer, "device": "cpu"} for layer in graph["layer"]]}
        assert_all_close(everything(graph, feed), everything(alone, feed), tolerance=0)


def test_the_copies_are_counted(monkeypatch):
    graph = net.Graph()
    trunk = graph.fc("trunk", graph.data("x", size=2), size=3)
    readers = [graph.fc(f"fc{i}", trunk, size=4, device=f"cpu:{n}") for i, n in enumerate("0112")]
    graph.square_error("cost", graph.addto("sum", *readers), graph.data("y", size=4))
    model, copies, upload = net.Network(graph), [], Cpu.upload

    def counted(device, values, out):
        assert not np.shares_memory(values, out)
        copies.append((device.name, values.shape[1]))
        upload(device, values, out)

    monkeypatch.setattr(Cpu, "upload", counted)
    model.forward({"x": normal(5, 2), "y": normal(5, 4)})
    assert Counter(copies) == {("cpu:1", 3): 1, ("cpu:2", 3): 1, ("cpu", 4): 3}
    copies.clear()
    model.backward()
    assert Counter(copies) == {("cpu:1", 4): 2, ("cpu:2", 4): 1, ("cpu", 3): 3}
    copies.clear()
    model.predict({"x": normal(5, 2)}, "fc0")
    assert not copies


def test_threads_predict_side_by_side():
    model, feeds = net.Network(branching("cpu", "cpu:1")), [*map(branching_feed, range(40))]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.predict, feeds))
    for feed, result in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(result, model.predict(feed))


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (None, {"cpu:1", "cpu:2"}),
        ("cpu", {"cpu"}),
        ({"cpu:1": "cpu:0"}, {"cpu", "cpu:2"}),
        ({"cpu:1": "cpu:2", "cpu:2": "cpu:3"}, {"cpu:2", "cpu:3"}),
    ],
)
def test_training_goes_on_elsewhere(tmp_path, device, expected):
    graph, feed = branching("cpu:1", "cpu:2"), branching_feed()
    graph.parameter("right", device="cpu:2")
    assert devices_of(net.Network(graph, device=device)) == expected
    model = net.Network(graph)
    model.fit(feed, checkpoint=tmp_path / "model")
    copies = [net.load(tmp_path / "model", device), pickle.loads(pickle.dumps(model.to(device)))]
    model.fit(feed)
    for copy in copies:
        copy.fit(feed)
        assert devices_of(copy) == expected
        assert_all_close(values(copy), values(model), tolerance=0)


def test_a_checkpoint_from_devices_that_are_not_here(tmp_path):
    model, path = net.Network(branching()), tmp_path / "model"
    saved = checkpoint.snapshot(model)
    saved.state["config"] = branching("cuda:998", "webgpu:999")
    checkpoint.write(path, saved)
    with pytest.raises(net.CheckpointError, match=r"layer 'x'.*'cuda:998'.*device='cpu'"):
        net.load(path)
    got = net.load(path, device="cpu").predict(branching_feed())
    np.testing.assert_array_equal(got, model.predict(branching_feed()))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: net.Network(classifier(device="cpu:-1")), "'hidden': unknown device 'cpu:-1'"),
        (lambda: net.Network(classifier(device="cuda:999")), "'hidden': it cannot run on 'cuda"),
        (lambda: net.Network(classifier(device="webgpu"), 0, float), "'hidden'.*has no float64"),
        (lambda: net.Network(classifier(), device={"cpu:1": "cpu"}), "names no device 'cpu:1'"),
        (lambda: net.Network(classifier(), device=0), "device must be a name"),
        (
            lambda: net.Network(classifier(bias="probs.bias", size=3, device="cpu:1")),
            "'probs'.*is on",
        ),
    ],
)
def test_refusals(build, message):
    with pytest.raises(net.ConfigError, match=message):
        build()
