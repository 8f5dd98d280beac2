"""Every function against its rivals and a copy, by dtype, direction, size, layout and values.

Shapes are drawn anew on each run. `--sample N` takes N random cells of each table.
"""

import sys
from functools import partial

import jax
import numpy as np
import torch
from torch.nn import functional

import nonlin as nl
from benchmarks import elementwise, rivals
from benchmarks.suite import ALL_DTYPES, SIZES, Cell, Suite, assert_close, normal, run
from benchmarks.timing import Contender

aten = torch.ops.aten
RANDOM = np.random.default_rng()
TWO = torch.tensor(2.0)

# name: PyTorch's forward, and its backward from x, y and dy, as autograd calls it
IN_TORCH = {
    "relu": (torch.relu, lambda x, y, dy: aten.threshold_backward.default(dy, y, 0)),
    "relu6": (functional.relu6, lambda x, y, dy: aten.hardtanh_backward.default(dy, x, 0, 6)),
    "hardtanh": (
        functional.hardtanh,
        lambda x, y, dy: aten.hardtanh_backward.default(dy, x, -1, 1),
    ),
    "leaky_relu": (
        functional.leaky_relu,
        lambda x, y, dy: aten.leaky_relu_backward.default(dy, x, 0.01, False),
    ),
    "elu": (functional.elu, lambda x, y, dy: aten.elu_backward.default(dy, 1, 1, 1, False, x)),
    "sigmoid": (torch.sigmoid, lambda x, y, dy: aten.sigmoid_backward.default(dy, y)),
    "tanh": (torch.tanh, lambda x, y, dy: aten.tanh_backward.default(dy, y)),
    "hardsigmoid": (functional.hardsigmoid, lambda x, y, dy: aten.hardsigmoid_backward(dy, x)),
    "hardswish": (functional.hardswish, lambda x, y, dy: aten.hardswish_backward.default(dy, x)),
    "softplus": (
        functional.softplus,
        lambda x, y, dy: aten.softplus_backward.default(dy, x, 1, 20),
    ),
    "gelu": (functional.gelu, lambda x, y, dy: aten.gelu_backward.default(dy, x)),
    "gelu_tanh": (
        partial(functional.gelu, approximate="tanh"),
        lambda x, y, dy: aten.gelu_backward.default(dy, x, approximate="tanh"),
    ),
    "silu": (functional.silu, lambda x, y, dy: aten.silu_backward.default(dy, x)),
    "mish": (functional.mish, lambda x, y, dy: aten.mish_backward.default(dy, x)),
    "hardshrink": (functional.hardshrink, lambda x, y, dy: aten.hardshrink_backward(dy, x, 0.5)),
    "softshrink": (functional.softshrink, lambda x, y, dy: aten.softshrink_backward(dy, x, 0.5)),
    "abs": (torch.abs, lambda x, y, dy: dy * x.sgn()),
    "square": (torch.square, lambda x, y, dy: dy * (TWO * x)),
    "sqrt": (torch.sqrt, lambda x, y, dy: dy / (TWO * y)),
    "reciprocal": (torch.reciprocal, lambda x, y, dy: -dy * (y * y)),
    "exponential": (torch.exp, lambda x, y, dy: dy * y),
    "log": (torch.log, lambda x, y, dy: dy / x),
    "selu": (functional.selu, None),
    "celu": (functional.celu, None),
    "log_sigmoid": (functional.logsigmoid, None),
    "softsign": (functional.softsign, None),
    "tanhshrink": (functional.tanhshrink, None),
}
IN_NUMPY = {name: forms[0] for name, forms in elementwise.FUNCTIONS.items()} | {
    "abs": np.abs,
    "square": np.square,
    "sqrt": np.sqrt,
    "reciprocal": np.reciprocal,
    "exponential": np.exp,
    "log": np.log,
}
POSITIVE = ("sqrt", "log", "reciprocal")
FROM_OUTPUT = ("relu", "sigmoid", "tanh", "sqrt", "exponential")  # as PyTorch does it

VALUES = {
    "narrow": lambda x: x / 100,
    "wide": lambda x: x * 10,
    "far-tail": lambda x: x - 95,  # where e^x is subnormal
}


def unaligned(x):
    shifted = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    shifted[...] = x
    return shifted


