"""Values and slopes in plain NumPy, for dense checks. Tested against the textbook forms.

Each is evaluated in a type wider than the one it judges: float64 for float32 and the 16-bit types,
long double for float64. They may overflow or lose a few bits there, but must not cancel.
"""

from functools import partial
from inspect import signature

import numpy as np
from numpy import clip, cosh, exp, expm1, log, log1p, maximum, sign, sqrt, tanh, where

from tests.oracle import textbook
from tests.oracle.normal import density, ndtr, pi_like


def sigma(x):
    return 1 / (1 + exp(-x))


def softplus(x):
    return maximum(x, 0) + log1p(exp(-abs(x)))


def elu(x, alpha):
    return where(x > 0, x, alpha * expm1(x))


def elu_slope(x, alpha):
    return where(x > 0, 1, alpha * exp(x))


def squareplus(x, b):
    root = sqrt(x * x + b)
    return where(x > 0, x + root, b / (root - x)) / 2


def tanhshrink(x):
    series = np.ones_like(x)  # of (x·cosh x − sinh x) / (x³/3)
    for k in range(12, 0, -1):
        series = 1 + series * x * x / (2 * k * (2 * k + 3))
    return where(abs(x) < 1, x * x * x / 3 * series / cosh(x), x - tanh(x))


def erf(x):
    """For x >= 0. Below 1 it is a series of positive terms, which cannot cancel."""
    small, series = np.minimum(x, 1), np.ones_like(x)
    for k in range(24, 0, -1):
        series = 1 + series * 2 * small * small / (2 * k + 1)
    near_zero = 2 / sqrt(pi_like(x)) * small * exp(-small * small) * series
    return where(x < 1, near_zero, 1 - 2 * ndtr(-x * sqrt(x.dtype.type(2))))


def cubic(x, coefficient=1):
    return 2 * sqrt(2 / pi_like(x)) * (x + x * x * x * coefficient * 0.044715)


def gate_slope(z, x_times_dz):
    """The slope of x·σ(z)."""
    return sigma(z) * (1 + x_times_dz * sigma(-z))


def between(x, low, high):
    return (low < x) & (x < high)


def hardsigmoid_slope(x, alpha, beta):
    return alpha * between(x, *sorted([-beta / alpha, (1 - beta) / alpha]))


