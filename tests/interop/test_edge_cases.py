"""The inputs that other libraries got wrong, on each kind of array and device."""

import array_api_strict
import dask.array as da
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import nonlin as nl
from tests.backends.gpu.tools import webgpu

INF, NAN = np.inf, np.nan

KINDS = {
    "torch": lambda x: torch.tensor(x, requires_grad=True),
    "jax": jnp.asarray,
    "array_api": array_api_strict.asarray,
    "pandas": pd.Series,
    "xarray": xr.DataArray,
    "dask": lambda x: da.from_array(x, chunks=len(x) // 3 + 1),
    "webgpu": lambda x: nl.to_device(x, webgpu("vulkan").name),
}

CASES = {
    "limits": (nl.gelu, [INF, -INF, 3e38], [INF, 0, 3e38]),
    "relu_nan": (nl.relu, [NAN], [NAN]),
    "relu6_nan": (nl.relu6, [NAN], [NAN]),
    "elu_nan": (nl.elu, [NAN], [NAN]),
    "sigmoid": (nl.sigmoid, [5e29, -5e29, -18], [1, 0, 1.522998e-8]),
    "softplus": (nl.softplus, [100], [100]),
    "softplus_beta": (lambda x: nl.softplus(x, beta=5), [20], [20]),
    "softplus_slope": (lambda x: nl.softplus.grad(x, beta=5), [20, 100], [1, 1]),
    "tanh": (nl.tanh, [50, 1e-8], [1, 1e-8]),
    "gelu_tanh": (nl.gelu_tanh, [11], [11]),
    "gelu_tail": (nl.gelu, [-5.5, -6, -10], [-1.044426e-7, -5.919526e-9, -7.619853e-23]),
    "silu_tail": (nl.silu, [-90], [-7.37461e-38]),
    "log_softmax": (nl.log_softmax, [0, -20], [-2.061154e-9, -20]),
    "long_sum": (nl.softmax, np.r_[0, -np.ones(10**6)], np.r_[2.718274e-6, [9.999973e-7] * 10**6]),
    "tanh_slope": (nl.tanh.grad, [-9.010914], [5.96046e-8]),
    "sigmoid_slope": (nl.sigmoid.grad, [17], [4.13994e-8]),
    "branch_not_taken": (nl.elu.grad, [100], [1]),
    "masked_row": (nl.softmax, [-INF] * 127, [0] * 127),
    "masked_block": (nl.softmax, [-INF] * 4096 + [0], [0] * 4096 + [1]),
    "segment_maximum": (
        lambda x: nl.sequence_softmax(x, [0, 2, 4]),
        [1000, 1001, -1000, -999],
        [0.2689414, 0.7310586] * 2,
    ),
    "empty_softmax": (nl.softmax, [], []),
    "empty_logsumexp": (nl.logsumexp, [], -INF),
    "no_dropout": (lambda x: nl.dropout(x, 0, seed=1), [1] * 99, [1] * 99),
    "subnormal_weights": (nl.softmax, [0, 0, -1e30], [0.5, 0.5, 0]),
}

# XLA flushes subnormal numbers, and its log_softmax rounds the total weight, as `jax.nn` does.
JAX_ERRORS = {"silu_tail": 1e-37, "log_softmax": 2**-24}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", CASES)
def test_edge_case(case, kind):
    function, x, expected = CASES[case]
    y = function(KINDS[kind](np.float32(x)))
    y = np.asarray(y.detach() if kind == "torch" else y)
    assert (y.dtype, y.shape) == (np.float32, np.shape(expected))
    allowed = JAX_ERRORS.get(case, 0) if kind == "jax" else 0
    np.testing.assert_allclose(y, expected, rtol=2e-5, atol=allowed)
