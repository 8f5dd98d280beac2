"""Forward and backward through PyTorch's autograd, beside its own eager operators."""

import sys
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

import nonlin as nl
from benchmarks import rivals
from benchmarks.suite import DTYPES, SIZES, Cell, Suite, assert_close, normal, run

NAMES = ["relu", "sigmoid", "tanh", "gelu", "silu", "softplus", "elu", "mish"]


def through_autograd(forward, *arrays, dy):
    """The contender for nonlin, on all of PyTorch's threads."""
    return replace(rivals.with_gradients(forward, *arrays, dy=dy)[-1], name="nonlin")


def cell(name, dtype, size):
    x, dy = (normal((SIZES[size] // 64, 64), dtype, seed) for seed in range(2))
    ours, sample = nl.get(name), slice(None, None, 1 + len(x) // 1000)
    wide_x, wide_dy = x[sample].astype(np.float64), dy[sample].astype(np.float64)

    def check(y, dx):
        assert_close(y[sample], ours(wide_x), dtype)
        assert_close(dx[sample], ours.backward(wide_x, wide_dy), dtype)

    theirs = getattr(torch, name, None) or getattr(functional, name)
    return Cell(
        through_autograd(ours, x, dy=dy),
        rivals.with_gradients(theirs, x, dy=dy),
        check,
    )


SUITES = [
    Suite(
        "Both passes through autograd", cell, [NAMES, list(DTYPES), ["64K", "1M", "16M"]], None, 2
    ),
    Suite(
        "Both passes through autograd, small tensors",
        cell,
        [NAMES, ["float32"], ["64", "4K"]],
        None,
        0.8,
    ),
]

if __name__ == "__main__":
    sys.exit(not run(*SUITES))
