"""Eight float32 activations at four sizes, by the plain call that allocates its result."""

import sys

from benchmarks import HELD_TO_AVX2, cells
from benchmarks.suite import SIZES, Suite, normal, run

EIGHT = ["relu", "sigmoid", "tanh", "gelu", "silu", "softplus", "elu", "mish"]


def cell(name, size):
    shape = (SIZES[size] // 1024, 1024)  # OpenVINO keeps a single row on one thread
    return cells.forward(name, normal(shape))


SUITE = Suite(
    "Eight float32 functions",
    cell,
    [EIGHT, ["1K", "64K", "1M", "16M"]],
    every_cell=0.95,
    geometric_mean=2 if HELD_TO_AVX2 else 3,
)

if __name__ == "__main__":
    sys.exit(not run(SUITE))
