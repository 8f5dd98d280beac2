"""Every function against its rivals and a copy, by dtype, direction, size, layout and values.

Shapes are drawn anew on each run. All of it takes over an hour, and a C++ compiler for
torch.compile; `--sample N` takes N random cells of each table.
"""

import sys
from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
from torch.nn import functional

import nonlin as nl
from benchmarks import HELD_TO_AVX2, cells, forms, rivals
from benchmarks.elementwise import EIGHT
from benchmarks.suite import ALL_DTYPES, SIZES, Cell, Suite, assert_close, normal, run
from benchmarks.timing import Contender

RANDOM = np.random.default_rng()

VALUES = {
    "narrow": lambda x: x / 100,
    "wide": lambda x: x * 10,
    "far-tail": lambda x: x - 95,  # where e^x is subnormal
    "masked": lambda x: np.where(x > 0, x, np.float32(-1e9)),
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


@cache
def drawn(dtype, positive, seed):
    x = normal(1_000_003, dtype, seed)
    return (abs(x) + 0.125).astype(x.dtype) if positive else x


def inputs(name, dtype, size):
    shape = random_shape(size)
    return np.resize(drawn(dtype, name in forms.POSITIVE, 0), shape).copy()


def upstream(x):
    return np.resize(drawn(x.dtype.name, False, 1), x.shape).copy()


def any_cell(name, direction, dtype, size, through="numpy"):
    x = inputs(name, dtype, size)
    if direction == "forward":
        return cells.forward(name, x, through)
    return cells.backward(name, x, upstream(x), through)


def layout_cell(name, layout, dtype, size):
    return cells.forward(name, LAYOUTS[layout](inputs(name, dtype, size)))


def crossed_cell(name, _, dtype, size):
    x = inputs(name, dtype, size)
    return cells.backward(name, x, np.asfortranarray(upstream(x)))


def values_cell(name, direction, values, size):
    x = inputs(name, "float32", size)
    make = cells.forward if direction == "forward" else partial(cells.backward, dy=upstream(x))
    cell = make(name, VALUES[values](x))
    cell.rivals.append(replace(make(name, x).ours, name="ordinary values", competes=False))
    return cell


def parameter_cell(_, channels, place, size):
    count = int(channels.removeprefix("c"))
    rest = max(SIZES[size] // (8 * count), 1)
    x = normal((8 * rest, count) if place == "innermost" else (8, count, rest))
    slopes = normal(count, seed=1)
    ours = partial(nl.leaky_relu, x, negative_slope=slopes.reshape(-1, *[1] * (x.ndim - 2)))
    others = [*rivals.pytorch(functional.prelu, x, slopes), *rivals.copies(x)]
    return Cell(Contender("nonlin", ours), others, partial(assert_close, expected=ours()))


def one_thread_cell(name, _, size):
    """JAX and torch.compile have chosen their threads for good, so they are left out."""
    cell = any_cell(name, "forward", "float32", size)
    alone = [rival for rival in cell.rivals if not rival.threaded]
    ours = replace(cell.ours, prepare=partial(nl.set_num_threads, 1), threaded=False)
    return replace(cell, ours=ours, rivals=alone)


def mode_cell(name, mode, size):
    return replace(any_cell(name, "forward", "float32", size), mode=mode)


def cheap_cell(name, _, dtype, size):
    return any_cell(name, "forward", dtype, size)


DTYPES, TWO, BOTH_ENDS = list(ALL_DTYPES), ["relu", "gelu"], ["16K", "4M"]
DIRECTIONS = ["forward", "backward"]
EVERY_CALL = [
    list(forms.VALUES),
    DIRECTIONS,
    DTYPES,
    ["16", "1K", "16K", "256K", "4M", "64M"],
    ["numpy", "torch"],
]
CHANNELS = [["prelu"], ["c3", "c10", "c64", "c1000"], ["innermost", "middle"], BOTH_ENDS]
UNUSUAL = [EIGHT, DIRECTIONS, list(VALUES), ["256K"]]
CHEAP = [["relu", "hardtanh"], ["cheap"], DTYPES, ["16M", "64M"]]

suite = partial(Suite, every_cell=0.95)
SUITES = [
    suite("Every function", any_cell, EVERY_CALL, geometric_mean=2 if HELD_TO_AVX2 else 3),
    suite("Layouts", layout_cell, [TWO, list(LAYOUTS), DTYPES, BOTH_ENDS]),
    suite("dy in another order", crossed_cell, [TWO, ["crossed"], DTYPES, BOTH_ENDS]),
    suite("A parameter for each channel", parameter_cell, CHANNELS),
    suite("Values", values_cell, UNUSUAL, within=("ordinary values", 2)),
    suite("One thread", one_thread_cell, [EIGHT, ["one-thread"], ["64K", "4M"]]),
    suite("Between matmuls", mode_cell, [EIGHT, ["after-matmul"], ["64K", "4M"]]),
    suite("Results kept", mode_cell, [EIGHT, ["kept"], ["64K", "4M"]]),
    suite("Cheap and large", cheap_cell, CHEAP, within=("copy", 1.1)),
]

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    np.seterr(all="ignore")
    sys.exit(not run(*SUITES))
