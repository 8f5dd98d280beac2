"""Every layer type, activation and option against finite differences."""

import numpy as np
import pytest
from scipy import sparse

import nonlin as nl
from nonlin import net
from tests.net.graphs import OFFSETS, SUB_OFFSETS, classes, classifier, ids, normal, shaken

ROWS, SEQUENCES = OFFSETS[-1], len(OFFSETS) - 1
SHIFTS = {"sqrt": 9, "log": 9, "reciprocal": 9, "log1mexp": 9}  # into their domains


def check(graph, feed, model=None):
    model = model or shaken(graph)
    errors = net.check_gradients(model, feed, entries=8, tolerance=1e-6)
    assert errors.keys() == {name for name, p in model.parameters.items() if not p.static}


def squared(graph, layer, size):
    graph.square_error("cost", layer, graph.data("target", size=size))
    return graph


@pytest.mark.parametrize("name", [*nl.names("elementwise"), "softmax", "log_softmax"])
def test_activation(name):
    graph = net.Graph()
    graph.fc("y", graph.data("x", size=3), size=4, activation=name)
    model = shaken(squared(graph, "y", 4), scale=1.0)
    model.parameters["y.bias"].value += SHIFTS.get(name, 0)
    check(graph, {"x": normal(9, 3), "target": normal(9, 4)}, model)


@pytest.mark.parametrize(
    "options",
    [
        {"drop_rate": 0.4},
        {"drop_rate": 0.4, "dropout_scaling": "test", "bias": False},
        {"drop_rate": 0.4, "activation": "linear", "bias": False},
        {"error_clipping_threshold": 1e-3},
        {"activation": {"name": "hardtanh", "min_val": 0}},
        {"activation": {"name": "leaky_relu", "negative_slope": np.linspace(-1, 1, 8)}},
        {"activation": {"name": "softmax", "scale": -2.0}},
        {"activation": nl.activation(lambda x, a=2.0: np.sin(a * x))},
    ],
    ids=lambda options: "-".join(options),
)
def test_option(options):
    check(classifier(**options), classes(9))


@pytest.mark.parametrize("activation", ["linear", "tanh", "softmax"])
@pytest.mark.parametrize("output_is_read", [False, True])
def test_pre_activation(activation, output_is_read):
    graph = net.Graph()
    hidden = graph.fc("hidden", graph.data("x", size=3), size=4, activation=activation)
    before = {"layer": hidden, "output": "pre_activation"}
    graph.addto("y", before, before, *[hidden] * output_is_read, activation="tanh", bias=True)
    check(squared(graph, "y", 4), {"x": normal(9, 3), "target": normal(9, 4)})


def test_branches_with_shared_static_and_sparse_parts():
    graph = net.Graph()
    x, clicks = graph.data("x", size=4), graph.data("clicks", size=6)
    a = graph.fc("a", {"layer": x, "parameter": "w"}, clicks, size=4, activation="tanh", bias="b")
    b = graph.fc("b", {"layer": a, "parameter": "w"}, size=4, activation="tanh", bias="b")
    c = graph.fc("c", {"layer": b, "parameter": "w"}, a, size=4, bias="b")
    graph.parameter("c.w1", static=True)
    joined = graph.concat("joined", a, x, c, a, activation="tanh")
    graph.scaling("y", graph.fc("gate", b, size=1), joined)
    feed = {"x": normal(9, 4), "clicks": sparse.coo_array(normal(9, 6).clip(0.5) - 0.5)}
    check(squared(graph, "y", 16), {**feed, "target": normal(9, 16)})


def test_embedding_tied_to_another_and_to_an_fc():
    graph = net.Graph()
    a, b = ({"layer": graph.data(n, size=7, ids=True), "parameter": "table"} for n in "ab")
    parts = [graph.embedding("ea", a, size=3, activation="tanh"), graph.embedding("eb", b, size=3)]
    parts.append(graph.fc("f", {"layer": graph.data("x", size=7), "parameter": "table"}, size=3))
    graph.concat("y", *parts)
    feed = {"a": ids(9, 7), "b": ids(9, 7, seed=1), "x": normal(9, 7), "target": normal(9, 9)}
    check(squared(graph, "y", 9), feed)


@pytest.mark.parametrize("pooling", ["sum", "average", "max", "first", "last"])
@pytest.mark.parametrize("sub_offsets", [None, SUB_OFFSETS], ids=["flat", "nested"])
def test_sequences(pooling, sub_offsets):
    graph = net.Graph()
    vectors = graph.embedding("vectors", graph.data("words", size=4, ids=True), size=3)
    summary = graph.expand("context", graph.pool("summary", vectors, pooling=pooling), vectors)
    keys = graph.fc("keys", vectors, summary, size=3, activation="tanh")
    attention = graph.fc("attention", keys, size=1, activation="sequence_softmax", bias=False)
    graph.pool("y", graph.scaling("weighted", attention, keys), pooling=pooling)
    words = net.Sequences(ids(ROWS, 4), OFFSETS, sub_offsets)
    check(squared(graph, "y", 3), {"words": words, "target": normal(SEQUENCES, 3)})


@pytest.mark.parametrize("weight", [None, "data", "learned"])
@pytest.mark.parametrize(
    ("cost", "activations", "size"),
    [
        ("multi-class-cross-entropy", ["softmax"], 3),
        ("multi-class-cross-entropy", [{"name": "softmax", "scale": 0.5}], 3),
        ("multi-class-cross-entropy", ["sigmoid"], 3),
        ("binary-cross-entropy", ["sigmoid", "sigmoid"], 3),
        ("binary-cross-entropy", ["softmax", "sigmoid"], 3),
        ("square_error", ["linear", "tanh"], 3),
        ("poisson-cost", ["linear", "sigmoid"], 3),
        ("rank-cost", ["linear", "tanh", "sigmoid"], 1),
    ],
)
def test_cost_by_every_input(cost, activations, size, weight):
    graph = net.Graph()
    x = graph.data("x", size=4)
    inputs = [graph.fc(f"in{i}", x, size=size, activation=a) for i, a in enumerate(activations)]
    if len(inputs) == 1:
        inputs.append(graph.data("label", size=size, ids=True))
    if weight:
        inputs.append(graph.data("w", size=1) if weight == "data" else graph.fc("w", x, size=1))
    graph.add(cost, "cost", *inputs, coeff=-1.5)
    check(graph, {"x": normal(9, 4), "label": ids(9, size), "w": abs(normal(9))})


@net.register_layer("test-times")
class Times(net.Layer):
    class Options(net.LayerOptions):
        factor: float
        claimed: float

    product = net.kernel(lambda x, factor: x * factor)

    def build(self):
        return self.expect(0)

    def forward(self, frame, x):
        out = frame.buffer("sum", x.values.shape)
        self.device.run(self.product, (x.values, self.options.factor), (out,))
        return net.Signal(out, x.segments)

    def backward(self, frame, gradient, x):
        out = frame.buffer(0, gradient.shape)
        self.device.run(self.product, (gradient, self.options.claimed), (out,))
        return [out]


def test_a_users_layer_and_the_check_that_catches_its_mistake():
    def network(claimed):
        graph = net.Graph()
        hidden = graph.fc("hidden", graph.data("x", size=3), size=4)
        graph.test_times("y", hidden, factor=2.0, claimed=claimed, activation="tanh")
        return squared(graph, "y", 4)

    feed = {"x": normal(9, 3), "target": normal(9, 4)}
    check(network(2.0), feed)
    with pytest.raises(AssertionError, match=r"hidden\.w0 by .*hidden\.bias by 0\.0005"):
        check(network(2.001), feed)
