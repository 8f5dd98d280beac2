"""Fixed costs: small calls, calls that change each time, start-up, and a kernel's memory.

Give the names of parts, such as `changing`, to run only those.
"""

import gc
import subprocess
import sys
import time
from functools import partial
from statistics import median

import numpy as np
import psutil
import torch

import nonlin as nl
from benchmarks.results import record
from benchmarks.suite import normal, verdict

ROUNDS, CALLS = 21, 2000
START_UP_TARGET = 0.3  # seconds beyond `import numpy`
PROGRAMS = [
    "import numpy",
    "import numpy, nonlin; nonlin.gelu(numpy.ones(64, 'float32'))",
]


def seconds_a_call(function, arguments):
    start = time.perf_counter()
    for x in arguments:
        function(x)
    return (time.perf_counter() - start) / len(arguments)


def compare(table, tag, target, ours, rival_name, rival, batches):
    """Time both on each batch in turn. A batch holds our arguments and the rival's."""
    (warm, rivals_warm), *batches = batches
    for x, same in zip(warm, rivals_warm, strict=True):
        np.testing.assert_allclose(ours(x), rival(same), rtol=1e-5)
    times = [(seconds_a_call(ours, a), seconds_a_call(rival, b)) for a, b in batches]
    own, other = map(median, zip(*times, strict=True))
    result = record(table, [tag], own, {rival_name: other})
    figure = f"{own * 1e6:.2f} µs, {result.speed_up:.2f}× {rival_name}"
    if target is None:
        print(f"{tag}: {figure}")
        return True
    return verdict(tag, f"{figure}, target {target}×", result.speed_up >= target)


def small():
    torch.set_num_threads(1)
    x, table = normal(64), "A repeated call of sigmoid on 64 elements"
    tensors = [torch.from_numpy(x)] * CALLS
    cases = [("an array", 2, [x] * CALLS), ("a tensor", 0.95, tensors)]
    return [
        compare(table, tag, target, nl.sigmoid, "PyTorch", torch.sigmoid, [(own, tensors)] * ROUNDS)
        for tag, target, own in cases
    ]


def numpy_softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


def changing():
    """No value and no shape comes twice."""
    rng, x, table = np.random.default_rng(0), normal(64), "Small calls that change each time"
    values = [(batch, batch) for batch in rng.uniform(0.5, 2, (ROUNDS, CALLS)).tolist()]
    memory = normal(8 * 512)
    arrays = [memory[: rows * n].reshape(rows, n) for rows in range(1, 9) for n in range(2, 512)]
    arrays = [arrays[i] for i in rng.permutation(len(arrays))]
    shapes = [(arrays[i::ROUNDS],) * 2 for i in range(ROUNDS)]
    cases = {
        "leaky_relu, a new slope": (
            1,
            lambda a: nl.leaky_relu(x, a),
            lambda a: np.where(x > 0, x, a * x),
            values,
        ),
        "hardtanh, a new bound, which is checked": (
            1,
            lambda a: nl.hardtanh(x, max_val=a),
            lambda a: x.clip(-1.0, a),
            values,
        ),
        "leaky_relu with a slope, a new shape": (
            1,
            lambda x: nl.leaky_relu(x, 0.2),
            lambda x: np.maximum(x, 0.2 * x),
            shapes,
        ),
        "softmax, a new shape": (1.5, nl.softmax, numpy_softmax, shapes),
    }
    met = [
        compare(table, tag, target, ours, "NumPy", rival, batches)
        for tag, (target, ours, rival, batches) in cases.items()
    ]
    tensors = [([*map(torch.from_numpy, batch)],) * 2 for batch, _ in shapes]
    tag, rival = "softmax of a tensor, a new shape", partial(torch.softmax, dim=-1)
    return [*met, compare(table, tag, None, nl.softmax, "PyTorch", rival, tensors)]


def start_up(rounds=9):
    runs = [partial(subprocess.run, [sys.executable, "-c", code], check=True) for code in PROGRAMS]
    times = [[seconds_a_call(lambda run: run(), [run]) for run in runs] for _ in range(rounds)]
    numpy, called = map(median, zip(*times, strict=True))
    tag, extra = "import and first call, beyond NumPy's import", called - numpy
    record("Start-up", [tag], extra)
    return [verdict(tag, f"{extra:.3f} s, target {START_UP_TARGET} s", extra < START_UP_TARGET)]


def kernels(count=100):
    def resident_after(formulas):
        for formula in formulas:
            formula(np.ones(64, np.float32))
        gc.collect()
        return psutil.Process().memory_info().rss / 2**20

    formulas = [nl.activation(partial(lambda i, x: np.tanh(x) + i, i)) for i in range(count + 10)]
    before = resident_after(formulas[:10])
    tag, each = "one more compiled kernel", (resident_after(formulas[10:]) - before) / count
    record("Memory of compiled code", [tag], each, unit="MiB")
    return [verdict(tag, f"{each:.3f} MiB, target 0.15 MiB", each < 0.15)]


PARTS = {part.__name__: part for part in (kernels, small, changing, start_up)}

if __name__ == "__main__":
    passed = [met for name in sys.argv[1:] or PARTS for met in PARTS[name]()]
    sys.exit(not all(passed))
