"""The accuracy checks fail when they should."""

from contextlib import closing

import numpy as np
import pytest
from scipy import special

import nonlin as nl
from nonlin.approx import coefficients
from tests.oracle import expectation, inputs
from tests.support.instruction_sets import Worker

NAIVE = {
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "gelu": lambda x: 0.5 * x * (1 + special.erf(x / 2**0.5)),
    "mish": lambda x: x * np.tanh(np.log(1 + np.exp(x))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "softplus": lambda x: np.log(1 + np.exp(x)),
    "tanh": lambda x: 2 / (1 + np.exp(-2 * x)) - 1,
}

wide_dtypes = inputs.judged(inputs.WIDE, quick=inputs.SINGLE)


def assert_caught(expected, got):
    with pytest.raises(AssertionError, match="miss"):
        expected.check(got)


def with_perturbed_coefficient(table, name, x):
    """Only for a process of its own, which has not compiled this function yet."""
    fits = getattr(coefficients, table)
    for key, fit in fits.items():
        first, *rest = fit.numerator
        fits[key] = fit._replace(numerator=(first * (1 + 64 * float(np.finfo(x.dtype).eps)), *rest))
    return nl.get(name)(x)


@wide_dtypes
@pytest.mark.parametrize(
    ("table", "name"), [("EXP", "exponential"), ("LOG1P", "log"), ("NORMAL_TAIL", "gelu")]
)
def test_a_coefficient_off_in_its_last_bits_is_caught(table, name, dtype):
    x = inputs.dense(dtype)
    with closing(Worker("baseline")) as worker:
        assert_caught(expectation(name, x), worker(with_perturbed_coefficient, table, name, x))


@wide_dtypes
@pytest.mark.parametrize("name", NAIVE)
def test_the_naive_formula_is_caught(name, dtype):
    x = inputs.scattered(dtype, 2**14)
    with np.errstate(all="ignore"):
        got = NAIVE[name](x)
    ordinary = (x > 0.5) & (x < 5)
    np.testing.assert_allclose(got[ordinary], nl.get(name)(x[ordinary]), rtol=1e-5)
    assert_caught(expectation(name, x), got)


@wide_dtypes
def test_a_slope_taken_from_the_rounded_output_is_caught(dtype):
    x = inputs.dense(dtype)
    assert_caught(expectation("tanh", x, 1), 1 - nl.tanh(x) ** 2)


@inputs.judged(quick=inputs.SINGLE)
@pytest.mark.parametrize(("at", "planted"), [(1, np.nan), (np.inf, np.nan), (np.nan, 0)])
def test_one_unexpected_or_missing_nan_is_caught(at, planted, dtype):
    x = np.append(inputs.dense(dtype), np.array([at], dtype))
    expected, got = expectation("sigmoid", x), nl.sigmoid(x)
    expected.check(got)
    got[-1] = planted
    assert_caught(expected, got)
