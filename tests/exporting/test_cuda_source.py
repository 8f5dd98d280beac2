"""Exported CUDA is compiled by NVRTC, and run on the host."""

import ctypes
from functools import partial

import numpy as np
import pytest

import nonlin as nl
from tests.backends.gpu import cuda_on_host
from tests.backends.gpu.promises import NAMES, assert_close, check_backward, check_value, normal
from tests.oracle import inputs

SUFFIXES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}


def run(source, kernel, parameters, *arrays, outputs=1):
    results = [np.zeros_like(arrays[0]) for _ in range(outputs)]
    real = ctypes.c_double if arrays[0].itemsize == 8 else ctypes.c_float
    words = [*(x.ctypes.data for x in (*arrays, *results)), arrays[0].size]
    arguments = [*map(ctypes.c_int64, words), *map(real, parameters)]
    name = f"nonlin_{kernel}_{SUFFIXES[arrays[0].dtype.name]}"
    cuda_on_host.launch(source, name, 3, 64, arguments)
    return results[0] if outputs == 1 else results


@pytest.mark.parametrize("dtype", inputs.JUDGED_DTYPES, ids=str)
@pytest.mark.parametrize(
    "names", [["elu"], pytest.param(NAMES, marks=pytest.mark.slow)], ids=["elu", "all"]
)
def test_bounds(names, dtype):
    source = nl.export(names, to="cuda", dtype=dtype)
    for name in names:
        defaults = nl.get(name).defaults.values()
        check_value(partial(run, source, name, defaults), name, dtype)
        check_backward(partial(run, source, f"{name}_backward", defaults), name, dtype)


def test_unaligned_arrays_and_several_outputs():
    source, arrays = nl.export("swiglu", to="cuda", fixed=True), normal((3, 1001))
    got = run(source, "swiglu_backward", [], *arrays, outputs=2)
    assert_close(np.stack(got), np.stack(nl.swiglu.backward(*arrays)))
