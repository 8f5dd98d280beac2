"""Eight float32 activations at four sizes, by the plain call that allocates its result."""

import sys
from functools import partial

import jax
import numpy as np
import torch
from scipy import special
from torch.nn import functional

import nonlin as nl
from benchmarks import rivals
from benchmarks.suite import SIZES, Cell, Suite, assert_close, normal, run
from benchmarks.timing import Contender

# name: NumPy's quickest one-liner, PyTorch, JAX, an ONNX graph
FUNCTIONS = {
    "relu": (lambda x: np.maximum(x, 0), torch.relu, jax.nn.relu, "y = Relu(x)"),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), torch.sigmoid, jax.nn.sigmoid, "y = Sigmoid(x)"),
    "tanh": (np.tanh, torch.tanh, jax.nn.tanh, "y = Tanh(x)"),
    "gelu": (
        lambda x: x * special.ndtr(x),
        functional.gelu,
        partial(jax.nn.gelu, approximate=False),
        "y = Gelu(x)",
    ),
    "silu": (
        lambda x: x / (1 + np.exp(-x)),
        functional.silu,
        jax.nn.silu,
        "s = Sigmoid(x) y = Mul(x, s)",  # both runtimes fuse the pair
    ),
    "softplus": (
        lambda x: np.log1p(np.exp(x)),
        functional.softplus,
        jax.nn.softplus,
        "y = Softplus(x)",
    ),
    "elu": (
        lambda x: np.maximum(x, np.expm1(np.minimum(x, 0))),
        functional.elu,
        jax.nn.elu,
        "y = Elu(x)",
    ),
    "mish": (
        lambda x: x * np.tanh(np.log1p(np.exp(x))),
        functional.mish,
        jax.nn.mish,
        "y = Mish(x)",
    ),
}


def cell(name, size):
    in_numpy, in_torch, in_jax, graph = FUNCTIONS[name]
    x = normal((SIZES[size] // 1024, 1024))  # OpenVINO keeps a single row on one thread
    sample = slice(None, None, 1 + len(x) // 100)
    expected = in_numpy(x[sample].astype(np.float64))
    return Cell(
        Contender("nonlin", partial(getattr(nl, name), x)),
        [
            *rivals.numpy(in_numpy, x),
            *(rivals.numpy(special.expit, x, name="SciPy") if name == "sigmoid" else []),
            *rivals.pytorch(in_torch, x),
            *rivals.jitted(in_jax, x),
            *rivals.runtimes(graph, x),
        ],
        lambda y: assert_close(y[sample], expected),
    )


SUITE = Suite(
    "Elementwise functions",
    cell,
    [list(FUNCTIONS), ["1K", "64K", "1M", "16M"]],
    every_cell=0.9,
    geometric_mean=1.75,
)

if __name__ == "__main__":
    sys.exit(not run(SUITE))
