import subprocess
import sys

import array_api_strict as xp
import numpy as np
import pytest
from scipy import special

import nonlin as nl
from tests.interop.cases import CALLS, LONG_SUMS, SPECIAL, X, assert_like_numpy, assert_long_sum


@pytest.mark.parametrize("name", CALLS)
def test_every_kind_of_call(name):
    assert_like_numpy(name, CALLS[name](xp.asarray), np.from_dlpack)


@pytest.mark.parametrize("name", nl.names("elementwise"))
def test_tails_limits_and_nan_are_kept(name):
    for function in (nl.get(name), nl.get(name).grad):
        got = np.from_dlpack(function(xp.asarray(SPECIAL)))
        np.testing.assert_allclose(got, function(SPECIAL), rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_across_memory_are_accurate(name, dtype):
    assert_long_sum(name, dtype, xp.asarray, lambda y: y if type(y) is float else np.from_dlpack(y))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_parameters_gradient_is_summed_accurately(dtype):
    x = xp.asarray(np.full((2**16, 2), -0.1, dtype))
    got = nl.leaky_relu.backward(x, x, x[0, ...], wrt="negative_slope")
    np.testing.assert_array_max_ulp(np.from_dlpack(got), np.full(2, dtype(0.1) ** 2 * 2**16), 8)


def test_error_functions_need_no_help_from_the_library():
    for function in (special.erf, special.erfc):
        got = nl.activation(lambda x, /: function(x))(xp.asarray(SPECIAL))  # noqa: B023
        np.testing.assert_allclose(np.from_dlpack(got), function(SPECIAL), rtol=1e-13)


def test_the_result_stays_on_its_device_in_its_dtype():
    x = xp.asarray(X, dtype=xp.float32, device=xp.Device("device1"))
    y = nl.leaky_relu(x, negative_slope=np.full(4, 0.5))
    assert (y.device, y.dtype) == (x.device, xp.float32)


def test_out_is_filled_or_refused():
    x = xp.asarray(X.copy())
    with pytest.raises(TypeError, match="out must have the result's dtype"):
        nl.relu(x, out=xp.zeros(X.shape, dtype=xp.float32))
    assert nl.relu(x, out=x) is x
    assert np.array_equal(np.from_dlpack(x), nl.relu(X))


def test_a_result_never_shares_its_argument():
    x = xp.asarray(X)
    assert not np.shares_memory(np.from_dlpack(nl.activation(lambda x: x)(x)), np.from_dlpack(x))


def test_bad_arguments_are_named():
    x = xp.asarray(X)
    with pytest.raises(TypeError, match="x must hold real numbers"):
        nl.relu(xp.asarray([1j]))
    with pytest.raises(ValueError, match="negative_slope has shape"):
        nl.leaky_relu(x, xp.ones(5))
    with pytest.raises(TypeError, match="where must hold booleans"):
        nl.softmax(x, where=x)
    with pytest.raises(ValueError, match="offsets must run from 0"):
        nl.sequence_softmax(x, xp.asarray([0, 9]))


def test_no_framework_is_imported_before_its_arrays_arrive():
    script = """
import sys, nonlin as nl
nl.dropout(nl.softmax(nl.gelu([1.0, 2.0])))
assert not {"torch", "jax", "dask", "pandas", "xarray", "scipy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
