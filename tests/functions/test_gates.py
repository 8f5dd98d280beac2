"""Gated units: an activation of one input, times another."""

import numpy as np
import pytest
from numpy import inf, nan

import nonlin as nl
from tests.oracle import expectation
from tests.oracle.bounds import promised
from tests.oracle.inputs import JUDGED_DTYPES, scattered
from tests.support.instruction_sets import assert_on_every_isa
from tests.support.layouts import assert_same_bits, normal

UNITS = {"swiglu": "silu", "geglu": "gelu", "reglu": "relu"}


@pytest.mark.parametrize(("unit", "name"), UNITS.items())
def test_value_and_gradients(unit, name):
    dtype = JUDGED_DTYPES[-list(UNITS).index(unit) - 1]
    gate, function = scattered(dtype, 4096), nl.get(unit)
    up = np.random.default_rng(0).uniform(-1, 1, gate.size).astype(dtype)
    halves = np.full_like(up, 0.5)
    value = expectation(name, gate, dy=up, bound=promised(name).after_products(1))
    assert_on_every_isa(value, function, gate, up)
    dgate, dup = function.backward(gate, halves, up)
    value.check(dup)
    slope_bound = promised(name, 1).after_products(2)
    expectation(name, gate, 1, dy=up * halves, bound=slope_bound).check(dgate)


def test_limits_flat_regions_and_nan():
    gate, up = np.float32([-inf, inf, nan, -1]), np.float32([2, -2, 0, nan])
    for unit in UNITS:
        np.testing.assert_array_equal(nl.get(unit)(gate, up), [0, -inf, nan, nan])
        assert np.isnan(nl.get(unit).backward(gate, up, 1.0)[0][2:]).all()
    assert nl.reglu(-1.0, inf) == 0
    assert nl.reglu.backward(-1.0, 2.0, inf) == (0, 0)


def test_any_activation_gates_with_its_parameters():
    gate, up = normal((2, 50), float)
    unit = nl.gated(nl.get("leaky_relu", negative_slope=0.25))
    assert_same_bits(unit(gate, up), nl.leaky_relu(gate, 0.25) * up)
    assert_same_bits(unit(gate, up, negative_slope=2), nl.leaky_relu(gate, 2) * up)
    dw = unit.backward(gate, up, 1.0, wrt="negative_slope")
    assert dw == pytest.approx(np.minimum(gate, 0) @ up)
    assert_same_bits(nl.gated(nl.activation(lambda x: x * x))(gate, up), gate * gate * up)
    assert nl.gated("silu") is nl.swiglu


def test_column_slices_give_the_same_bits_as_copies():
    both, dy = normal((9, 74)), normal((9, 37), seed=1)
    gate, up = both[:, :37], both[:, 37:]
    assert_same_bits(nl.swiglu(gate, up), nl.swiglu(gate.copy(), up.copy()))
    expected = np.hstack(nl.swiglu.backward(gate.copy(), up.copy(), dy))
    nl.swiglu.backward(gate, up, dy, out=(gate, up))
    assert_same_bits(both, expected)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_glu_is_the_first_half_times_the_sigmoid_of_the_second(axis):
    x = normal((4, 6, 38), float)
    first, second = np.split(x, 2, axis)
    gate, dy = 1 / (1 + np.exp(-second)), normal(first.shape, float, 1)
    np.testing.assert_allclose(nl.glu(x, axis), first * gate, rtol=1e-14)
    slope = gate / (1 + np.exp(second))
    dx = nl.glu.backward(x, dy, axis)
    np.testing.assert_allclose(dx, np.concatenate([dy * gate, dy * first * slope], axis), 1e-14)
    assert nl.glu.backward(x, dy, axis, out=x) is x
    assert_same_bits(x, dx)


def test_glu_of_lists_and_of_nothing():
    assert nl.glu([4, 0]).tolist() == [2]
    assert nl.glu.backward([4, 0], [1]).tolist() == [0.5, 1]
    assert nl.glu(np.empty((3, 0))).shape == (3, 0)
