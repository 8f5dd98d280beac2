"""Every elementwise function and its backward pass, as each rival's user would write it.

`xp` is NumPy, JAX's NumPy or PyTorch. The forms are the quickest, not the most accurate.
"""

import math
from functools import partial

import jax
import numpy as np
import torch
from scipy import special
from torch.nn import functional

aten = torch.ops.aten
ALPHA, SCALE = 1.6732632423543772, 1.0507009873554805
RATE, CUBIC = math.sqrt(2 / math.pi), 0.044715

POSITIVE = ("log", "log1mexp", "reciprocal", "sqrt")  # these get positive inputs
FROM_OUTPUT = ("exponential", "relu", "sigmoid", "sqrt", "tanh")  # as PyTorch's backward goes


def clip(xp, x, low, high):
    return xp.minimum(xp.maximum(x, low), high)  # np.clip takes a microsecond longer


def sigma(xp, x):
    return 1 / (1 + xp.exp(-x))


def erf(xp, x):
    return (special.erf if xp is np else torch.erf if xp is torch else jax.lax.erf)(x)


def ndtr(xp, x):
    return special.ndtr(x) if xp is np else 0.5 + 0.5 * erf(xp, x * math.sqrt(0.5))


def elu(xp, x):
    return xp.maximum(x, xp.expm1(xp.minimum(x, 0)))


VALUES = {
    "abs": lambda xp, x: xp.abs(x),
    "brelu": lambda xp, x: clip(xp, x, 0, 24),
    "celu": elu,
    "elu": elu,
    "exponential": lambda xp, x: xp.exp(x),
    "gelu": lambda xp, x: x * ndtr(xp, x),
    "gelu_tanh": lambda xp, x: x * sigma(xp, x * (2 * RATE + 2 * RATE * CUBIC * x * x)),
    "golu": lambda xp, x: x * xp.exp(-xp.exp(-x)),
    "hardshrink": lambda xp, x: x * (xp.abs(x) > 0.5),
    "hardsigmoid": lambda xp, x: clip(xp, x / 6 + 0.5, 0, 1),
    "hardswish": lambda xp, x: x * clip(xp, x / 6 + 0.5, 0, 1),
    "hardtanh": lambda xp, x: clip(xp, x, -1, 1),
    "jump_relu": lambda xp, x: x * (x > 0.001),
    "leaky_relu": lambda xp, x: xp.maximum(x, 0.01 * x),
    "linear": lambda xp, x: 1.0 * x + 0.0,
    "log": lambda xp, x: xp.log(x),
    "log1mexp": lambda xp, x: xp.log(-xp.expm1(-x)),
    "log_sigmoid": lambda xp, x: -xp.log1p(xp.exp(-x)),
    "mish": lambda xp, x: x * xp.tanh(xp.log1p(xp.exp(x))),
    "quick_gelu": lambda xp, x: x / (1 + xp.exp(-1.702 * x)),
    "reciprocal": lambda xp, x: xp.reciprocal(x),
    "relu": lambda xp, x: xp.maximum(x, 0),
    "relu6": lambda xp, x: clip(xp, x, 0, 6),
    "selu": lambda xp, x: SCALE * xp.maximum(x, 0) + SCALE * ALPHA * xp.expm1(xp.minimum(x, 0)),
    "serf": lambda xp, x: x * erf(xp, xp.log1p(xp.exp(x))),
    "sigmoid": sigma,
    "silu": lambda xp, x: x / (1 + xp.exp(-x)),
    "softplus": lambda xp, x: xp.log1p(xp.exp(x)),
    "softshrink": lambda xp, x: x - clip(xp, x, -0.5, 0.5),
    "softsign": lambda xp, x: x / (1 + xp.abs(x)),
    "sparse_plus": lambda xp, x: xp.where(x >= 1, x, (x.clip(-1, 1) + 1) ** 2 / 4),
    "sparse_sigmoid": lambda xp, x: x.clip(-1, 1) * 0.5 + 0.5,
    "sqrt": lambda xp, x: xp.sqrt(x),
    "square": lambda xp, x: x * x,
    "squared_relu": lambda xp, x: xp.square(xp.maximum(x, 0)),
    "squareplus": lambda xp, x: (x + xp.sqrt(x * x + 4)) * 0.5,
    "stanh": lambda xp, x: 1.7159 * xp.tanh(2 / 3 * x),
    "star_relu": lambda xp, x: 0.8944 * xp.square(x.clip(0)) - 0.4472,
    "tanh": lambda xp, x: xp.tanh(x),
    "tanhshrink": lambda xp, x: x - xp.tanh(x),
    "telu": lambda xp, x: x * xp.tanh(xp.exp(x)),
    "threshold": lambda xp, x: x * (x > 1),
    "xielu": lambda xp, x: 0.5 * x + 0.8 * xp.where(x > 0, x * x, xp.expm1(x) - x),
}


