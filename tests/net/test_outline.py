"""Configs that leave sizes to the data, or name many columns in one layer."""

import numpy as np
import pandas as pd
import pytest

from nonlin import net

FRAME = pd.DataFrame(
    {"x1": [1, 2, 3, 10], "x2": [0, 1, 0, 1], "c1": [*"aabc"], "c2": [*"xyxy"], "y": [*"pqrp"]}
)


def outline(**numbers):
    graph = net.Graph()
    graph.data("numbers", columns="x*", standardize=True, **numbers)
    graph.embedding("vectors", graph.data("kinds", columns="c*", encoding="categories"), bias=True)
    graph.fc("probs", "numbers", "vectors", activation="Softmax")
    graph.add("multi_class_cross_entropy", "cost", "probs", graph.data("y", encoding="labels"))
    return graph


def test_sizes_come_from_the_first_data():
    model = net.Network(outline(), dtype="float64")
    with pytest.raises(net.ConfigError, match="call fit or prepare first"):
        model.predict(FRAME)
    model.fit(FRAME)
    sizes = {name: layer.size for name, layer in model.layers.items()}
    assert sizes == {
        "numbers": 2,
        "kinds.c1": 4,
        "kinds.c2": 3,
        "vectors.c1": 4,
        "vectors.c2": 3,
        "vectors": 7,
        "probs": 3,
        "y": 3,
        "cost": 1,
    }
    net.check_gradients(model, FRAME)


def test_bad_data_leaves_the_sizes_open():
    model = net.Network(outline())
    with pytest.raises(net.DataError, match="no column 'y'"):
        model.fit(FRAME.drop(columns="y"))
    assert len(model.fit(FRAME)) == 1


def test_bins_are_fixed_ramps_between_quantiles():
    model = net.Network(outline(bins=3))
    model.fit(FRAME, 3, optimizer=net.Adam(0.1, weight_decay=1))
    ramps = model.predict({"x1": [0, 1.5, 6.5], "x2": [0, 1, 0.75]}, "numbers.bins")
    expected = [[-1, -1, -1, -1], [0, -1, -1, 1], [1, 1, 0, 0.5]]
    np.testing.assert_allclose(ramps, expected, atol=1e-5)


def test_only_an_embedding_reads_several_columns_of_categories():
    graph = net.Graph()
    graph.fc("y", graph.data("kinds", columns=["a", "b"], size=9, encoding="categories"), size=1)
    with pytest.raises(net.ConfigError, match="layer 'y': only an embedding can read 'kinds'"):
        net.Network(graph)


def test_a_cross_entropy_needs_probabilities():
    graph = outline()
    del graph["layer"][3]["activation"]
    with pytest.raises(net.ConfigError, match="softmax"):
        net.Network(graph).fit(FRAME)
