"""Textbook forms keep a finite, accurate value and slope wherever the true ones are."""

from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
from scipy import special

import nonlin as nl

NUMPY = SimpleNamespace(exp=np.exp, log=np.log, log1p=np.log1p, tanh=np.tanh, erf=special.erf)

FORMS = {
    "sigmoid": lambda m, x: 1 / (1 + m.exp(-x)),
    "sigmoid, swapped": lambda m, x: 1.0 / (m.exp(-2 * x) + 1.0),
    "sigmoid as a power": lambda m, x: (1 + m.exp(-x)) ** -1,
    "sigmoid as a ratio": lambda m, x: m.exp(x) / (1 + m.exp(x)),
    "one less sigmoid": lambda m, x: 1 - 1 / (1 + m.exp(-x)),
    "sigmoid's slope": lambda m, x: m.exp(-x) / (1 + m.exp(-x)) ** 2,
    "log_sigmoid": lambda m, x: m.log(1 / (1 + m.exp(-x))),
    "silu": lambda m, x: x / (1 + m.exp(-x)),
    "silu as a ratio": lambda m, x: x * m.exp(x) / (1 + m.exp(x)),
    "softplus": lambda m, x: m.log(1 + m.exp(x)),
    "softplus with log1p": lambda m, x: m.log1p(m.exp(x)),
    "logaddexp": lambda m, x: m.log(m.exp(x) + m.exp(-2 * x + 1)),
    "mish": lambda m, x: x * m.tanh(m.log(1 + m.exp(x))),
    "log1p": lambda m, x: m.log(1 + x),
    "log1p of a negative": lambda m, x: m.log(1 - x),
    "expm1": lambda m, x: m.exp(x) - 1,
    "expm1, negated": lambda m, x: 1 - m.exp(x),
    "expm1, swapped": lambda m, x: -1 + m.exp(x),
    "expm1, scaled": lambda m, x: 0.5 * m.exp(x) - 0.5,
    "tanh": lambda m, x: (m.exp(x) - m.exp(-x)) / (m.exp(x) + m.exp(-x)),
    "tanh from one exponential": lambda m, x: (m.exp(2 * x) - 1) / (m.exp(2 * x) + 1),
    "tanh from one decay": lambda m, x: (1 - m.exp(-x)) / (1 + m.exp(-x)),
    "telu": lambda m, x: x * m.tanh(m.exp(x)),
    "telu with a factor": lambda m, x: x * m.tanh(0.5 * m.exp(2 * x)),
    "golu": lambda m, x: x * m.exp(-m.exp(-x)),
    "erf of an exponential": lambda m, x: x * m.erf(m.exp(x)),
}
SIZES = [2.0**-70, 2.0**-20, 0.25, 2.5, 20, 60, 100, 800]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", FORMS.values(), ids=list(FORMS))
def test_the_value_and_the_slope_are_accurate(form, dtype):
    act, limits = nl.activation(lambda x: form(NUMPY, x)), np.finfo(dtype)
    x = np.array([*SIZES, *np.negative(SIZES)], dtype)
    # Past ±2000 these functions are constant to every digit, and mpmath would take for ever.
    held = {
        name: lambda t, name=name: getattr(mpmath, name)(max(min(t, 2000), -2000))
        for name in ("exp", "tanh", "erf")
    }
    exact = SimpleNamespace(log=mpmath.log, log1p=mpmath.log1p, **held)
    with mpmath.workdps(450):
        step = mpmath.mpf(10) ** -50
        for point, *got in zip(map(mpmath.mpf, x.tolist()), act(x), act.grad(x), strict=True):
            value = form(exact, point)
            if isinstance(value, mpmath.mpc):
                continue
            slope = (form(exact, point + step) - form(exact, point - step)) / (2 * step)
            for ours, truth in zip(got, (value, slope), strict=True):
                if abs(truth) < float(limits.max):
                    bound = 32 * float(limits.eps) * abs(truth) + float(limits.tiny)
                    assert abs(float(ours) - truth) <= bound, (point, ours)


def test_a_nan_in_the_dividend_survives_a_divisor_that_overflows():
    assert np.isnan(nl.activation(lambda a, x: a / (1 + np.exp(-x)))(np.nan, -1e4))
