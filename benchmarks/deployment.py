"""The example networks in ONNX Runtime, and one on a cluster, each beside `predict` in memory."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import dask.array as da
import numpy as np
import onnxruntime
from distributed import Client, LocalCluster, wait
from threadpoolctl import threadpool_limits

from benchmarks.results import record
from benchmarks.suite import normal, show, verdict
from benchmarks.timing import Contender, race
from examples import attention, digits, ranker
from nonlin import net, set_num_threads

DIGITS = Path(digits.__file__).with_suffix(".toml")
TITLE = "predict beside the exported ONNX model"
ROWS, CLUSTER_ROWS, BLOCK = 4096, 2**20, 2**16


def examples():
    """Yield each network's title, the network, the name of its input, and rows for it."""
    yield "digits", net.Network(DIGITS), "pixels", normal((ROWS, 64))
    yield "ranker", net.Network(ranker.ranker()), "left", normal((ROWS, 10))
    words = np.random.default_rng(0).zipf(1.3, (ROWS, 12)) % 20_000
    sentences = np.array([", ".join(f"W{word}" for word in row) for row in words])
    model = net.Network(attention.attention_pooling())
    model.prepare({"sentence": sentences, "label": np.zeros(ROWS)})
    yield "attention", model, "sentence", sentences


def beside_predict(model, session, name, rows):
    inputs = {name: rows[:, None].view(np.int32) if rows.dtype.kind == "U" else rows}
    ours = Contender("predict", lambda: model.predict({name: rows}), threaded=False)
    theirs = Contender("ONNX Runtime", lambda: session.run(None, inputs)[0], threaded=False)
    times = race(ours, [theirs], 5)
    return times[ours.name], times[theirs.name], np.abs(ours.call() - theirs.call()).max()


def in_onnx_runtime(path):
    table, worst, options = [], 0, onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for title, model, name, rows in examples():
        model.export(path)
        session = onnxruntime.InferenceSession(path, options)
        for count in (1, ROWS):
            *seconds, error = beside_predict(model, session, name, rows[:count])
            table.append((title, str(count), *(f"{s * 1e6:.0f}" for s in seconds), f"{error:.0e}"))
            ours, theirs = seconds
            record(TITLE, [title, f"{count:,}"], ours, yardsticks={"ONNX Runtime": theirs})
            worst = max(worst, error)
    show("ONNX", ["network", "rows", "predict, µs", "ONNX Runtime, µs", "difference"], table)
    return verdict("the largest difference, at most 1e-5", f"{worst:.0e}", worst <= 1e-5)


def seconds_for(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def on_a_cluster():
    model, x = net.Network(DIGITS), normal((CLUSTER_ROWS, 64))
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as c, Client(c) as client:
        parts = client.scatter(np.split(x, CLUSTER_ROWS // BLOCK))
        held = da.concatenate([da.from_delayed(part, (BLOCK, 64), x.dtype) for part in parts])
        error = np.abs(model.predict(held).compute() - model.predict({"pixels": x})).max()
        calls = {
            "in memory": lambda: model.predict({"pixels": x}),
            "two workers": lambda: wait(model.predict(held).persist()),
        }
        rounds = [[seconds_for(call) for call in calls.values()] for _ in range(5)]
    medians = [median(each) for each in zip(*rounds, strict=True)]
    for where, seconds in zip(calls, medians, strict=True):
        record("Scoring with Dask", [where], seconds)
    times = [f"{seconds:.2f}" for seconds in medians]
    show(f"digits, {CLUSTER_ROWS:,} rows", ["where", "seconds"], zip(calls, times, strict=True))
    return verdict("the largest difference, at most 1e-6", f"{error:.0e}", error <= 1e-6)


if __name__ == "__main__":
    set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        sys.exit(not all([in_onnx_runtime(Path(folder, "model.onnx")), on_a_cluster()]))
