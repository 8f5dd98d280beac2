"""Layers on a GPU give the CPU's results, to rounding."""

from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.datasets import load_digits

from nonlin import net
from tests.backends.gpu.tools import need_card, webgpu
from tests.net import cupy_on_host
from tests.net.graphs import assert_all_close, classes, classifier, normal, values
from tests.net.placed import (
    attention,
    attention_feed,
    branching,
    branching_feed,
    everything,
    random_graph,
)

slow, ROUNDING = pytest.mark.slow, 2e-5
GPUS = ["vulkan", "cuda_library_on_host", "cuda_library_card", "cuda_native_card"]
GPUS += [pytest.param(name, marks=slow) for name in ("opengl", "cuda_native_on_host")]


@pytest.fixture(params=GPUS)
def gpu(request, monkeypatch):
    """A device's name."""
    kind, *rest = request.param.split("_")
    if "card" in rest:
        need_card("cupy")
        monkeypatch.setenv("NONLIN_CUDA", rest[0])
    with cupy_on_host.emulated("native" in rest) if "host" in rest else nullcontext():
        yield "cuda:0" if rest else webgpu(kind).name


@pytest.fixture
def adapter():
    return webgpu("vulkan")


@pytest.mark.parametrize("whole", [False, True], ids=["split", "whole"])
def test_branches(gpu, whole):
    got = everything(branching(gpu if whole else "cpu", gpu), branching_feed())
    assert_all_close(got, everything(branching(), branching_feed()), ROUNDING)


@pytest.mark.parametrize(
    "pooling", ["max", *(pytest.param(x, marks=slow) for x in ("sum", "average", "first", "last"))]
)
def test_embeddings_sparse_rows_and_sequences(gpu, pooling):
    got = everything(attention(pooling, "cpu", gpu), attention_feed())
    assert_all_close(got, everything(attention(pooling), attention_feed()), ROUNDING)


def test_a_norm_with_learned_parameters(gpu):
    norm = {"name": "layer_norm", "learnable": ["weight", "bias"]}
    graph = classifier(activation=norm, drop_rate=0.2)
    got = everything({**graph, "device": gpu}, classes(20))
    assert_all_close(got, everything(graph, classes(20)), ROUNDING)


def test_no_rows(gpu):
    model = net.Network(branching(), device=gpu)
    assert model.forward(branching_feed(0))["probs"].shape == (0, 3)
    model.backward()
    assert not any(parameter.grad.any() for parameter in model.parameters.values())


def test_adam_goes_on_from_a_checkpoint_on_the_other_side(gpu, tmp_path):
    model, feed = net.Network(branching()), branching_feed()
    model.fit(feed, 1, 8, checkpoint=tmp_path / "model")
    net.load(tmp_path / "model", gpu).fit(feed, 1, 8, checkpoint=tmp_path / "model")
    moved = net.load(tmp_path / "model", "cpu")
    moved.fit(feed, 1, 8)
    model.fit(feed, 2, 8)
    assert_all_close(values(moved), values(model), ROUNDING)


def test_a_write_to_a_copy_of_a_parameter_is_not_lost_in_silence(gpu):
    bias = net.Network(classifier(), device=gpu).parameters["hidden.bias"]
    with pytest.raises(ValueError, match="read-only"):
        bias.value[0] = 1
    bias.value = bias.value + 1
    assert (bias.value == 1).all()


def test_diagnosis(adapter):
    model, feed = net.Network(branching(), device=adapter.name), branching_feed()
    assert model.report(feed) == model.to("cpu").report(feed)
    assert net.check_gradients(model, feed, entries=2).keys() == model.parameters.keys()
    model.parameters["probs.bias"].value = np.nan
    with pytest.raises(net.DivergedError, match="'probs' is the first to give a NaN"):
        model.fit(feed)


def test_one_adapter_under_two_names_is_one_device(adapter):
    graph = classifier(device="webgpu:vulkan")
    graph.parameter("hidden.w0", device=adapter.name)
    layers = net.Network({**graph, "device": adapter.name}).layers
    assert layers["hidden"].device is layers["probs"].device


def test_what_an_adapter_cannot_run_is_refused_by_name(adapter, monkeypatch):
    def refused(message, **hidden):
        with pytest.raises(net.ConfigError, match=f"^layer 'hidden': .*{message}"):
            net.Network(classifier(device=adapter.name, **hidden))

    monkeypatch.setattr(adapter, "limits", adapter.limits._replace(span=2**14, buffers=7))
    refused("holds 4,096 numbers", size=1000)
    refused("at most 1 ", activation={"name": "hardtanh", "min_val": [0] * 8, "max_val": [1] * 8})
    with pytest.raises(MemoryError, match=r"^layer 'hidden': .*smaller batches"):
        net.Network(classifier(device=adapter.name)).predict(classes(1000))
    monkeypatch.setattr(net.layers.dense.FullyConnected, "runs_on", ("cpu",))
    refused("fc runs only on cpu")


@slow
def test_random_graphs(adapter):
    feed = {"x0": normal(5, 3), "x1": normal(5, 3, seed=1)}
    for seed in range(40):
        graph, _ = random_graph(seed, ["cpu", "cpu:1", adapter.name])
        alone = {"layer": [{**layer, "device": "cpu"} for layer in graph["layer"]]}
        assert_all_close(everything(graph, feed), everything(alone, feed), 10 * ROUNDING)


@slow
def test_digits_reach_the_cpus_accuracy(adapter, pytestconfig):
    x, y = load_digits(return_X_y=True)
    train, test = ({"pixels": x[i::2] / 16, "label": y[i::2]} for i in range(2))
    errors = []
    for device in ("cpu", adapter.name):
        model = net.Network(pytestconfig.rootpath / "examples/digits.toml", device=device)
        model.fit(train, 20, 64, net.Adam(4e-3))
        errors.append(model.evaluate(test)["error"])
    assert errors[0] < 0.05
    assert errors[1] == pytest.approx(errors[0], abs=0.003)
