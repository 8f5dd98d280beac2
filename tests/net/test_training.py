"""fit: seeds, stopping, divergence and memory."""

import gc
import importlib
import tracemalloc

import numpy as np
import pytest

from nonlin import net
from tests.net.graphs import assert_all_close, classes, classifier, ids, normal, shaken, values


def trained(seed):
    model = net.Network(classifier(drop_rate=0.3), seed=seed)
    model.fit(classes(), 3, 8)
    return values(model)


def test_one_seed_gives_one_result():
    assert_all_close(trained(1), trained(1), 0)
    assert (trained(1)["hidden.w0"] != trained(2)["hidden.w0"]).all()


@pytest.mark.parametrize("fused", [False, True])
def test_fit_equals_a_loop_of_ones_own_whatever_changes_between_epochs(fused, request):
    if not fused:
        request.getfixturevalue("layer_by_layer")
    graph = classifier(drop_rate=0.3, error_clipping_threshold=0.2)
    graph.parameter("probs.bias", static=True)
    fitted, looped, feed = shaken(graph), shaken(graph), classes(50)
    changes = [
        (net.Adam(0.01), lambda model: None),
        (net.Adam(0.1, weight_decay=0.5), lambda model: None),
        (net.Adam(0.1), lambda model: setattr(model.parameters["probs.bias"], "value", [1, 2, 3])),
        (net.Adam(0.1), values),
        (net.SGD(0.1, 0.5), lambda model: None),
        (net.SGD(0.1, 0.5, nesterov=True), lambda model: None),
        (net.SGD(0.1, 0.5, nesterov=True), net.Network.clear_state),
    ]
    for optimizer, change in changes:
        change(fitted)
        change(looped)
        (epoch,) = fitted.fit(feed, 1, 16, optimizer, shuffle=False)
        total = 0
        for start in range(0, 50, 16):
            total += looped.forward({k: v[start : start + 16] for k, v in feed.items()})[
                "cost"
            ].sum()
            looped.backward()
            looped.step(optimizer)
        assert epoch.train["cost"] == pytest.approx(total / 50, 1e-13)
    assert_all_close(values(fitted), values(looped), 1e-13 * fused)


@pytest.mark.parametrize("monitor", [None, "error"])
def test_early_stopping_ends_on_the_best_epoch(monitor):
    model, held_out = net.Network(classifier(size=64)), classes(50, seed=1)
    noisy = {**classes(30), "label": ids(30, 3)}
    epochs = model.fit(
        noisy, 99, 8, net.Adam(0.01), validation=held_out, patience=4, monitor=monitor
    )
    figures = [epoch.validation[monitor or "cost"] for epoch in epochs]
    assert len(figures) == np.argmin(figures) + 5
    assert model.evaluate(held_out)[monitor or "cost"] == min(figures)


def test_a_nan_stops_the_run_and_names_the_first_layer_with_one():
    graph = net.Graph()
    first = graph.addto("first", graph.data("x", size=1), bias=True)
    graph.square_error(
        "cost", graph.fc("last", graph.addto("root", first, activation="sqrt"), size=1), "x"
    )
    model = net.Network(graph)
    with pytest.raises(
        net.DivergedError, match="batch 3: the cost is NaN: layer 'root' is the first"
    ):
        model.fit({"x": [1, 1, -5, 1]}, batch_size=1, shuffle=False)
    assert all(np.isfinite(value).all() for value in values(model).values())
    with pytest.raises(net.DivergedError, match="layer 'x'"):
        model.fit({"x": [np.nan]})


def embedded(rows):
    graph = net.Graph()
    vectors = graph.embedding("e", graph.data("words", size=rows, ids=True), size=8)
    graph.square_error("cost", graph.pool("y", vectors, pooling="sum"), graph.data("t", size=8))
    return net.Network(graph)


def test_a_step_touches_only_the_rows_of_a_table_that_it_used():
    model, feed = embedded(200_000), {"words": net.Sequences([5, 9, 5], [0, 3]), "t": normal(1, 8)}
    before = model.parameters["e.w0"].value
    model.fit({**feed, "words": net.Sequences([7], [0, 1])}, optimizer=net.Adam(weight_decay=0.1))
    tracemalloc.start()
    model.fit(feed, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    changed = (model.parameters["e.w0"].value != before).any(axis=1)
    assert np.flatnonzero(changed).tolist() == [5, 7, 9]
    assert peak < before.nbytes / 10


def test_memory_is_flat_over_ten_thousand_steps():
    model, feed = net.Network(classifier(drop_rate=0.1)), classes(2000)
    model.fit(feed, 1, 2)
    tracemalloc.start()
    model.fit(feed, 10, 2)
    gc.collect()
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 20_000


def test_the_progress_bar_is_drawn_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    net.Network(classifier()).fit(classes(), 2, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [{"epochs": -1}, {"batch_size": 0}, {"patience": 2}, {"monitor": "error"}],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        net.Network(classifier()).fit(classes(), **options)


@pytest.mark.parametrize(("name", "least"), [("digits", 0.97), ("ranker", 2)])
def test_example(name, least):
    assert importlib.import_module(f"examples.{name}").main() >= least


def test_attention_example(tmp_path):
    random, filler = np.random.default_rng(0), ["the", "a", "film", "was", "it's", '"so"']
    lines = [
        f"{' '.join(random.choice(filler, 6))} {['Dull', 'fine!'][label]}\t{label}\n"
        for label in ids(150, 2)
    ]
    (tmp_path / "sentences.tsv").write_text("".join(lines))
    assert importlib.import_module("examples.attention").main(tmp_path / "sentences.tsv") > 0.99


def test_one_seed_gives_one_network_in_either_dtype():
    graph = classifier()
    graph.parameter("hidden.bias", initial_std=1)
    single, double = (net.Network(graph, 5, dtype) for dtype in ("float32", "float64"))
    assert_all_close(values(single), values(double), 1e-6)
