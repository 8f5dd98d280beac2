"""The textbook forms in mpmath. They cancel freely: the precision rises until it is safe."""

from functools import partial
from math import comb

import numpy as np
from mpmath import erf, erfc, exp, log, mp, mpf, pi, sign, sqrt, tanh

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def clip(x, low, high):
    return mpf(min(max(x, low), high))


def sigma(x):
    return 1 / (1 + exp(-x))


def phi(x):
    return erfc(-clip(x, -1e3, 1e3) / sqrt(2)) / 2  # mpmath's erfc overflows on huge arguments


def elu(x, alpha=1):
    return x if x > 0 else alpha * (exp(x) - 1)


def xielu(x, alpha_p=0.8, alpha_n=0.8, beta=0.5):
    return beta * x + (alpha_p * x**2 if x > 0 else alpha_n * (exp(x) - 1 - x))


FORMS = {
    "abs": lambda x: abs(x),
    "brelu": lambda x, max_val=24: clip(x, 0, max_val),
    "celu": lambda x, alpha=1: x if x > 0 else alpha * (exp(x / alpha) - 1),
    "elu": elu,
    "exponential": lambda x: exp(x),
    "gelu": lambda x: x * phi(x),
    "gelu_tanh": lambda x: x * sigma(2 * sqrt(2 / pi) * (x + 0.044715 * x**3)),
    "golu": lambda x: x * exp(-exp(-max(x, -10))),
    "hardshrink": lambda x, lambd=0.5: x if abs(x) > lambd else 0,
    "hardsigmoid": lambda x, alpha=1 / 6, beta=0.5: clip(alpha * x + beta, 0, 1),
    "hardswish": lambda x: x * clip(x / 6 + 0.5, 0, 1),
    "hardtanh": lambda x, min_val=-1, max_val=1: clip(x, min_val, max_val),
    "jump_relu": lambda x, threshold=0.001, bandwidth=0.001: x if x > threshold else 0,
    "leaky_relu": lambda x, negative_slope=0.01: x if x > 0 else negative_slope * x,
    "linear": lambda x, a=1, b=0: a * x + b,
    "log": lambda x: log(x),
    "log1mexp": lambda x: log(1 - exp(-x)),
    "log_sigmoid": lambda x: log(sigma(x)),
    "mish": lambda x: x * tanh(log(1 + exp(x))),
    "quick_gelu": lambda x: x * sigma(1.702 * x),
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: clip(x, 0, 6),
    "selu": lambda x, alpha=SELU_ALPHA, scale=SELU_SCALE: scale * elu(x, alpha),
    "serf": lambda x: x * erf(min(log(1 + exp(x)), 1e3)),
    "sigmoid": sigma,
    "silu": lambda x, beta=1: x * sigma(beta * x),
    "softplus": lambda x, beta=1: log(1 + exp(beta * x)) / beta,
    "softshrink": lambda x, lambd=0.5: sign(x) * max(abs(x) - lambd, 0),
    "softsign": lambda x: x / (1 + abs(x)),
    "sparse_plus": lambda x: 0 if x <= -1 else x if x >= 1 else (x + 1) ** 2 / 4,
    "sparse_sigmoid": lambda x: clip((x + 1) / 2, 0, 1),
    "sqrt": lambda x: sqrt(x),
    "square": lambda x: x**2,
    "squared_relu": lambda x: max(x, 0) ** 2,
    "squareplus": lambda x, b=4: (x + sqrt(x**2 + b)) / 2,
    "stanh": lambda x, a=1.7159, b=2 / 3: a * tanh(b * x),
    "star_relu": lambda x, scale=0.8944, shift=-0.4472: scale * max(x, 0) ** 2 + shift,
    "tanh": lambda x: tanh(x),
    "tanhshrink": lambda x: x - tanh(x),
    "telu": lambda x: x * tanh(exp(min(x, 10))),
    "threshold": lambda x, threshold=1, value=0: x if x > threshold else value,
    "xielu": xielu,
}


def derivative(form, x, order=0):
    """A derivative of `form` at the float x: right to 80 bits, or to less than any float64.

    It is a central difference whose step is far below an ULP of x, so it crosses no kink but one
    at x itself.
    """
    x = mpf(float(x))
    step = mp.ldexp(1, min(mp.mag(x or 1), 0) - 64)
    bits = 160 + order * -mp.mag(step)
    while True:
        with mp.workprec(bits + max(mp.mag(x or 1), 0)):
            values = [mpf(form(x + (k - order / 2) * step)) for k in range(order + 1)]
            total = mp.fsum((-1) ** (order - k) * comb(order, k) * v for k, v in enumerate(values))
            result = total / step**order
        noise = mp.ldexp(max(1, abs(values[0])), -bits) / step**order
        if noise < max(mp.ldexp(abs(result), -90), mp.ldexp(1, -1100)):
            return result
        bits *= 2


def to_longdouble(value):
    fraction, exponent = mp.frexp(value)
    high = float(fraction)
    with np.errstate(over="ignore", under="ignore"):
        exponent = min(max(exponent, -20000), 20000)
        return np.ldexp(np.longdouble(high) + float(fraction - high), exponent)


def vectorised(form, order=0):
    """A derivative of `form` as a function of a one-dimensional array of finite numbers."""

    def evaluate(x):
        with np.errstate(over="ignore", under="ignore"):
            return np.array([to_longdouble(derivative(form, v, order)) for v in x], x.dtype)

    return evaluate


def function(name, order=0, **parameters):
    """A derivative of a catalogue function, of any order. Slow: about a millisecond an input."""
    return vectorised(partial(FORMS[name], **parameters), order)
