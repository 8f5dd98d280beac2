"""Two threads against one: back to back, and right after a NumPy matmul."""

import sys
from functools import partial

import numpy as np

import nonlin as nl
from benchmarks.suite import SIZES, Cell, Suite, normal, run
from benchmarks.timing import Contender


def cell(name, size, mode):
    call = partial(getattr(nl, name), normal(SIZES[size]))
    two, one = (Contender(f"nonlin/{n}", call, partial(nl.set_num_threads, n)) for n in (2, 1))
    return Cell(two, [one], partial(np.testing.assert_array_equal, desired=call()), mode)


SUITE = Suite(
    "Two threads",
    cell,
    [
        ["relu", "sigmoid", "gelu"],
        ["1K", "16K", "64K", "256K", "1M", "4M", "16M"],
        ["back-to-back", "after-matmul"],
    ],
    every_cell=1 / 1.1,
)

if __name__ == "__main__":
    sys.exit(not run(SUITE))
