"""Networks and data that several test files use."""

import numpy as np

from nonlin import net

OFFSETS = np.array([0, 3, 3, 4, 9, 11])
SUB_OFFSETS = np.array([0, 1, 3, 4, 6, 6, 9, 11])


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def ids(count, below, seed=0):
    return np.random.default_rng(seed).integers(below, size=count)


def classifier(**hidden):
    graph = net.Graph()
    x, label = graph.data("x", size=5), graph.data("label", size=3, ids=True)
    x = graph.fc("hidden", x, **{"size": 8, "activation": "tanh", **hidden})
    probs = graph.fc("probs", x, size=3, activation="softmax")
    graph.multi_class_cross_entropy("cost", probs, label)
    graph.classification_error("error", probs, label)
    return graph


def classes(count=50, seed=0):
    x = normal(count, 5, seed=seed)
    return {"x": x, "label": x[:, :3].argmax(axis=1)}


def shaken(graph, dtype="float64", scale=0.7):
    """With every parameter drawn anew, so that no bias is zero."""
    model = net.Network(graph, dtype=dtype)
    for seed, parameter in enumerate(model.parameters.values()):
        parameter.value = scale * normal(*parameter.shape, seed=seed + 1)
    return model


def values(model):
    return {name: parameter.value for name, parameter in model.parameters.items()}


def gradients(model, feed, mode="train"):
    model.forward(feed, mode)
    model.backward()
    return {name: parameter.grad for name, parameter in model.parameters.items()}


def assert_all_close(got, expected, tolerance=1e-11):
    assert got.keys() == expected.keys()
    for name in got:
        np.testing.assert_allclose(got[name], expected[name], tolerance, tolerance, err_msg=name)
