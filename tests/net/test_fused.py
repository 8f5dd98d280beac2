"""Networks that run as one kernel agree with the same layers run one by one."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nonlin as nl
from nonlin import net
from nonlin.net.run import tracer
from nonlin.net.run.predictor import Predictor
from nonlin.net.train import steps
from tests.net.graphs import assert_all_close, classes, classifier, ids, normal, shaken, values
from tests.net.placed import branching, branching_feed

ROWS = 301


def tabular():
    """Embeddings with a shared table, a static layer, row weights and three costs."""
    graph = net.Graph()
    x, weight = graph.data("x", size=7), graph.data("weight", size=1)
    tables = [
        graph.embedding(f"e{i}", {"layer": graph.data(f"id{i}", size=400, ids=True), **own}, size=5)
        for i, own in enumerate([{"parameter": "table"}, {"parameter": "table"}, {}])
    ]
    bins = graph.fc("bins", x, size=9, activation="hardtanh")
    graph.parameter("bins.w0", static=True)
    graph.parameter("h.bias", decay=False)
    slopes = {"name": "leaky_relu", "negative_slope": np.linspace(0, 1, 21)}
    h = graph.fc("h", graph.concat("all", *tables, x), bins, size=21, activation=slopes)
    gate = graph.fc("gate", h, size=1, activation="sigmoid")
    deep = graph.fc("deep", h, size=21, activation="gelu", drop_rate=0.2, dropout_scaling="test")
    h = graph.addto("sum", graph.scaling("gated", gate, h), deep, error_clipping_threshold=0.1)
    label = graph.data("label", size=2, ids=True)
    graph.binary_cross_entropy("cost", gate, label, weight, coeff=0.5)
    graph.poisson_cost("counts", graph.fc("rate", h, size=1), weight, coeff=0.01)
    graph.square_error("squares", graph.fc("again", h, size=7), x, coeff=0.01)
    graph.auc_validation("auc", gate, label)
    feed = {f"id{i}": ids(ROWS, 400, seed=i) for i in range(3)}
    return graph, feed | {"x": normal(ROWS, 7), "weight": ids(ROWS, 3), "label": ids(ROWS, 2, 9)}


def towers():
    graph, scores = net.Graph(), []
    for side in ("left", "right"):
        x = {"layer": graph.data(side, size=3), "parameter": "w"}
        h = {"layer": graph.fc(f"h {side}", x, size=17, bias="b", activation="tanh")}
        scores.append(graph.fc(f"score {side}", h | {"parameter": "v"}, size=1, bias=False))
    graph.rank_cost("cost", *scores, graph.data("label", size=1))
    return graph, {"left": normal(ROWS, 3), "right": normal(ROWS, 3, seed=1), "label": ids(ROWS, 2)}


CASES = {
    "tabular": tabular,
    "towers": towers,
    "branches": lambda: (branching(), branching_feed(ROWS)),
    "classifier": lambda: (classifier(size=40, drop_rate=0.3), classes(ROWS)),
}


def history(graph, feed, dtype):
    model = shaken(graph, dtype, scale=0.3)
    epochs = model.fit(feed, 2, 70, net.SGD(0.05, 0.5, weight_decay=0.1))
    epochs += model.fit(feed, 1, 290, net.Adam(1e-3, epsilon=1e-3, weight_decay=0.5))
    found = values(model) | {"epochs": [list(epoch.train.values()) for epoch in epochs]}
    for rows in (ROWS, 1):
        found[rows] = model.predict({name: x[:rows] for name, x in feed.items()})
    return found | model.evaluate(feed)


def forbid_single_layers(monkeypatch):
    monkeypatch.delattr(steps.LayerSteps, "take")
    monkeypatch.delattr(Predictor, "passes")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-13)])
@pytest.mark.parametrize("case", CASES)
def test_the_kernel_agrees_with_single_layers(case, dtype, tolerance, monkeypatch, request):
    with monkeypatch.context() as patch:
        forbid_single_layers(patch)
        fused = history(*CASES[case](), dtype)
    request.getfixturevalue("layer_by_layer")
    assert_all_close(fused, history(*CASES[case](), dtype), tolerance)


def random_network(seed):
    """Layers of any type and width, of which each may be read by several later ones, or by none."""
    random, graph, sizes = np.random.default_rng(seed), net.Graph(), {}

    def pick(choices):
        return choices[random.integers(len(choices))]

    def source(size=None):
        name = pick([name for name in sizes if size in (None, sizes[name])])
        early = not name.startswith("x") and random.random() < 0.2
        return {"layer": name, "output": "pre_activation" if early else "output"}

    sizes = {graph.data(f"x{size}", size=size): size for size in (1, 3, 17)}
    words = graph.data("words", size=9, ids=True)
    for i in range(random.integers(2, 9)):
        kind = pick(["fc", "fc", "addto", "concat", "scaling", "embedding"]) if i else "fc"
        inputs = [source() for _ in range(random.integers(1, 3))]
        size = sizes[inputs[0]["layer"]]
        if kind in ("fc", "embedding"):
            size, inputs = pick([1, 2, 3, 8, 17, 35]), inputs if kind == "fc" else [words]
        elif kind == "concat":
            size = sum(sizes[each["layer"]] for each in inputs)
        else:
            inputs = [source(size if kind == "addto" else 1), inputs[0]]
        activation = pick(["linear", "tanh", "softmax"])
        dropout = 0.0 if activation == "softmax" else pick([0.0, 0.3])
        options = {"activation": activation, "drop_rate": dropout, "bias": pick([True, False])}
        sizes[graph.add(kind, f"{kind}{i}", *inputs, size=size, **options)] = size
    for i, name in enumerate([list(sizes)[-1], "fc0"]):
        graph.square_error(f"cost{i}", name, source(sizes[name]), coeff=0.1)
    feed = {f"x{size}": normal(ROWS, size, seed=seed) for size in (1, 3, 17)}
    return graph, feed | {"words": ids(ROWS, 9)}


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 120), marks=pytest.mark.slow)])
def test_random_networks(seeds, monkeypatch, request):
    with monkeypatch.context() as patch:
        forbid_single_layers(patch)
        fused = [history(*random_network(seed), "float64") for seed in seeds]
    request.getfixturevalue("layer_by_layer")
    for seed, found in zip(seeds, fused, strict=True):
        assert_all_close(found, history(*random_network(seed), "float64"), 1e-12)


def test_the_bits_depend_on_neither_the_threads_nor_the_length_of_a_call(monkeypatch):
    forbid_single_layers(monkeypatch)
    before, found = nl.get_num_threads(), []
    graph, feed = tabular()
    feed = {name: np.concatenate([x] * 10) for name, x in feed.items()}
    try:
        for threads, nanoseconds in ((1, 1e9), (2, 1e9), (3, 1), (7, 1e9)):
            nl.set_num_threads(threads)
            monkeypatch.setattr(steps, "CALL_NANOSECONDS", nanoseconds)
            model = shaken(graph, "float32", 0.3)
            model.fit(feed, 2, 1100)
            found.append(values(model) | {"output": model.predict(feed)})
    finally:
        nl.set_num_threads(before)
    for other in found[1:]:
        assert_all_close(other, found[0], 0)


def test_a_diverged_run_keeps_the_parameters_of_its_last_good_step():
    feed, good, bad = classes(64), shaken(classifier()), shaken(classifier())
    good.fit({name: x[:40] for name, x in feed.items()}, 1, 8, shuffle=False)
    feed["x"][43, 2] = np.nan
    with pytest.raises(net.DivergedError, match=r"epoch 1, batch 6: .* layer 'x' is the first"):
        bad.fit(feed, 1, 8, shuffle=False)
    assert_all_close(values(bad), values(good), 0)
    assert bad.trainer.state.optimizer.steps == 5


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_an_interrupted_run_has_counted_the_steps_that_it_took():
    graph = net.Graph()
    graph.square_error("cost", graph.addto("y", graph.data("x", size=1), bias=True), "x")
    graph.parameter("y.bias", value=1e9)
    model, feed, rate = net.Network(graph, dtype="float64"), {"x": np.zeros(10**6)}, 1e-9
    model.fit({"x": [0.0]}, 1, 1, net.SGD(rate))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.04)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(feed, 1000, 1, shuffle=False)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    taken = np.log(model.parameters["y.bias"].value[0] / 1e9) / np.log1p(-2 * rate)
    assert taken == pytest.approx(model.trainer.state.optimizer.steps, abs=0.5)


def test_a_repeated_prediction_sees_new_parameters_and_checks_its_feed():
    model, x = shaken(classifier()), normal(6, 5)
    first = model.predict({"x": x})
    for same in (np.asfortranarray(x), x.astype(">f8"), x.tolist(), np.repeat(x, 2, 0)[::2]):
        np.testing.assert_array_equal(model.predict({"x": same}), first)
    model.parameters["probs.w0"].value = 0
    model.parameters["probs.bias"].value[:] = 0
    np.testing.assert_allclose(model.predict({"x": x}), np.full((6, 3), 1 / 3))
    for wrong in ({"x": x[:, :4]}, {"x": x[0]}, {"y": x}, {"x": x + 1j}):
        with pytest.raises(net.DataError):
            model.predict(wrong)
    with pytest.raises(ValueError, match="batch_size"):
        model.predict({"x": x}, batch_size=0)


def test_any_number_of_rows_after_any_other():
    model, x = shaken(classifier(size=200)), normal(300, 5)
    whole = model.predict({"x": x})
    for rows in np.random.default_rng(0).permutation(300):
        np.testing.assert_allclose(model.predict({"x": x[:rows]}), whole[:rows], 1e-14)


def test_a_repeated_prediction_checks_its_ids():
    graph, feed = tabular()
    model = shaken(graph)
    np.testing.assert_array_equal(model.predict(feed), model.predict(feed))
    for wrong in (np.full(ROWS, 400), np.full(ROWS, -1), ids(ROWS - 1, 400), np.full(ROWS, 0.5)):
        with pytest.raises(net.DataError, match="id1"):
            model.predict(feed | {"id1": wrong})


def test_threads_share_one_kernel():
    model, feeds = (
        shaken(classifier(size=64)),
        [classes(n, seed) for seed in range(24) for n in (120, 3000)],
    )
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.predict, feeds))
    for feed, result in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(result, model.predict(feed))


def test_what_the_kernel_declines_runs_layer_by_layer(monkeypatch):
    expected = history(*towers(), "float64")
    monkeypatch.setattr(tracer, "_MAX_WEIGHT_BYTES", 64)
    monkeypatch.delattr(steps.FusedSteps, "take")
    assert_all_close(history(*towers(), "float64"), expected, 1e-13)
