"""Elementwise inputs that other libraries have got wrong, with the answers written out."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy import inf, nan

import nonlin as nl
from tests.oracle.inputs import DTYPES
from tests.support.instruction_sets import on_every_isa

CASES = {
    "limits": (nl.gelu, [inf, -inf, 3e38], [inf, 0, 3e38]),
    "NaN hidden by relu": (nl.relu, [nan], [nan]),
    "NaN hidden by relu6": (nl.relu6, [nan], [nan]),
    "NaN hidden by elu": (nl.elu, [nan], [nan]),
    "range reduction": (nl.sigmoid, [5e29, -5e29], [1, 0]),
    "overflow inside": (nl.softplus, [100], [100]),
    "overflow inside, slope": (nl.softplus.grad, [100], [1]),
    "overflow inside, scaled": (nl.get("softplus", beta=5), [20], [20]),
    "overflow inside, scaled, slope": (nl.get("softplus", beta=5).grad, [20], [1]),
    "tanh at both ends": (nl.tanh, [50, 1e-8], [1, 1e-8]),
    "tanh inside gelu": (nl.gelu_tanh, [11], [11]),
    "cancellation": (nl.gelu, [-5.5, -6, -10], [-1.044426e-7, -5.919526e-9, -7.619853e-23]),
    "out of range": (nl.sigmoid, [-18], [1.522998e-8]),
    "flushed too early": (nl.silu, [-90], [-7.37461e-38]),
    "tanh's slope from its output": (nl.tanh.grad, [-9.010914], [5.96046e-8]),
    "sigmoid's slope from its output": (nl.sigmoid.grad, [17], [4.13994e-8]),
    "the branch not taken": (nl.elu.grad, [100], [1]),
}


@pytest.mark.parametrize(("function", "x", "expected"), CASES.values(), ids=list(CASES))
def test_known_answer(function, x, expected):
    for isa, got in on_every_isa(function, np.float32(x)).items():
        np.testing.assert_allclose(got, expected, rtol=1e-5, err_msg=isa)


def test_bfloat16_is_rounded_once():
    for isa, got in on_every_isa(nl.sigmoid, np.array([5.5, 5.75, 6], bfloat16)).items():
        assert got.tolist() == [0.99609375] * 3, isa


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", nl.names(kind="elementwise"))
def test_the_tail_of_the_loop_matches_its_body(name, dtype):
    for isa, got in on_every_isa(nl.get(name), np.full(37, 0.2, dtype)).items():
        assert got.tolist() == [got[0]] * 37, isa


@pytest.mark.parametrize("name", nl.names(kind="elementwise"))
def test_an_output_that_overlaps_itself_is_refused_untouched(name):
    cell = np.float32([7])
    with pytest.raises(ValueError, match="out"):
        nl.get(name)(np.ones(5, np.float32), out=np.lib.stride_tricks.as_strided(cell, (5,), (0,)))
    assert cell == 7
