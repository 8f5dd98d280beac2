"""Whole networks, and whole runs, beside the same ones in PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from nonlin import net
from tests.net.graphs import (
    OFFSETS,
    assert_all_close,
    classes,
    classifier,
    ids,
    normal,
    shaken,
    values,
)


def leaves(model):
    return {name: torch.tensor(v, requires_grad=True) for name, v in values(model).items()}


def clipped(tensor, threshold):
    tensor.register_hook(lambda gradient: gradient.clamp(-threshold, threshold))
    return tensor


def compare(model, outputs, expected, p):
    model.backward()
    expected["cost"].sum().backward()  # what is clipped is the gradient of the sum
    samples = len(expected["cost"])
    tolerance = 1e-11 if model.dtype == np.float64 else 2e-5
    wanted = {name: tensor.detach().numpy() for name, tensor in expected.items()}
    assert_all_close({name: outputs[name] for name in wanted}, wanted, tolerance)
    got = {name: parameter.grad for name, parameter in model.parameters.items()}
    assert_all_close(
        got, {name: leaf.grad.numpy() / samples for name, leaf in p.items()}, tolerance
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("clip_probs", [0.0, 2.0])
def test_dropout_clipping_and_pre_activation(dtype, clip_probs):
    graph = net.Graph()
    x, label = graph.data("x", size=5), graph.data("label", size=3, ids=True)
    graph.fc("h", x, size=8, activation="gelu", drop_rate=0.25, error_clipping_threshold=0.3)
    reads = ["h", {"layer": "h", "output": "pre_activation"}]
    graph.fc("probs", *reads, size=3, activation="softmax", error_clipping_threshold=clip_probs)
    graph.multi_class_cross_entropy("cost", "probs", label, graph.data("w", size=1), coeff=0.5)
    model, feed = shaken(graph, dtype), {**classes(20), "w": normal(20, 1) ** 2}
    outputs, p = model.forward(feed), leaves(model)

    kept = torch.tensor(outputs["h"] != 0)
    z = torch.tensor(feed["x"].astype(dtype)) @ p["h.w0"] + p["h.bias"]
    h = clipped(functional.gelu(z) * kept / 0.75, 0.3)
    probs = (h @ p["probs.w0"] + z @ p["probs.w1"] + p["probs.bias"]).softmax(1)
    picked = clipped(probs, clip_probs or np.inf).gather(1, torch.tensor(feed["label"])[:, None])
    cost = -0.5 * torch.tensor(feed["w"]) * picked.log()
    assert 0.6 < kept.float().mean() < 0.9
    compare(model, outputs, {"h": h, "probs": probs, "cost": cost}, p)


@pytest.mark.parametrize("clip", [0.0, 1.9])
def test_attention_pooling(clip):
    graph = net.Graph()
    vectors = graph.embedding("e", graph.data("words", size=6, ids=True), size=4)
    attention = graph.fc("a", vectors, size=1, activation="sequence_softmax")
    pooled = graph.pool("pooled", graph.scaling("s", attention, vectors), pooling="sum")
    graph.fc("y", pooled, size=1, activation="sigmoid", error_clipping_threshold=clip)
    graph.binary_cross_entropy("cost", "y", graph.data("t", size=2, ids=True))
    words, t, model = ids(11, 6), np.array([0, 1, 1, 0, 1]), shaken(graph)
    outputs, p = model.forward({"words": net.Sequences(words, OFFSETS), "t": t}), leaves(model)

    parts = p["e.w0"][words].split(np.diff(OFFSETS).tolist())
    pooled = torch.stack([((e @ p["a.w0"] + p["a.bias"]).softmax(0) * e).sum(0) for e in parts])
    y = clipped((pooled @ p["y.w0"] + p["y.bias"]).sigmoid(), clip or np.inf)
    cost = functional.binary_cross_entropy(y, torch.tensor(t[:, None] * 1.0), reduction="none")
    compare(model, outputs, {"pooled": pooled, "y": y, "cost": cost}, p)


@pytest.mark.parametrize(
    ("ours", "theirs", "settings"),
    [
        (net.Adam(0.01, weight_decay=0.1), torch.optim.AdamW, {"weight_decay": 0.1}),
        (
            net.Adam(0.01, weight_decay=0.1, decoupled=False),
            torch.optim.Adam,
            {"weight_decay": 0.1},
        ),
        (net.SGD(0.01, weight_decay=0.1), torch.optim.SGD, {"weight_decay": 0.1}),
        (net.SGD(0.01, 0.9), torch.optim.SGD, {"momentum": 0.9}),
        (net.SGD(0.01, 0.9, nesterov=True), torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
    ],
)
def test_training_run(ours, theirs, settings):
    model, feed = shaken(classifier()), classes(50)
    p = leaves(model)
    optimizer = theirs(p.values(), lr=0.01, **settings)
    model.fit(feed, 3, 16, ours, shuffle=False)
    for x, label in [*zip(*(torch.tensor(a).split(16) for a in feed.values()), strict=True)] * 3:
        optimizer.zero_grad()
        logits = (x @ p["hidden.w0"] + p["hidden.bias"]).tanh() @ p["probs.w0"] + p["probs.bias"]
        functional.cross_entropy(logits, label).backward()
        optimizer.step()
    assert_all_close(values(model), {name: leaf.detach().numpy() for name, leaf in p.items()})