LAYOUTS = {
    "transposed": lambda x: x.T,
    "every-other": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "column-slice": lambda x: np.tile(x, 2)[:, : x.shape[1]],
    "three-columns": lambda x: np.resize(x, (x.size // 3, 8))[:, :3],
    "channels-last": lambda x: np.resize(x, (8, x.size // 600, 25, 3)).transpose(0, 3, 1, 2),
    "unaligned": unaligned,
}


def random_shape(size):
    """About `size` elements, in rows of an odd length."""
    columns = min(int(RANDOM.integers(50, 500)) * 2 + 1, SIZES[size] + 1)
    return max(SIZES[size] // columns, 1), columns


def copy_of(x):
    target = np.empty_like(x)
    return Contender("copy", partial(np.copyto, target, x), threaded=False, competes=False)


def expecting(function, *arrays):
    expected = function(*(array.astype(np.float64) for array in arrays))
    loosest = "float32" if arrays[0].itemsize >= 4 else "bfloat16"
    return lambda got: assert_close(got, expected.astype(np.float32), loosest)


def forward(name, x, through="numpy"):
    function = getattr(nl, name)
    others = rivals.pytorch(IN_TORCH[name][0], x) if x.flags.aligned else []
    if through == "numpy" and name in IN_NUMPY:
        others += rivals.numpy(IN_NUMPY[name], x)
    if through == "numpy" and name in elementwise.FUNCTIONS and x.flags.c_contiguous:
        _, _, in_jax, graph = elementwise.FUNCTIONS[name]
        others += rivals.jitted(in_jax, x) + (rivals.runtimes(graph, x) if x.dtype == "f4" else [])
    ours = partial(function, x if through == "numpy" else rivals.tensor(x))
    prepare = partial(torch.set_num_threads, rivals.THREADS)
    return Cell(Contender("nonlin", ours, prepare), [*others, copy_of(x)], expecting(function, x))


def backward(name, x, dy):
    function, in_torch = getattr(nl, name), IN_TORCH[name][1]
    y = function(x).copy("K")
    ours, first = (
        (function.backward_from_output, y) if name in FROM_OUTPUT else (function.backward, x)
    )
    others = [*rivals.pytorch(in_torch, x, y, dy), copy_of(x)]
    return Cell(Contender("nonlin", partial(ours, first, dy)), others, expecting(ours, first, dy))


def inputs(name, dtype, size, seed=0, shape=None):
    x = normal(shape or random_shape(size), dtype, seed)
    return (abs(x) + 0.125).astype(x.dtype) if name in POSITIVE else x


def forward_cell(name, dtype, size, through):
    return forward(name, inputs(name, dtype, size), through)


def backward_cell(name, _, dtype, size):
    x = inputs(name, dtype, size)
    return backward(name, x, normal(x.shape, dtype, seed=1))


def layout_cell(name, layout, dtype, size):
    return forward(name, LAYOUTS[layout](inputs(name, dtype, size)))


def crossed_cell(name, _, dtype, size):
    x = inputs(name, dtype, size)
    return backward(name, x, np.asfortranarray(normal(x.shape, dtype, seed=1)))


def values_cell(name, values, size):
    return forward(name, VALUES[values](inputs(name, "float32", size)))


def parameter_cell(_, channels, place, size):
    count = int(channels.removeprefix("c"))
    rest = max(SIZES[size] // (8 * count), 1)
    x = normal((8 * rest, count) if place == "innermost" else (8, count, rest))
    slopes = normal(count, seed=1)
    ours = partial(nl.leaky_relu, x, negative_slope=slopes.reshape(-1, *[1] * (x.ndim - 2)))
    others = [*rivals.pytorch(functional.prelu, x, slopes), copy_of(x)]
    return Cell(Contender("nonlin", ours), others, partial(assert_close, expected=ours()))


EIGHT, DTYPES = list(elementwise.FUNCTIONS), list(ALL_DTYPES)
EVERY_SIZE = ["16", "1K", "16K", "256K", "4M", "64M"]
WITH_BACKWARD = [name for name, (_, gradient) in IN_TORCH.items() if gradient]
SUITES = [
    Suite(title, cell, tags, every_cell=0.95)
    for title, cell, tags in [
        ("Forward", forward_cell, [list(IN_TORCH), DTYPES, EVERY_SIZE, ["numpy", "torch"]]),
        ("Backward", backward_cell, [WITH_BACKWARD, ["backward"], DTYPES, EVERY_SIZE]),
        ("Layouts", layout_cell, [["relu", "gelu"], list(LAYOUTS), DTYPES, ["16K", "4M"]]),
        (
            "dy in another order",
            crossed_cell,
            [["relu", "gelu"], ["crossed"], DTYPES, ["16K", "4M"]],
        ),
        ("Values", values_cell, [EIGHT, list(VALUES), ["256K"]]),
        (
            "A parameter for each channel",
            parameter_cell,
            [["prelu"], ["c3", "c10", "c64", "c1000"], ["innermost", "middle"], ["16K", "4M"]],
        ),
    ]
]

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    np.seterr(all="ignore")
    sys.exit(not run(*SUITES))
