"""Forward and backward passes: modes, costs, sequences, logs and who owns which memory."""

import logging
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse, special

from nonlin import net
from nonlin.net.devices import blas
from tests.net.graphs import (
    OFFSETS,
    SUB_OFFSETS,
    assert_all_close,
    classes,
    classifier,
    gradients,
    normal,
    shaken,
    values,
)


def one_layer(type, size=1, **options):
    graph = net.Graph()
    graph.add(type, "y", graph.data("x", size=size), **options)
    return net.Network(graph, dtype="float64")


@pytest.mark.parametrize(("scaling", "kept", "tested"), [("train", 4 / 3, 1), ("test", 1, 0.75)])
def test_modes_and_both_dropout_rules(scaling, kept, tested):
    model = one_layer("addto", 100, drop_rate=0.25, dropout_scaling=scaling)
    modes = ["train", "check", "train", "check", "test"]
    train, check, again, same, test = (
        model.forward({"x": np.ones((100, 100))}, m)["y"] for m in modes
    )
    assert np.unique(train).tolist() == np.unique(check).tolist() == [0, kept]
    assert (train == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert (train != again).mean() == pytest.approx(0.375, abs=0.02)
    assert (check == same).all()
    assert (test == tested).all()


def test_backward_needs_its_own_forward():
    model = net.Network(classifier())
    model.forward(classes(), "test")
    with pytest.raises(RuntimeError, match="must follow a forward"):
        model.backward()
    model.forward(classes(), "check")
    model.predict(classes(7, seed=1))
    model.backward()
    got = {name: parameter.grad for name, parameter in model.parameters.items()}
    assert_all_close(got, gradients(model, classes(), "check"), 0)


@pytest.mark.parametrize("clip", [0.0, 5.0])
@pytest.mark.parametrize(
    ("cost", "activation", "x", "label", "slope"),
    [
        ("multi-class-cross-entropy", "softmax", [[1e4, 0], [0, 1e4]], [1, 1], [0.5, -0.5]),
        ("binary-cross-entropy", "sigmoid", [[1e4], [1e4]], [0, 1], [0.5]),
    ],
)
def test_a_sure_model_has_a_finite_cost_and_gradient(cost, activation, x, label, slope, clip):
    graph = net.Graph()
    options = {"activation": activation, "bias": True, "error_clipping_threshold": clip}
    graph.addto("p", graph.data("x", size=len(slope)), **options)
    graph.add(cost, "cost", "p", graph.data("label", size=2, ids=True))
    model, feed = net.Network(graph), {"x": x, "label": label}
    assert model.evaluate(feed) == {"cost": 5e3}
    assert gradients(model, feed)["p.bias"].tolist() == ([0] * len(slope) if clip else slope)


def test_weight_and_coeff_scale_only_their_own_cost():
    graph = net.Graph()
    y, zero = graph.addto("y", graph.data("x", size=1), bias=True), graph.data("zero", size=1)
    graph.square_error("weighted", y, zero, graph.data("w", size=1), coeff=10)
    graph.rank_cost("rank", y, zero, "zero")
    x = np.array([1.0, -2.0])
    model, feed = net.Network(graph, dtype="float64"), {"x": x, "zero": [0, 0], "w": [3, 0]}
    assert model.evaluate(feed) == pytest.approx(
        {"weighted": 15, "rank": np.logaddexp(0, x).mean()}
    )
    assert gradients(model, feed)["y.bias"] == pytest.approx(30 + special.expit(x).mean())


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ("sum", [-6, 0, 4]),
        ("average", [-2, 0, 4]),
        ("max", [-1, 0, 4]),
        ("first", [-2, 0, 4]),
        ("last", [-3, 0, 4]),
    ],
)
def test_pooling(pooling, expected):
    x = net.Sequences([-2, -1, -3, 4], [0, 3, 3, 4, 4])
    for batch_size in (1, 9):
        pooled = one_layer("pool", pooling=pooling).predict({"x": x}, "y", batch_size)
        assert pooled.ravel().tolist() == [*expected, 0]


@pytest.mark.parametrize("batch_size", [1, 2, 9])
def test_sequence_softmax_runs_over_sub_sequences(batch_size):
    x, model = normal(11), one_layer("addto", activation="sequence_softmax")
    y = model.predict({"x": net.Sequences(x, OFFSETS, SUB_OFFSETS)}, "y", batch_size)
    expected = [special.softmax(part) for part in np.split(x, SUB_OFFSETS) if len(part)]
    assert y.rows.ravel() == pytest.approx(np.concatenate(expected))
    assert (y.offsets.tolist(), y.sub_offsets.tolist()) == (OFFSETS.tolist(), SUB_OFFSETS.tolist())


@pytest.mark.parametrize(
    "arguments", [([0, 2],), ([1, 3],), ([0, 2, 1, 3],), ([0.0, 3.0],), ([0, 1, 3], [0, 2, 3])]
)
def test_bad_offsets(arguments):
    with pytest.raises(net.DataError, match="offsets must"):
        net.Sequences([1, 2, 3], *arguments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": normal(3, 4)}, r"'x' must have shape \(rows, 5\)"),
        ({"x": normal(4, 5)}, "'x' has 4 and 'label' has 3"),
        ({"x": normal(3, 5) * 1j}, "not a real number"),
        ({"x": [[1] * 5, [1]]}, "differ in length"),
        ({"x": net.Sequences(normal(4, 5), [0, 1, 2, 4])}, "'cost'.* 4 and 3 rows"),
        ({"label": [0, 3, 0]}, "'label', row 1: 3 is not an id from 0 to 2"),
        ({"label": [0, 0, -1]}, "row 2: -1"),
        ({"label": [0.5, 0, 0]}, "row 0: 0.5 is not an id"),
    ],
)
def test_a_bad_feed(changes, message):
    with pytest.raises(net.DataError, match=message):
        net.Network(classifier()).forward({**classes(3), **changes})


