"""sparsemax and entmax15 beside the `entmax` package, and causal softmax beside a masked one."""

import sys
from dataclasses import replace
from functools import partial

import entmax
import numpy as np
import torch

import nonlin as nl
from benchmarks import rivals
from benchmarks.suite import SIZES, Cell, Suite, assert_close, normal, run
from benchmarks.timing import Contender

LARGEST = 64  # The package can sort just this many of the largest entries, and retry if need be.


def both_passes(function, x, dy):
    y = function(x)
    return y, function.backward_from_output(y, dy)


def sparse(name, passes, length, size):
    x = normal((max(SIZES[size] // int(length), 2), int(length)))
    ours, theirs, dy = getattr(nl, name), getattr(entmax, name), normal(x.shape, seed=1)
    forms = {"entmax": theirs, "entmax, top k": partial(theirs, k=LARGEST)}
    expected, others = theirs(torch.from_numpy(x).double()).numpy(), []
    for label, function in [*forms.items()][: 1 + (int(length) > LARGEST)]:
        if passes == "forward":
            others += rivals.pytorch(function, x, name=label)
        else:
            found = rivals.with_gradients(function, x, dy=dy)
            others += [renamed(each, label) for each in found]
    call = partial(ours, x) if passes == "forward" else partial(both_passes, ours, x, dy)
    return Cell(
        Contender("nonlin", call), others, lambda y, *_: assert_close(y, expected, terms=0.1)
    )


def renamed(contender, label):
    return replace(contender, name=contender.name.replace("PyTorch", label))


def causal(length, size):
    keys = int(length)
    x, mask = normal((max(SIZES[size] // keys**2, 1), keys, keys)), np.tri(keys, dtype=bool)
    expected = torch.from_numpy(np.where(mask, x, -np.inf)).softmax(-1).numpy()
    masked = Contender("nonlin with a mask", partial(nl.softmax, x, where=mask))
    ours = Contender("nonlin", partial(nl.softmax, x, causal=True))
    return Cell(ours, [masked], lambda y: assert_close(y, expected))


SPARSE = Suite(
    "sparsemax and entmax15",
    sparse,
    [["sparsemax", "entmax15"], ["forward", "both"], ["10", "128", "1024", "50257"], ["64K", "1M"]],
    every_cell=5,
)
CAUSAL = Suite(
    "Causal softmax against a mask",
    lambda _, *tags: causal(*tags),
    [["causal"], ["64", "128", "256", "512", "1024", "2048"], ["256K", "4M"]],
    every_cell=0.9,
    geometric_mean=1.4,
)

if __name__ == "__main__":
    sys.exit(not run(SPARSE, CAUSAL))
