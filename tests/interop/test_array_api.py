import subprocess
import sys

import array_api_strict as xp
import numpy as np
import pytest
from scipy import special

import nonlin as nl
from tests.interop.cases import CALLS, SPECIAL, X, assert_like_numpy


@pytest.mark.parametrize("name", CALLS)
def test_every_kind_of_call(name):
    assert_like_numpy(name, CALLS[name](xp.asarray), np.from_dlpack)


@pytest.mark.parametrize("name", nl.names("elementwise"))
def test_tails_limits_and_nan_are_kept(name):
    for function in (nl.get(name), nl.get(name).grad):
        got = np.from_dlpack(function(xp.asarray(SPECIAL)))
        np.testing.assert_allclose(got, function(SPECIAL), rtol=1e-12)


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
