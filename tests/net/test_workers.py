"""Workers overlap, pass errors and Ctrl-C on, and never hang."""

import multiprocessing
import signal
import sys
import threading
import time
from itertools import product

import numpy as np
import pytest

from nonlin import net
from tests.net.graphs import assert_all_close, classes, classifier, gradients, normal
from tests.net.placed import HOOKS, random_graph

FEED = {"x0": normal(5, 3), "x1": normal(5, 3, seed=1)}
DIRECTIONS = ["forward", "backward"]
PATIENCE = 30  # seconds

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")


@pytest.fixture(autouse=True)
def hurried():
    """Threads take turns often."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)
    HOOKS.clear()


def towers():
    """The right one starts and ends on the left one's device, and is listed after it."""
    graph = net.Graph()
    for i, side in enumerate(["left", "right"]):
        hidden = graph.fc(f"fc{i}", graph.data(f"x{i}", size=3), size=3)
        graph.addto(f"top{i}", graph.test_probe(side, hidden, device=f"cpu:{i + 1}"))
    graph.square_error("cost", "top0", "top1")
    return net.Network(graph)


def raising(error):
    def hook():
        raise error

    return hook


def workers():
    return {thread for thread in threading.enumerate() if thread.name.startswith("nonlin ")}


def test_branches_overlap_in_both_directions():
    barrier, threads = threading.Barrier(2, timeout=PATIENCE), []

    def meet():
        barrier.wait()
        threads.append(threading.current_thread().name)

    HOOKS.update(dict.fromkeys(product(["left", "right"], DIRECTIONS), meet))
    gradients(towers(), FEED)
    assert sorted(threads) == ["nonlin cpu:1"] * 2 + ["nonlin cpu:2"] * 2


def test_one_device_starts_no_worker():
    before, model = workers(), net.Network(classifier(), device="cpu:1")
    model.fit(classes())
    model.predict(classes())
    assert workers() <= before


def test_workers_end_with_their_network():
    before, model = workers(), towers()
    model.fit(FEED)
    own = workers() - before
    assert len(own) == 2
    del model
    for worker in own:
        worker.join(PATIENCE)
        assert not worker.is_alive()


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("device", [None, {"cpu:2": "cpu"}, "cpu"], ids=["away", "home", "alone"])
@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (RuntimeError, ["broken"], "^layer 'right': broken$"),
        (KeyboardInterrupt, [], "^layer 'right'$"),
        (OSError, [28, "full"], "full\nin layer 'right'$"),
    ],
)
def test_an_error_keeps_its_type_and_names_its_layer(kind, arguments, message, device, direction):
    HOOKS["right", direction] = raising(kind(*arguments))
    with pytest.raises(kind, match=message):
        towers().to(device).fit(FEED)


@pytest.mark.parametrize("kind", [RuntimeError, KeyboardInterrupt])
def test_an_error_blames_no_layer_that_runs_beside_it(kind):
    barrier = threading.Barrier(2, timeout=PATIENCE)

    def linger():
        barrier.wait()
        time.sleep(0.1)

    def fail():
        barrier.wait()
        raise kind

    HOOKS.update({("left", "forward"): linger, ("right", "forward"): fail})
    with pytest.raises(kind, match=r"^layer 'right'$"):
        towers().to({"cpu:2": "cpu"}).fit(FEED)


@pytest.mark.parametrize(
    "seeds", [range(200), pytest.param(range(200, 999), marks=pytest.mark.slow)]
)
def test_random_graphs_survive_errors(seeds):
    raised = 0
    for seed in seeds:
        graph, probes = random_graph(seed, ["cpu:0", "cpu:1", "cpu:2", "cpu:3"])
        model = net.Network(graph)
        expected = gradients(model, FEED, "check")
        direction = DIRECTIONS[seed % 2]
        HOOKS.update({(name, direction): raising(ArithmeticError(name)) for name in probes})
        try:
            gradients(model, FEED)
        except ArithmeticError as error:
            raised += str(error) in [f"layer {name!r}: {name}" for name in probes]
        else:
            assert direction == "backward" or not probes
        HOOKS.clear()
        np.testing.assert_equal(gradients(model, FEED, "check"), expected)
    assert raised > len(seeds) / 3


@posix
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_names_the_running_layers(direction, presses):
    model, heard, finished = towers(), threading.Semaphore(0), threading.Event()
    both_running = threading.Barrier(2, timeout=PATIENCE)  # so the caller has no layer to run
    expected = gradients(model, FEED)

    def handler(*_):
        heard.release()
        raise KeyboardInterrupt

    def linger():
        both_running.wait()
        finished.wait(PATIENCE)

    def press():
        both_running.wait()
        for _ in range(presses):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert heard.acquire(timeout=PATIENCE)
            finished.wait(0.5)
        finished.set()

    HOOKS.update({("left", direction): linger, ("right", direction): press})
    previous = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            model.fit(FEED)
    finally:
        signal.signal(signal.SIGINT, previous)
    if presses == 1:
        assert finished.is_set()
        assert str(caught.value) == "layers 'left', 'right'"
    HOOKS.clear()
    assert_all_close(gradients(model, FEED), expected, tolerance=0)


@posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_workers_of_its_own():
    model = towers()
    expected = model.predict(FEED, "top1")
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(model.predict(FEED, "top1"), expected),
        daemon=True,
    )
    child.start()
    child.join(PATIENCE)
    assert child.exitcode == 0
