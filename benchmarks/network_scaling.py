"""Time and memory at ten times the rows, layers, table rows and steps."""

import sys
import tempfile
import timeit
import tracemalloc
from pathlib import Path

import numpy as np

from benchmarks.results import record
from benchmarks.suite import normal, show, verdict
from nonlin import net

LINEAR, FLAT = 13, 1.5  # the most that ten times the size may cost


def chain(depth, inputs=32):
    graph = net.Graph()
    x = graph.data("x", size=inputs, columns="x*")
    for i in range(depth):
        x = graph.fc(f"hidden{i}", x, size=32, activation="tanh", drop_rate=0.01)
    score, label = graph.fc("score", x, size=1, activation="sigmoid"), graph.data("y", size=1)
    graph.binary_cross_entropy("cost", score, label)
    graph.auc_validation("auc", score, label)
    graph.pnpair_validation("pnpair", score, label, label)
    return graph


def feed(rows):
    x = normal((rows, 32))
    return {"x": x, "y": x[:, 0] > 0}


def train(graph, data):
    model = net.Network(graph)
    model.fit(data)
    model.evaluate(data)


def rows(count):
    data = feed(count)
    return lambda: train(chain(2), data)


def layers(depth):
    return lambda: train(chain(depth), feed(128))


def steps(count):
    model, data = net.Network(chain(2)), feed(16_000)
    return lambda: model.fit(data, count // 500)


def csv_rows(count):
    folder, (x, y) = tempfile.TemporaryDirectory(), feed(count).values()
    header = ",".join([*(f"x{i}" for i in range(32)), "y"])
    path = Path(folder.name, "table.csv")
    np.savetxt(path, np.column_stack([x, y]), "%.6g", ",", header=header, comments="")
    return lambda: net.Network(chain(0)).prepare(Path(folder.name, path.name))


def table_rows(count):
    graph = net.Graph()
    vectors = graph.embedding("vectors", graph.data("ids", size=count, ids=True), size=32)
    graph.square_error("cost", vectors, graph.data("x", size=32))
    model, ids = net.Network(graph), np.random.default_rng(0).integers(count, size=6400)
    data = {**feed(6400), "ids": ids}
    return lambda: model.fit(data)


# label: the job, its smaller size, and the most that its time and memory may grow by
CASES = {
    "rows: build, fit and evaluate": (rows, 30_000, LINEAR, LINEAR),
    "layers: build, fit and evaluate": (layers, 200, LINEAR, LINEAR),
    "steps of fit": (steps, 1000, LINEAR, FLAT),
    "rows of CSV, 33 columns": (csv_rows, 5000, LINEAR, LINEAR),
    "rows of an embedding: 200 steps": (table_rows, 100_000, FLAT, FLAT),
}


def measure(call):
    """The best of three times in seconds, and the peak in bytes.

    `timeit` pauses the garbage collector, whose full passes a small job is too short to meet.
    """
    times = timeit.repeat(call, number=1, repeat=3)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([min(times), peak])


def main():
    lines, met = [], True
    for label, (job, size, *limits) in CASES.items():
        small, large = measure(job(size)), measure(job(10 * size))
        growth = large / small
        met &= bool((growth <= limits).all())
        record(
            "Networks: time at ten times the size", [f"{10 * size:,} {label}"], growth[0], unit="×"
        )
        figures = f"{large[0] * 1e3:.0f}", f"{large[1] / 2**20:.1f}"
        lines.append((f"{10 * size:,} {label}", *figures, *(f"{g:.1f}×" for g in growth)))
    show("Beside a tenth of the size", ["job", "ms", "peak MiB", "time", "memory"], lines)
    return verdict("growth", f"at most {LINEAR}×, or {FLAT}× where it must be flat", met)


if __name__ == "__main__":
    sys.exit(not main())