# name: (value, slope). At a kink, the slope is that of torch.nn.functional.
FORMS = {
    "abs": (abs, sign),
    "brelu": (lambda x, max_val: clip(x, 0, max_val), lambda x, max_val: between(x, 0, max_val)),
    "celu": (
        lambda x, alpha: where(x > 0, x, alpha * expm1(x / alpha)),
        lambda x, alpha: where(x > 0, 1, exp(x / alpha)),
    ),
    "elu": (elu, elu_slope),
    "exponential": (exp, exp),
    "gelu": (lambda x: x * ndtr(x), lambda x: ndtr(x) + x * density(x)),
    "gelu_tanh": (lambda x: x * sigma(cubic(x)), lambda x: gate_slope(cubic(x), cubic(x, 3))),
    "golu": (
        lambda x: x * exp(-exp(-x)),
        lambda x: exp(-exp(-x)) + x * exp(-x - exp(-x)),
    ),
    "hardshrink": (lambda x, lambd: where(abs(x) > lambd, x, 0), lambda x, lambd: abs(x) > lambd),
    "hardsigmoid": (lambda x, alpha, beta: clip(alpha * x + beta, 0, 1), hardsigmoid_slope),
    "hardswish": (
        lambda x: x * clip(x + 3, 0, 6) / 6,
        lambda x: where(between(x, -3, 3), (x + 1.5) / 3, x > 0),
    ),
    "hardtanh": (
        lambda x, min_val, max_val: clip(x, min_val, max_val),
        lambda x, min_val, max_val: between(x, min_val, max_val),
    ),
    "jump_relu": (
        lambda x, threshold, bandwidth: where(x > threshold, x, 0),
        lambda x, threshold, bandwidth: x > threshold,
    ),
    "leaky_relu": (
        lambda x, negative_slope: where(x > 0, x, negative_slope * x),
        lambda x, negative_slope: where(x > 0, 1, negative_slope),
    ),
    "linear": (lambda x, a, b: a * x + b, lambda x, a, b: np.full_like(x, a)),
    "log": (log, lambda x: 1 / x),
    "log1mexp": (
        lambda x: where(x < 1, log(-expm1(-x)), log1p(-exp(-x))),
        lambda x: 1 / expm1(x),
    ),
    "log_sigmoid": (lambda x: -softplus(-x), lambda x: sigma(-x)),
    "mish": (
        lambda x: x * tanh(softplus(x)),
        lambda x: tanh(softplus(x)) + x * sigma(x) / cosh(softplus(x)) ** 2,
    ),
    "quick_gelu": (lambda x: x * sigma(1.702 * x), lambda x: gate_slope(1.702 * x, 1.702 * x)),
    "reciprocal": (lambda x: 1 / x, lambda x: -1 / (x * x)),
    "relu": (lambda x: maximum(x, 0), lambda x: x > 0),
    "relu6": (lambda x: clip(x, 0, 6), lambda x: between(x, 0, 6)),
    "selu": (
        lambda x, alpha, scale: scale * elu(x, alpha),
        lambda x, alpha, scale: scale * elu_slope(x, alpha),
    ),
    "serf": (
        lambda x: x * erf(softplus(x)),
        lambda x: erf(softplus(x)) + x * sigma(x) * 2 / sqrt(pi_like(x)) * exp(-(softplus(x) ** 2)),
    ),
    "sigmoid": (sigma, lambda x: sigma(x) * sigma(-x)),
    "silu": (lambda x, beta: x * sigma(beta * x), lambda x, beta: gate_slope(beta * x, beta * x)),
    "softplus": (lambda x, beta: softplus(beta * x) / beta, lambda x, beta: sigma(beta * x)),
    "softshrink": (lambda x, lambd: x - clip(x, -lambd, lambd), lambda x, lambd: abs(x) > lambd),
    "softsign": (lambda x: x / (1 + abs(x)), lambda x: 1 / (1 + abs(x)) ** 2),
    "sparse_plus": (
        lambda x: where(x < 1, maximum(x + 1, 0) ** 2 / 4, x),
        lambda x: clip((x + 1) / 2, 0, 1),
    ),
    "sparse_sigmoid": (lambda x: clip((x + 1) / 2, 0, 1), lambda x: between(x, -1, 1) / 2),
    "sqrt": (sqrt, lambda x: 0.5 / sqrt(x)),
    "square": (lambda x: x * x, lambda x: 2 * x),
    "squared_relu": (lambda x: maximum(x, 0) ** 2, lambda x: 2 * maximum(x, 0)),
    "squareplus": (squareplus, lambda x, b: squareplus(x, b) / sqrt(x * x + b)),
    "stanh": (lambda x, a, b: a * tanh(b * x), lambda x, a, b: b / cosh(b * x) ** 2 * a),
    "star_relu": (
        lambda x, scale, shift: scale * maximum(x, 0) ** 2 + shift,
        lambda x, scale, shift: 2 * scale * maximum(x, 0),
    ),
    "tanh": (tanh, lambda x: 1 / cosh(x) ** 2),
    "tanhshrink": (tanhshrink, lambda x: tanh(x) ** 2),
    "telu": (
        lambda x: x * tanh(exp(x)),
        lambda x: tanh(exp(x)) + x * exp(np.minimum(x, 10)) / cosh(exp(x)) ** 2,
    ),
    "xielu": (
        lambda x, alpha_p, alpha_n, beta: (
            beta * x + where(x > 0, alpha_p * x * x, alpha_n * (expm1(x) - x))
        ),
        lambda x, alpha_p, alpha_n, beta: beta + where(x > 0, 2 * alpha_p * x, alpha_n * expm1(x)),
    ),
    "threshold": (
        lambda x, threshold, value: where(x > threshold, x, value),
        lambda x, threshold, value: x > threshold,
    ),
}


def defaults(name):
    _, *parameters = signature(textbook.FORMS[name]).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters}


def limit(form, infinity):
    """Where `form` is heading: far out, it either grows, decays or has settled."""
    far, farther = form(np.sign(infinity) * np.array([1e60, 1e70])).astype(np.float64)
    return 0.0 if abs(farther) < abs(far) else farther * (np.inf if abs(farther) > abs(far) else 1)


def function(name, order=0, **parameters):
    """A value (order 0) or slope (order 1) as a function of an array, finite or not."""
    form = partial(FORMS[name][order], **defaults(name) | parameters)

    @np.errstate(all="ignore")
    def evaluate(x):
        result = form(x).astype(x.dtype, copy=False)
        if np.isfinite(x).all():
            return result
        cases = [np.isnan(x), x == -np.inf, x == np.inf]
        return np.select(cases, [np.nan, limit(form, -np.inf), limit(form, np.inf)], result)

    return evaluate
