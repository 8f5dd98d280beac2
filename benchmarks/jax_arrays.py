"""nonlin under `jax.jit`, beside `jax.nn`: the value alone, and with its gradient."""

import sys
from dataclasses import replace
from functools import partial

import jax
import numpy as np

import nonlin as nl
from benchmarks import rivals
from benchmarks.pytorch import NAMES
from benchmarks.suite import SIZES, Cell, Suite, assert_close, normal, run


def pulled_back(function, x, dy):
    y, pull = jax.vjp(function, x)
    return y + pull(dy)[0]  # one result, which needs both


def cell(name, job, size):
    ours, theirs = nl.get(name), getattr(jax.nn, name)
    theirs = partial(theirs, approximate=False) if name == "gelu" else theirs
    arrays = [normal((SIZES[size] // 1024, 1024), seed=seed) for seed in range(1 + (job == "grad"))]
    wide = [array.astype(np.float64) for array in arrays]
    expected = ours(wide[0]) + (ours.backward(*wide) if job == "grad" else 0)

    def contenders(function):
        return rivals.jitted(partial(pulled_back, function) if job == "grad" else function, *arrays)

    return Cell(
        replace(contenders(ours)[0], name="nonlin"),
        contenders(theirs),
        partial(assert_close, expected=expected),
    )


TAGS = [[*NAMES, "softmax", "log_softmax"], ["value", "grad"], ["4K", "1M", "4M"]]
SUITE = Suite("Under JAX", cell, TAGS, every_cell=1 / 1.5)

if __name__ == "__main__":
    sys.exit(not run(SUITE))
