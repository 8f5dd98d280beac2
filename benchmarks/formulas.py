"""Users' formulas, against the same code in NumPy and under torch.compile, and their first call."""

import inspect
import subprocess
import sys
from functools import cache, partial
from statistics import median

import numpy as np
import torch

import nonlin as nl
from benchmarks import rivals
from benchmarks.suite import SIZES, Cell, Suite, assert_close, normal, run, verdict
from benchmarks.timing import Contender

FIRST_CALL_TARGET = 0.1  # seconds


def snake(xp, x):
    return x + xp.sin(0.5 * x) ** 2 / 0.5


def xielu(xp, x):
    return xp.where(x > 0, 0.8 * x * x + 0.5 * x, 0.8 * (xp.expm1(x) - x) + 0.5 * x)


def pade(xp, x):
    top = 0.03 + x * (0.62 + x * (2.3 + x * (3.05 + x * (1.49 + x * 0.25))))
    return top / (1 + xp.abs(x * (1.14 + x * (4.4 + x * (0.87 + x * 0.35)))))


def smish(xp, x):
    return x * xp.tanh(xp.log1p(1 / (1 + xp.exp(-x))))


def bent(xp, x):
    return (xp.sqrt(x * x + 1) - 1) / 2 + x


def gaussian(xp, x):
    return xp.exp(-x * x)


FORMULAS = {f.__name__: f for f in (snake, xielu, pade, smish, bent, gaussian)}
FIRST_CALL = """
import time, numpy as np, nonlin as nl
{source}
x = np.ones(1024, "float32")
start = time.perf_counter()
nl.activation(lambda x: {name}(np, x))(x)
print(time.perf_counter() - start)
"""


@cache
def forms(name):
    return nl.activation(lambda x: FORMULAS[name](np, x)), partial(FORMULAS[name], torch)


def cell(name, rival, size):
    x, (ours, in_torch) = normal((SIZES[size] // 1024, 1024)), forms(name)
    in_numpy = partial(FORMULAS[name], np)
    return Cell(
        Contender("nonlin", partial(ours, x)),
        rivals.numpy(in_numpy, x) if rival == "numpy" else rivals.compiled(in_torch, x),
        partial(assert_close, expected=in_numpy(x)),
        checked=lambda result: result.reshape(x.shape),
    )


def first_call(name, rounds=5):
    """Tracing, compiling and running, as the first thing that a process does after its imports."""
    program = FIRST_CALL.format(source=inspect.getsource(FORMULAS[name]), name=name)
    runs = [subprocess.check_output([sys.executable, "-c", program]) for _ in range(rounds)]
    seconds = median(map(float, runs))
    figure = f"{seconds * 1e3:.0f} ms, target {FIRST_CALL_TARGET * 1e3:.0f} ms"
    return verdict(f"first call of {name}", figure, seconds < FIRST_CALL_TARGET)


NAMES, EVERY_SIZE = list(FORMULAS), ["1K", "64K", "1M", "16M"]
SUITES = [
    Suite("Formulas against NumPy", cell, [NAMES, ["numpy"], EVERY_SIZE], 0.95, 10),
    Suite("Formulas against torch.compile", cell, [NAMES, ["compiled"], EVERY_SIZE], 0.95, 1.5),
]

if __name__ == "__main__":
    sys.exit(not all([run(*SUITES), *map(first_call, FORMULAS)]))
