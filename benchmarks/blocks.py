"""Dropout, bias + gelu + dropout, and SwiGLU. torch.compile needs a C++ compiler and a minute."""

import sys
from functools import partial

import numpy as np
from scipy import special
from torch.nn import functional

import nonlin as nl
from benchmarks import rivals
from benchmarks.suite import DTYPES, SIZES, Cell, Suite, assert_close, normal, run
from benchmarks.timing import Contender

P, WIDTH = 0.1, 1024


def matrices(count, dtype, size):
    return [normal((SIZES[size] // WIDTH, WIDTH), dtype, seed) for seed in range(count)]


def scaled_mask(kept, telling=True):
    """Each contender draws its own mask, so it is read from the result where that can tell."""
    rate = kept.mean(where=telling)
    assert abs(rate - (1 - P)) < 0.01, f"kept at the rate {rate:.3f}"
    return kept / (1 - P)


def dropout(_, dtype, size):
    (x,) = matrices(1, dtype, size)
    return Cell(
        Contender("nonlin", partial(nl.dropout, x, P, seed=7)),
        rivals.pytorch(partial(functional.dropout, p=P), x),
        lambda y: assert_close(y, x.astype(np.float64) * scaled_mask(y != 0), dtype),
    )


def eager_and_compiled(forward, *arrays, dy):
    return [
        *rivals.with_gradients(forward, *arrays, dy=dy),
        *rivals.with_gradients(forward, *arrays, dy=dy, compiled=True),
    ]


def fused_block(_, dtype, size):
    x, dy = matrices(2, dtype, size)
    bias, block = normal(WIDTH, dtype, seed=2), nl.fused("gelu", dropout=P)

    def both_passes():
        return block(x, bias=bias, seed=7), *block.backward(x, dy, bias=bias, seed=7)

    def in_torch(x, bias):
        return functional.dropout(functional.gelu(x + bias), P)

    def check(y, dx, db):
        z = x.astype(np.float64) + bias.astype(np.float64)
        mask = scaled_mask((y != 0) | (dx != 0), telling=z > 0)  # PyTorch's gelu ends in zeros
        slope = special.ndtr(z) + z * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        assert_close(y, mask * z * special.ndtr(z), dtype)
        assert_close(dx, mask * slope * dy.astype(np.float64), dtype)
        assert_close(db, dx.sum(0, np.float64), dtype)

    return Cell(
        Contender("nonlin", both_passes), eager_and_compiled(in_torch, x, bias, dy=dy), check
    )


def swiglu(_, dtype, size):
    gate, up, dy = matrices(3, dtype, size)

    def both_passes():
        return nl.swiglu(gate, up), *nl.swiglu.backward(gate, up, dy)

    def in_torch(gate, up):
        return functional.silu(gate) * up

    def check(y, d_gate, d_up):
        g, u, d = (array.astype(np.float64) for array in (gate, up, dy))
        sigma = special.expit(g)
        assert_close(y, g * sigma * u, dtype)
        assert_close(d_gate, d * u * sigma * (1 + g * (1 - sigma)), dtype)
        assert_close(d_up, d * g * sigma, dtype)

    return Cell(
        Contender("nonlin", both_passes), eager_and_compiled(in_torch, gate, up, dy=dy), check
    )


TAGS = [list(DTYPES), ["64K", "4M"]]
SUITES = [
    Suite("Dropout", dropout, [["dropout"], *TAGS], every_cell=25),
    Suite("Bias, gelu and dropout, both passes", fused_block, [["fused"], *TAGS], every_cell=6),
    Suite("SwiGLU, both passes", swiglu, [["swiglu"], *TAGS], every_cell=1.5),
]

if __name__ == "__main__":
    sys.exit(not run(*SUITES))