def gelu_tanh_slope(xp, x):
    s = sigma(xp, x * (2 * RATE + 2 * RATE * CUBIC * x * x))
    return s + x * s * (1 - s) * (2 * RATE + 6 * RATE * CUBIC * x * x)


def silu_slope(xp, x):
    s = sigma(xp, x)
    return s * (1 + x * (1 - s))


def mish_slope(xp, x):
    t = xp.tanh(xp.log1p(xp.exp(x)))
    return t + x * sigma(xp, x) * (1 - t * t)


def golu_slope(xp, x):
    e = xp.exp(-x)
    return xp.exp(-e) * (1 + x * e)


def serf_slope(xp, x):
    ramp = xp.log1p(xp.exp(x))
    return erf(xp, ramp) + 2 / math.sqrt(math.pi) * x * sigma(xp, x) * xp.exp(-ramp * ramp)


def telu_slope(xp, x):
    e = xp.exp(x)
    t = xp.tanh(e)
    return t + x * e * (1 - t * t)


# From x, or from y for those in FROM_OUTPUT.
BACKWARDS = {
    "abs": lambda xp, x, dy: dy * xp.sign(x),
    "brelu": lambda xp, x, dy: dy * ((x > 0) & (x < 24)),
    "celu": lambda xp, x, dy: dy * xp.exp(xp.minimum(x, 0)),
    "elu": lambda xp, x, dy: dy * xp.exp(xp.minimum(x, 0)),
    "exponential": lambda xp, y, dy: dy * y,
    "gelu": lambda xp, x, dy: dy * (ndtr(xp, x) + RATE / 2 * x * xp.exp(-0.5 * x * x)),
    "gelu_tanh": lambda xp, x, dy: dy * gelu_tanh_slope(xp, x),
    "golu": lambda xp, x, dy: dy * golu_slope(xp, x),
    "hardshrink": lambda xp, x, dy: dy * (xp.abs(x) > 0.5),
    "hardsigmoid": lambda xp, x, dy: dy * (xp.abs(x) < 3) / 6,
    "hardswish": lambda xp, x, dy: dy * xp.where(xp.abs(x) < 3, x / 3 + 0.5, x > 0),
    "hardtanh": lambda xp, x, dy: dy * (xp.abs(x) < 1),
    "jump_relu": lambda xp, x, dy: dy * (x > 0.001),
    "leaky_relu": lambda xp, x, dy: xp.where(x > 0, dy, 0.01 * dy),
    "linear": lambda xp, x, dy: 1.0 * dy,
    "log": lambda xp, x, dy: dy / x,
    "log1mexp": lambda xp, x, dy: dy / xp.expm1(x),
    "log_sigmoid": lambda xp, x, dy: dy / (1 + xp.exp(x)),
    "mish": lambda xp, x, dy: dy * mish_slope(xp, x),
    "quick_gelu": lambda xp, x, dy: dy * silu_slope(xp, 1.702 * x),
    "reciprocal": lambda xp, x, dy: -dy / (x * x),
    "relu": lambda xp, y, dy: dy * (y > 0),
    "relu6": lambda xp, x, dy: dy * ((x > 0) & (x < 6)),
    "selu": lambda xp, x, dy: dy * xp.where(x > 0, SCALE, SCALE * ALPHA * xp.exp(x)),
    "serf": lambda xp, x, dy: dy * serf_slope(xp, x),
    "sigmoid": lambda xp, y, dy: dy * y * (1 - y),
    "silu": lambda xp, x, dy: dy * silu_slope(xp, x),
    "softplus": lambda xp, x, dy: dy / (1 + xp.exp(-x)),
    "softshrink": lambda xp, x, dy: dy * (xp.abs(x) > 0.5),
    "softsign": lambda xp, x, dy: dy / xp.square(1 + xp.abs(x)),
    "sparse_plus": lambda xp, x, dy: dy * (x.clip(-1, 1) * 0.5 + 0.5),
    "sparse_sigmoid": lambda xp, x, dy: 0.5 * dy * (xp.abs(x) < 1),
    "sqrt": lambda xp, y, dy: dy / (y + y),
    "square": lambda xp, x, dy: dy * (x + x),
    "squared_relu": lambda xp, x, dy: dy * (x + xp.abs(x)),
    "squareplus": lambda xp, x, dy: dy * (0.5 + 0.5 * x / xp.sqrt(x * x + 4)),
    "stanh": lambda xp, x, dy: 1.7159 * 2 / 3 * dy * (1 - xp.square(xp.tanh(2 / 3 * x))),
    "star_relu": lambda xp, x, dy: 0.8944 * dy * (x + xp.abs(x)),
    "tanh": lambda xp, y, dy: dy * (1 - y * y),
    "tanhshrink": lambda xp, x, dy: dy * xp.square(xp.tanh(x)),
    "telu": lambda xp, x, dy: dy * telu_slope(xp, x),
    "threshold": lambda xp, x, dy: dy * (x > 1),
    "xielu": lambda xp, x, dy: dy * (0.5 + 0.8 * xp.where(x > 0, x + x, xp.expm1(x))),
}