def test_checks_cannot_be_left_behind():
    x = net.Sequences([1, 2, 3], [0, 3])
    x.offsets[-1] = 10**6
    with pytest.raises(net.DataError, match="offsets must"):
        one_layer("addto", activation="sequence_softmax").predict({"x": x})
    with pytest.raises(net.DataError, match="another network"):
        net.Network(classifier()).fit(net.Network(classifier()).prepare(classes()))


def test_sparse_rows_equal_dense_ones():
    feed = classes()
    feed["x"] = feed["x"].clip(0)
    dense, thin = shaken(classifier()), shaken(classifier())
    dense.fit(feed, 2)
    thin.fit({**feed, "x": sparse.csc_matrix(feed["x"])}, 2)
    assert_all_close(values(thin), values(dense))
    with pytest.raises(net.DataError, match=r"'y'.*cannot read sparse"):
        one_layer("addto").forward({"x": sparse.eye(1)})


@pytest.mark.parametrize(
    ("shapes", "pieces", "if_transposed"),
    [
        ((32, 784, 128), 4, 4),
        ((784, 32, 128), 4, 1),
        ((32, 128, 128), 1, 4),
        ((37, 300, 200), 1, 1),
    ],
)
@pytest.mark.parametrize("orders", ["CC", "FC", "CF"])
def test_a_product_in_pieces(shapes, pieces, if_transposed, orders, monkeypatch):
    monkeypatch.setattr(blas, "_small", lambda: blas.Small(10**6, 1200))
    blas._pieces.cache_clear()
    a, b = (np.asarray(normal(*shapes[i : i + 2]), order=orders[i]) for i in (0, 1))
    out = np.zeros(shapes[::2])
    np.matmul(*(cut := blas.in_pieces(a, b, out)))
    blas._pieces.cache_clear()
    assert cut[0].shape[-2] * (if_transposed if orders == "CF" else pieces) == len(a)
    np.testing.assert_allclose(out, a @ b, atol=1e-11)


def test_no_rows():
    model = net.Network(classifier(drop_rate=0.5))
    assert model.predict(classes(0)).shape == (0, 3)
    assert not gradients(model, classes(0))["hidden.bias"].any()
    with pytest.raises(net.DataError, match="no rows"):
        model.fit(classes(0))


def test_no_later_batch_overwrites_what_the_user_holds():
    model, feed = net.Network(classifier()), classes()
    model.fit(feed)
    held = {**values(model), **model.forward(feed), "predicted": model.predict(feed)}
    held |= {"gradient": gradients(model, feed)["hidden.w0"], "fed": feed["x"]}
    copies = {name: np.copy(array) for name, array in held.items()}
    model.fit(classes(seed=1), 2)
    model.predict(classes(seed=1))
    gradients(model, classes(seed=1))
    assert_all_close(held, copies, 0)


def test_writing_to_a_value_changes_the_network():
    model = net.Network(classifier())
    model.parameters["probs.w0"].value[...] = 0
    assert model.predict(classes(1)) == pytest.approx(1 / 3)


def test_predict_from_threads():
    model, feeds = net.Network(classifier(size=64)), [classes(n, seed=n) for n in range(200, 216)]
    expected = [model.predict(feed, batch_size=16) for feed in feeds]
    with ThreadPoolExecutor(8) as pool:
        got = list(pool.map(lambda feed: model.predict(feed, batch_size=16), feeds * 4))
    assert all(map(np.array_equal, got, expected * 4))


def test_a_test_pass_allocates_no_gradient_and_clear_state_frees_the_rest():
    model, feed, layer = net.Network(classifier(size=1000)), classes(1000), 4e6
    gradients(model, feed)
    model.clear_state()
    tracemalloc.start()
    held = []
    for action in (
        lambda: model.forward(feed, "test"),
        lambda: gradients(model, feed),
        model.clear_state,
    ):
        action()
        held.append(round(tracemalloc.get_traced_memory()[0] / layer))
    tracemalloc.stop()
    assert held == [2, 4, 0]


def test_logs(caplog):
    caplog.set_level(logging.INFO, "nonlin.net")
    graph = net.Graph(log_error_clipping=True)
    x = graph.data("x", size=2, show_layer_stat=True)
    graph.fc("y", x, size=1, error_clipping_threshold=3.0)
    graph.parameter("y.w0", value=1)
    graph.square_error("cost", "y", graph.data("t", size=1))
    model = net.Network(graph)
    gradients(model, {"x": sparse.csr_array([[1, 0], [0, 3]]), "t": [0, 0]})
    gradients(model, {"x": sparse.csr_array((2, 2)), "t": [0, 0]})
    assert caplog.messages == [
        "x: mean=2 std=1 min=1 max=3",
        "y: gradient clipped to ±3: largest=6 mean_abs=4",
    ]


def test_report():
    graph = net.Graph()
    for name in ("relu", "tanh"):
        graph.addto(name, "x", activation=name, bias="shift")
    graph.data("x", size=4)
    graph.parameter("shift", value=[-20, -2.5, 0, 20])
    report = net.Network(graph).report({"x": normal(3000, 4)})
    assert report == {"relu": (0.25, 0), "tanh": (0, 0.5)}
    assert str(report).splitlines()[1].split() == ["relu", "25.0%", "0.0%"]
