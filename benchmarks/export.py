"""Exported C beside a plain loop over libm, and the int8 table beside np.take. Needs gcc."""

import ctypes
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

import nonlin as nl
from benchmarks.suite import SIZES, Cell, Suite, assert_close, normal, run
from benchmarks.timing import Contender

PLAIN = {
    "tanh": "tanhf(x[i])",
    "gelu": "0.5f * x[i] * (1 + erff(0.70710678f * x[i]))",
    "softplus": "log1pf(expf(x[i]))",
}


@cache
def library():
    source = nl.export(list(PLAIN), to="c", fixed=True)
    for name, formula in PLAIN.items():
        arguments = "(const float *x, float *y, size_t n)"
        source += f"void ours_{name}{arguments} {{ nonlin_{name}_f32(x, y, n); }}\n"
        source += (
            f"void libm_{name}{arguments} {{ for (size_t i = 0; i < n; i++) y[i] = {formula}; }}\n"
        )
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "built.so")
        flags = ["-std=c99", "-O3", "-march=native", "-shared", "-fPIC"]
        subprocess.run(
            ["gcc", *flags, "-xc", "-", "-o", built, "-lm"], input=source.encode(), check=True
        )
        return ctypes.CDLL(built)


def exported(name, size):
    x, y = normal(SIZES[size]), np.empty(SIZES[size], np.float32)
    arguments = [ctypes.c_size_t(word) for word in (x.ctypes.data, y.ctypes.data, x.size)]

    def call(function):
        function(*arguments)
        return y

    ours, plain = (partial(call, library()[f"{side}_{name}"]) for side in ("ours", "libm"))
    expected = partial(nl.get(name), x)
    return Cell(
        Contender("nonlin", ours), [Contender("libm", plain)], lambda y: assert_close(y, expected())
    )


def table(size):
    codes = np.random.default_rng(0).integers(-128, 128, SIZES[size], np.int8)
    gelu = nl.quantize("gelu", input=(0.05, 0), output=(0.02, -100))
    entries, places = gelu.table, codes.view(np.uint8)
    modes = ("raise", "clip", "wrap")
    return Cell(
        Contender("nonlin", partial(gelu, codes), partial(nl.set_num_threads, 1)),
        [
            Contender(f"np.take {mode}", partial(np.take, entries, places, mode=mode))
            for mode in modes
        ],
        partial(np.testing.assert_array_equal, entries[codes]),
    )


SUITES = [
    Suite("Exported C", exported, [list(PLAIN), ["4K", "1M"]], every_cell=3),
    Suite("int8 table, one thread", table, [["4K", "256K", "16M"]], every_cell=5),
]

if __name__ == "__main__":
    sys.exit(not run(*SUITES))