IN_JAX = {name: partial(value, jax.numpy) for name, value in VALUES.items()} | {
    "elu": jax.nn.elu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "mish": jax.nn.mish,
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "softplus": jax.nn.softplus,
}

IN_TORCH = {name: partial(value, torch) for name, value in VALUES.items()} | {
    **{name: getattr(functional, name) for name in VALUES if hasattr(functional, name)},
    **{name: getattr(torch, name) for name in VALUES if hasattr(torch, name)},
    "brelu": lambda x: x.clip(0, 24),
    "exponential": torch.exp,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "linear": partial(VALUES["linear"], torch),
    "log_sigmoid": functional.logsigmoid,
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "square": lambda x: x * x,
    "squared_relu": lambda x: torch.relu(x).square_(),
    "threshold": lambda x: torch.threshold(x, 1, 0),
}

BACKWARD_IN_TORCH = {name: partial(backward, torch) for name, backward in BACKWARDS.items()} | {
    "brelu": lambda x, dy: aten.hardtanh_backward.default(dy, x, 0, 24),
    "celu": lambda x, dy: aten.elu_backward.default(dy, 1, 1, 1, False, x),
    "elu": lambda x, dy: aten.elu_backward.default(dy, 1, 1, 1, False, x),
    "gelu": lambda x, dy: aten.gelu_backward.default(dy, x),
    "gelu_tanh": lambda x, dy: aten.gelu_backward.default(dy, x, approximate="tanh"),
    "hardshrink": lambda x, dy: aten.hardshrink_backward.default(dy, x, 0.5),
    "hardsigmoid": lambda x, dy: aten.hardsigmoid_backward.default(dy, x),
    "hardswish": lambda x, dy: aten.hardswish_backward.default(dy, x),
    "hardtanh": lambda x, dy: aten.hardtanh_backward.default(dy, x, -1, 1),
    "leaky_relu": lambda x, dy: aten.leaky_relu_backward.default(dy, x, 0.01, False),
    "mish": lambda x, dy: aten.mish_backward.default(dy, x),
    "relu": lambda y, dy: aten.threshold_backward.default(dy, y, 0),
    "relu6": lambda x, dy: aten.hardtanh_backward.default(dy, x, 0, 6),
    "selu": lambda x, dy: aten.elu_backward.default(dy, ALPHA, SCALE, 1, False, x),
    "sigmoid": lambda y, dy: aten.sigmoid_backward.default(dy, y),
    "silu": lambda x, dy: aten.silu_backward.default(dy, x),
    "softplus": lambda x, dy: aten.softplus_backward.default(dy, x, 1, 20),
    "softshrink": lambda x, dy: aten.softshrink_backward.default(dy, x, 0.5),
    "tanh": lambda y, dy: aten.tanh_backward.default(dy, y),
    "threshold": lambda x, dy: aten.threshold_backward.default(dy, x, 1),
}

# PyTorch's compiler takes these operators for fixed shapes only.
BACKWARD_TO_COMPILE = BACKWARD_IN_TORCH | {
    name: partial(BACKWARDS[name], torch) for name in ("hardshrink", "softshrink")
}

IN_ONNX = {
    "abs": "y = Abs(x)",
    "celu": "y = Celu(x)",
    "elu": "y = Elu(x)",
    "exponential": "y = Exp(x)",
    "gelu": "y = Gelu(x)",
    "gelu_tanh": 'y = Gelu<approximate="tanh">(x)',
    "hardshrink": "y = Shrink<lambd=0.5>(x)",
    "hardsigmoid": "y = HardSigmoid<alpha=0.16666667>(x)",
    "hardswish": "y = HardSwish(x)",
    "leaky_relu": "y = LeakyRelu(x)",
    "log": "y = Log(x)",
    "mish": "y = Mish(x)",
    "quick_gelu": "k = Constant<value_float=1.702>() z = Mul(x, k) s = Sigmoid(z) y = Mul(x, s)",
    "reciprocal": "y = Reciprocal(x)",
    "relu": "y = Relu(x)",
    "selu": "y = Selu(x)",
    "sigmoid": "y = Sigmoid(x)",
    "silu": "s = Sigmoid(x) y = Mul(x, s)",  # both runtimes fuse the pair
    "softplus": "y = Softplus(x)",
    "softshrink": "y = Shrink<lambd=0.5, bias=0.5>(x)",
    "softsign": "y = Softsign(x)",
    "sqrt": "y = Sqrt(x)",
    "square": "y = Mul(x, x)",
    "tanh": "y = Tanh(x)",
    "threshold": "y = ThresholdedRelu(x)",
} | {
    name: f"a = Constant<value_float={a}>() b = Constant<value_float={b}>() y = Clip(x, a, b)"
    for name, a, b in [("brelu", 0.0, 24.0), ("hardtanh", -1.0, 1.0), ("relu6", 0.0, 6.0)]
}
