"""Two independent branches on one CPU device and on two, and digits on every device."""

import sys
from pathlib import Path

from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import nonlin as nl
from benchmarks.networks import digits, in_turns
from benchmarks.results import record
from benchmarks.suite import normal, show, verdict
from nonlin import net

DEPTH, TARGET = 4, 1.5
SIZES = [(32, 32, 300), (128, 128, 100), (512, 256, 20)]  # width, batch, steps


def towers(width, second):
    graph = net.Graph()
    ends = []
    for side, device in (("left", "cpu:0"), ("right", second)):
        x = graph.data(side, size=width)
        for i in range(DEPTH):
            x = graph.fc(f"{side}{i}", x, size=width, activation="gelu", device=device)
        ends.append(x)
    graph.square_error("cost", *ends)
    return net.Network(graph)


def epoch(width, batch, steps, second, threads):
    """BLAS and nonlin's kernels may each use so many threads in a call."""
    model = towers(width, second)
    feed = {
        side: normal((batch * steps, width), seed=i) for i, side in enumerate(["left", "right"])
    }

    def call():
        nl.set_num_threads(threads)
        model.fit(feed, 1, batch)

    return call


def step_times(size, threads):
    calls = {second: epoch(*size, second, threads) for second in ("cpu:0", "cpu:1")}
    with threadpool_limits(threads):
        return [time / size[2] for time in in_turns(calls, 9).values()]


def held_out_accuracy(device):
    x, y = digits()
    parts = train_test_split(x, y, stratify=y, random_state=0)
    train, test = ({"pixels": parts[i], "label": parts[i + 2]} for i in range(2))
    model = net.Network(Path(__file__).parents[1] / "examples/digits.toml", device=device)
    model.fit(train, 30, 32, net.Adam(2e-3))
    figures = model.evaluate(test)
    return device, f"{1 - figures['error']:.1%}", f"{figures['cost']:.6f}"


def main():
    show("digits", ["device", "held-out accuracy", "cost"], map(held_out_accuracy, nl.devices()))
    rows, ratios = [], {}
    for threads in sorted({1, nl.get_num_threads()}):
        for size in SIZES:
            one, two = step_times(size, threads)
            ratios[threads] = one / two
            record("Two CPU devices beside one", [*size[:2], threads], two, {"one device": one})
            times = [f"{time * 1e6:.0f}" for time in (one, two)]
            rows.append([*map(str, (*size[:2], threads)), *times, f"{one / two:.2f}×"])
    headings = ["width", "batch", "threads", "one device, µs", "two, µs", "speed-up"]
    show(f"Adam step, two towers of {DEPTH} layers", headings, rows)
    figure = f"{ratios[1]:.2f}×, target {TARGET}×"
    return verdict("the widest, one thread a call", figure, ratios[1] >= TARGET)


if __name__ == "__main__":
    sys.exit(not main())
