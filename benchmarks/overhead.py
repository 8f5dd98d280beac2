"""Fixed costs: a call on 64 elements, and the import with its first call."""

import subprocess
import sys
import time
from functools import partial
from statistics import median

import torch
from scipy import special

import nonlin as nl
from benchmarks import rivals
from benchmarks.suite import SIZES, Cell, Suite, assert_close, normal, run, verdict
from benchmarks.timing import Contender

START_UP_TARGET = 0.3  # seconds beyond `import numpy`
PROGRAMS = [
    "import numpy",
    "import nonlin",
    "import numpy, nonlin; nonlin.gelu(numpy.ones(64, 'float32'))",
]


def small_call(name, size):
    x = normal(SIZES[size])
    return Cell(
        Contender("nonlin", partial(getattr(nl, name), x)),
        rivals.pytorch(torch.sigmoid, x, thread_counts=[1]),
        lambda y: assert_close(y, special.expit(x)),
    )


def seconds_to_run(program):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], check=True)
    return time.perf_counter() - start


def start_up(rounds=9):
    times = [[seconds_to_run(program) for program in PROGRAMS] for _ in range(rounds)]
    numpy, imported, called = map(median, zip(*times, strict=True))
    figure = f"{called - numpy:.3f} s (the import alone {imported - numpy:.3f} s)"
    return verdict(
        "import and first call, beyond NumPy's import",
        f"{figure}, target {START_UP_TARGET} s",
        called - numpy < START_UP_TARGET,
    )


SUITE = Suite("A small call", small_call, [["sigmoid"], ["64"]], every_cell=1)

if __name__ == "__main__":
    sys.exit(not all([run(SUITE), start_up()]))
