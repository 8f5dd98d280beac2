"""softmax and log_softmax, forward and backward. Everybody's backward starts from the output."""

import sys
from functools import partial

import jax
import numpy as np
import torch
from scipy import special

import nonlin as nl
from benchmarks import rivals
from benchmarks.suite import DTYPES, SIZES, Cell, Suite, assert_close, normal, run
from benchmarks.timing import Contender

AXES = {"last": 1, "first": 0}
OPERATORS = {"softmax": "Softmax", "log_softmax": "LogSoftmax"}


def in_float32(function):
    """NumPy and JAX would otherwise sum in bfloat16, which is both slower and wrong."""

    def widened(*arrays):
        wide = (array.astype(np.float32, copy=False) for array in arrays)
        return function(*wide).astype(arrays[0].dtype, copy=False)

    return widened


def forward(name, x, axis):
    in_scipy = partial(getattr(special, name), axis=axis)
    graph = f"y = {OPERATORS[name]}<axis = {axis}>(x)"
    others = [
        *rivals.numpy(in_float32(in_scipy), x, name="SciPy"),
        *rivals.pytorch(partial(getattr(torch, name), dim=axis), x),
        *rivals.jitted(in_float32(partial(getattr(jax.nn, name), axis=axis)), x),
        *(rivals.runtimes(graph, x) if x.dtype == np.float32 else []),
    ]
    return partial(getattr(nl, name), x, axis=axis), others, in_scipy(x.astype(np.float64))


def backward(name, x, axis):
    def gradient(y, dy, exp=np.exp):
        if name == "softmax":
            return y * (dy - (y * dy).sum(axis, keepdims=True))
        return dy - exp(y) * dy.sum(axis, keepdims=True)

    y = getattr(special, name)(x.astype(np.float32), axis=axis).astype(x.dtype)
    dy = normal(x.shape, x.dtype.name, seed=1)
    in_torch = getattr(torch, f"_{name}_backward_data")  # what autograd calls, less its overhead
    others = [
        *rivals.numpy(in_float32(gradient), y, dy),
        *rivals.pytorch(lambda y, dy: in_torch(dy, y, axis, y.dtype), y, dy),
        *rivals.jitted(in_float32(partial(gradient, exp=jax.numpy.exp)), y, dy),
    ]
    ours = partial(getattr(nl, name).backward_from_output, y, dy, axis=axis)
    return ours, others, gradient(y.astype(np.float64), dy.astype(np.float64))


def cell(name, direction, dtype, length, axis, size):
    shape = (max(SIZES[size] // int(length), 2), int(length))
    x = normal(shape if axis == "last" else shape[::-1], dtype)
    ours, others, expected = (forward if direction == "forward" else backward)(name, x, AXES[axis])
    return Cell(Contender("nonlin", ours), others, lambda y: assert_close(y, expected, dtype))


def unusual(name, values, dtype, length):
    """Half of each row is masked, or so far down that its weights are subnormal."""
    x, function = normal((SIZES["64K"] // int(length), int(length)), dtype), getattr(nl, name)
    counts = np.random.default_rng(1).random(x.shape) < 0.5
    counts[:, 0] = True
    lowered = np.where(counts, x, x - 88 if values == "subnormal" else -np.inf).astype(x.dtype)
    ours = partial(function, x, where=counts) if values == "where" else partial(function, lowered)
    plain = Contender("plain", partial(function, x), competes=False)
    expected = getattr(special, name)(lowered.astype(np.float64), axis=1)
    return Cell(
        Contender("nonlin", ours),
        [*rivals.pytorch(partial(getattr(torch, name), dim=1), lowered), plain],
        lambda y: assert_close(y[counts], expected[counts], dtype),
    )


PLAIN = Suite(
    "Softmax, by row length and axis",
    cell,
    [
        list(OPERATORS),
        ["forward", "backward"],
        list(DTYPES),
        ["2", "10", "128", "1024", "50257"],
        list(AXES),
        ["64K", "4M"],
    ],
    every_cell=0.95,
    geometric_mean=4,
)
UNUSUAL = Suite(
    "Softmax of masked and far-tail rows",
    unusual,
    [list(OPERATORS), ["where", "infinite", "subnormal"], list(DTYPES), ["10", "128", "1024"]],
    every_cell=0.95,
    within=("plain", 2),
)

if __name__ == "__main__":
    sys.exit(not run(PLAIN, UNUSUAL))
