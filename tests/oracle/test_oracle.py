"""The judge is judged: the fast reference against mpmath, and the checker against known errors."""

import mpmath
import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.oracle import expectation, inputs, normal, reference, textbook
from tests.oracle.bounds import Bound, Expectation, ulp, widen

# How far the reference itself may be off, in units of the type that it judges.
NEGLIGIBLE = {np.float32: Bound(1e-4, 1e-4), np.float64: Bound(0.05, 0.05)}
JUDGED = [dtype.type for dtype in inputs.JUDGED_DTYPES[2:]]


def assert_agree(fast, slow, x, jumps=False):
    expected = Expectation(slow, x, NEGLIGIBLE[x.dtype.type], jumps=jumps)
    with np.errstate(all="ignore"):
        assert expected.complaint(fast(widen(x))) is None


@inputs.judged(inputs.WIDE)
def test_the_oracle_works_in_a_wider_type_than_it_judges(dtype):
    assert np.finfo(widen(np.ones(1, dtype)).dtype).nmant >= np.finfo(dtype).nmant + 11


@pytest.mark.slow
@pytest.mark.parametrize("name", textbook.FORMS)
def test_reference_agrees_with_mpmath(name):
    for dtype in JUDGED:
        x = inputs.differentiable(name, inputs.scattered(dtype, 120))
        for parameters in [{}, *inputs.OTHER_PARAMETERS.get(name, [])[:1]]:
            for order in (0, 1):
                fast, slow = (m.function(name, order, **parameters) for m in (reference, textbook))
                assert_agree(fast, slow, x, jumps=order > 0)


@pytest.mark.parametrize("dtype", JUDGED)
@pytest.mark.parametrize(
    ("fast", "slow"),
    [(normal.erf, mpmath.erf), (normal.erfc, mpmath.erfc), (normal.ndtr, textbook.phi)],
)
def test_error_functions_agree_with_mpmath(fast, slow, dtype):
    x = np.concatenate([np.linspace(-2, 2, 81), np.linspace(-37.3, 26.1, 30)], dtype=dtype)
    expected = Expectation(textbook.vectorised(slow), x, Bound(NEGLIGIBLE[dtype].ulps))
    with np.errstate(all="ignore"):
        assert expected.complaint(fast(widen(x))) is None


@pytest.mark.parametrize("x", [1e-200, 0.3, -40.0, 300.0])
def test_differences_survive_cancellation(x):
    with mpmath.workprec(200):
        second = -2 * mpmath.tanh(x) * mpmath.sech(x) ** 2
        assert abs(textbook.derivative(mpmath.tanh, x, 2) / second - 1) < 2**-80


@pytest.mark.parametrize(
    ("name", "order", "limits"),
    [
        ("gelu", 0, [0, np.inf]),
        ("gelu", 1, [0, 1]),
        ("log", 0, [np.nan, np.inf]),
        ("softsign", 0, [-1, 1]),
        ("squareplus", 0, [0, np.inf]),
        ("square", 1, [-np.inf, np.inf]),
    ],
)
def test_reference_gives_limits(name, order, limits):
    got = reference.function(name, order)(np.array([-np.inf, np.inf, np.nan]))
    np.testing.assert_array_equal(got, [*limits, np.nan])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_ulp_is_the_spacing(dtype):
    x = np.array([0, 1e-7, 0.75, 1, -3, 1000], dtype)
    np.testing.assert_array_equal(ulp(widen(x), dtype), np.spacing(abs(x)))


@pytest.mark.parametrize("dtype", JUDGED)
@pytest.mark.parametrize(("off", "misses"), [(4, 0), (5, 1)])
def test_bound_is_held_to_the_ulp(dtype, off, misses):
    got = np.array([1.5 + off * np.spacing(dtype(1.5))], dtype)
    found = expectation("sqrt", np.array([2.25], dtype)).measure(got)
    assert (found.ulps, found.ulps_at, found.share, found.misses) == (off, 2.25, off / 4, misses)


@pytest.mark.parametrize(
    ("name", "order", "dtype", "x", "got", "passes"),
    [
        ("square", 0, np.float32, 1.25, 1.5625 + 8 * 2**-23, True),  # s is 2.5 ULP
        ("square", 0, np.float32, 1.25, 1.5625 + 10 * 2**-23, False),
        ("relu", 0, np.float32, 1, 1 + 2**-23, False),
        ("relu", 1, np.float32, 0, 1, False),  # a jump earns no allowance
        ("relu", 0, np.float32, np.nan, 0, False),
        ("log", 0, np.float32, -1, 0, False),
        ("exponential", 0, np.float32, 89, np.inf, True),
        ("exponential", 0, np.float32, 89, -np.inf, False),
        ("exponential", 0, np.float32, 89, 3.4e38, False),
        ("exponential", 0, np.float32, 88, np.inf, False),
        ("exponential", 0, np.float32, -88, 0, True),  # below the smallest normal number
        ("exponential", 0, np.float32, -87, 0, False),
        ("exponential", 0, np.float16, -12, 0, False),  # but not in float16
        ("sigmoid", 0, bfloat16, 6, 0.99609375, True),
        ("sigmoid", 0, bfloat16, 6, 1, False),
    ],
)
def test_verdicts(name, order, dtype, x, got, passes):
    complaint = expectation(name, np.array([x], dtype), order).complaint(np.array([got], dtype))
    assert (complaint is None) == passes
