"""gelu in float32 at the sizes of a transformer's layers, and the cheapest backward passes."""

import sys

from benchmarks import cells
from benchmarks.suite import Suite, normal, run

ROWS = {"128K": 128, "256K": 256, "512K": 512, "1M": 1024}


def cell(name, direction, size, through):
    x, dy = (normal((ROWS[size], 1024), seed=seed) for seed in range(2))
    if direction == "forward":
        return cells.forward(name, x, through)
    return cells.backward(name, x, dy, through)


def suite(title, names, directions, **targets):
    return Suite(title, cell, [names, directions, list(ROWS), ["numpy", "torch"]], **targets)


SUITES = [
    suite("gelu forward", ["gelu"], ["forward"], every_cell=1.5),
    suite("gelu backward", ["gelu"], ["backward"], every_cell=1.5, geometric_mean=2),
    suite("tanh and sigmoid backward", ["tanh", "sigmoid"], ["backward"], every_cell=0.9),
]

if __name__ == "__main__":
    sys.exit(not run(*SUITES))
