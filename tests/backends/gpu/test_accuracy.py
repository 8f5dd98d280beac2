"""Each device keeps the promised bounds. The 16-bit types are checked at every input."""

from functools import partial

import numpy as np
import pytest
from scipy import special

import nonlin as nl
from tests.backends.gpu.promises import (
    SHADER_VALUE,
    assert_close,
    check_backward,
    check_value,
    names,
    normal,
)
from tests.oracle import inputs
from tests.oracle.bounds import Expectation


@names("gelu", "relu", "tanh", "softplus", "log")
def test_float32(gpu, name):
    check_value(partial(gpu, nl.get(name)), name, np.float32, gpu.shader)
    check_backward(partial(gpu, nl.get(name).backward), name, np.float32, gpu.shader)


@names("silu")
@pytest.mark.parametrize("dtype", [d for d in inputs.JUDGED_DTYPES if d != np.float32], ids=str)
def test_other_dtypes(gpu, name, dtype):
    if gpu.shader and dtype != np.float16:
        with pytest.raises(TypeError, match=f"WebGPU has no {dtype}"):
            gpu.put(np.ones(1, dtype))
        return
    check_value(partial(gpu, nl.get(name)), name, dtype, gpu.shader)
    check_backward(partial(gpu, nl.get(name).backward), name, dtype, gpu.shader)


@pytest.mark.slow
@pytest.mark.parametrize("name", inputs.OTHER_PARAMETERS)
def test_other_parameters(gpu, name):
    act = nl.get(name)
    for given in inputs.OTHER_PARAMETERS[name]:
        check_value(partial(gpu, act, **given), name, np.float32, gpu.shader, **given)
        check_backward(partial(gpu, act.backward, **given), name, np.float32, gpu.shader, **given)


PRIMITIVES = [np.sin, np.cos, np.arctan, np.arcsinh, np.floor, np.log1p, np.expm1, np.sign]
PRIMITIVES += [special.erf, special.erfc]


@pytest.mark.parametrize(
    "primitive",
    [
        pytest.param(f, id=f.__name__, marks=[pytest.mark.slow] * (f is not np.sin))
        for f in PRIMITIVES
    ],
)
def test_a_users_primitives(gpu, primitive):
    x = inputs.dense(np.dtype(np.float32))
    got = gpu(nl.activation(lambda x: primitive(x)), x)
    Expectation(primitive, x, SHADER_VALUE).check(got)


def test_a_drivers_own_faults_do_not_show(every_gpu):
    x = np.float32([50, 1e-8, np.nan, -np.inf])
    np.testing.assert_array_equal(every_gpu(nl.tanh, x), np.float32([1, 1e-8, np.nan, -1]))
    np.testing.assert_array_equal(every_gpu(nl.relu6, x), np.float32([6, 1e-8, np.nan, 0]))


def test_from_output_gates_and_second_derivatives(gpu):
    x, up, dy = (normal((7, 10), seed=seed) for seed in range(3))
    for function, *args in [
        (nl.sigmoid.backward_from_output, nl.sigmoid(x), dy),
        (nl.mish.grad.grad, x),
        (nl.swiglu, x, up),
        (partial(nl.geglu.backward, wrt="gate"), x, up, dy),
        (nl.glu, x),
        (nl.glu.backward, x, dy[:, :5]),
    ]:
        assert_close(gpu(function, *args), function(*args))
