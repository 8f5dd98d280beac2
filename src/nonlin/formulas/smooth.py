"""Built-in functions with exponentials and roots, in forms that neither overflow nor cancel.

Each docstring gives a summary, the textbook formula and the slope at any kink, and then describes
the parameters. `catalogue` adds the sections that all built-ins share.
"""

import math

from nonlin.expr import ops
from nonlin.expr.formula import Requirement, formula
from nonlin.expr.graph import Expr, combine
from nonlin.expr.ops import exp, expm1, mul_exp, mul_sigmoid, saturate, times, where

# Each of these holds in float64, and so in float32 too.
_MISH_STRAIGHT = 21.0  # From here mish(x) rounds to x, and its slope to 1.
_TELU_STRAIGHT, _SERF_STRAIGHT = 7.0, 28.0  # From here their higher derivatives underflow too.
_EXP_IS_SMALL = -40.0  # Below this, 1 + eˣ rounds to 1.
_EXP_OVERFLOWS = 750.0


def _negative_part(x: Expr) -> Expr:
    return saturate(x, -math.inf, 0)


def _magnitude(x: Expr) -> Expr:
    """|x| with slope 1 at 0, for functions that are smooth there."""
    return where(x < 0, -x, x)


@formula(
    grad_from_output=lambda y, alpha: where(y > 0, 1, y + alpha),
    output_requires=Requirement("alpha >= 0", lambda alpha: alpha >= 0),
)
def elu(x: Expr, alpha: float = 1.0) -> Expr:
    """The exponential linear unit: x if x > 0, else alpha·(eˣ - 1). The slope at 0 is alpha.

    Args:
        alpha: How far below 0 the function levels off.
    """
    return where(x > 0, x, alpha * expm1(_negative_part(x)))


@formula(
    grad=lambda x, alpha: where(x > 0, 1, exp(x / alpha)),
    requires=Requirement("alpha != 0", lambda alpha: alpha != 0),
)
def celu(x: Expr, alpha: float = 1.0) -> Expr:
    """elu with a continuous slope: x if x > 0, else alpha·(exp(x/alpha) - 1).

    Args:
        alpha: How far below 0 the function levels off. It must not be 0.
    """
    return where(x > 0, x, alpha * expm1(x / alpha))


@formula(
    grad_from_output=lambda y, alpha, scale: where(y > 0, scale, y + scale * alpha),
    output_requires=Requirement(
        "alpha >= 0 and scale > 0", lambda alpha, scale: (alpha >= 0) & (scale > 0)
    ),
)
def selu(x: Expr, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Expr:
    """The self-normalising unit: scale·elu(x, alpha). The slope at 0 is scale·alpha.

    Args:
        alpha: elu's parameter.
        scale: The slope above 0. The defaults keep mean 0 and variance 1 from layer to layer.
    """
    return where(x > 0, times(scale, x), scale * alpha * expm1(_negative_part(x)))


@formula(grad_from_output=lambda y: y * (1 - y))
def sigmoid(x: Expr) -> Expr:
    """The logistic function: σ(x) = 1/(1 + e⁻ˣ)."""
    return ops.sigmoid(x)


@formula
def log_sigmoid(x: Expr) -> Expr:
    """The logarithm of the logistic function: ln σ(x)."""
    return -ops.softplus(-x)


@formula(grad_from_output=lambda y: (1 - y) * (1 + y))
def tanh(x: Expr) -> Expr:
    """The hyperbolic tangent: (eˣ - e⁻ˣ)/(eˣ + e⁻ˣ)."""
    return ops.tanh(x)


@formula(grad_from_output=lambda y, a, b: where(a == 0, 0, b * (a - y) * (1 + y / a)))
def stanh(x: Expr, a: float = 1.7159, b: float = 2 / 3) -> Expr:
    """The scaled hyperbolic tangent: a·tanh(b·x).

    Args:
        a: The limit for a large `x`.
        b: The factor inside the tangent.
    """
    return a * ops.tanh(times(b, x))


@formula
def tanhshrink(x: Expr) -> Expr:
    """What the hyperbolic tangent takes away: x - tanh x."""
    return ops.tanhshrink(x)


@formula(grad=lambda x: (1 / (1 + abs(x))) ** 2)
def softsign(x: Expr) -> Expr:
    """An algebraic sigmoid: x/(1 + |x|)."""
    x = saturate(x, -(2.0**60), 2.0**60)
    return x / (1 + abs(x))


@formula(
    grad=lambda x, beta: ops.sigmoid(beta * x),
    grad_from_output=lambda y, beta: -expm1(-beta * y),
    requires=Requirement("beta != 0", lambda beta: beta != 0),
)
def softplus(x: Expr, beta: float = 1.0) -> Expr:
    """A smooth rectifier: ln(1 + exp(beta·x))/beta.

    Args:
        beta: The sharpness of the bend. It must not be 0.
    """
    z = beta * x
    bump = ops.softplus(-abs(z)) / beta
    return where(z > 0, bump + x, bump)


def _root(x: Expr, b: float) -> Expr:
    return where(abs(x) > 2.0**60, _magnitude(x), ops.sqrt(x * x + b))


def _below_zero(x: Expr, b: float) -> Expr:
    """squareplus(-|x|)."""
    mean = where(abs(x) > 2.0**60, _magnitude(x), 0.5 * (_magnitude(x) + _root(x, b)))
    return where(x * x + b == 0, 0, 0.25 * b / mean)


@formula(grad=lambda x, b: 0.5 * b * (1 / _root(x, b)) ** 3)
def _squareplus_slope(x: Expr, b: float = 4.0) -> Expr:
    share = where(x * x + b == 0, where(x == 0, 0.5, 0), _below_zero(x, b) / _root(x, b))
    return where(x < 0, share, 1 - share)


@formula(
    grad=lambda x, b: _squareplus_slope(x, b), requires=Requirement("b >= 0", lambda b: b >= 0)
)
def squareplus(x: Expr, b: float = 4.0) -> Expr:
    """An algebraic rectifier: (x + √(x² + b))/2.

    Args:
        b: The width of the bend. With 0 the function is relu.
    """
    return where(x < 0, _below_zero(x, b), x + _below_zero(x, b))


@formula
def gelu(x: Expr) -> Expr:
    """The Gaussian error linear unit: x·Φ(x)."""
    return ops.mul_ndtr(x, x)


@formula
def gelu_tanh(x: Expr) -> Expr:
    """gelu's tanh approximation: x·σ(2√(2/π)·(x + 0.044715x³))."""
    rate = 2 * math.sqrt(2 / math.pi)
    return mul_sigmoid(x, x * (x**2 * (0.044715 * rate) + rate))


@formula
def quick_gelu(x: Expr) -> Expr:
    """gelu's sigmoid approximation: x·σ(1.702x)."""
    return mul_sigmoid(x, 1.702 * x)


@formula
def silu(x: Expr, beta: float = 1.0) -> Expr:
    """The sigmoid linear unit, or swish: x·σ(beta·x).

    Args:
        beta: The sharpness of the gate.
    """
    return mul_sigmoid(x, times(beta, x))


@formula
def _mish_for_derivatives(x: Expr) -> Expr:
    """A slower form of mish, whose derivatives of every order are accurate in both tails."""
    return mul_sigmoid(x, x + ops.softplus(x - math.log(2)))


def _mish_parts(x: Expr) -> tuple[Expr, Expr, Expr]:
    x = saturate(x, -math.inf, _MISH_STRAIGHT)
    e = mul_exp(1, x)
    return x, e, e * (e + 2) + 2


@formula(grad=lambda x: _mish_for_derivatives.differentiated().differentiated()(x))
def _mish_slope(x: Expr) -> Expr:
    t, e, divisor = _mish_parts(x)
    dividend = ((e + 4) * e + (4 * t + 6)) * e + (4 * t + 4)
    return where(x >= _MISH_STRAIGHT, 1, mul_exp(dividend / divisor**2, t))


@formula(grad=lambda x: _mish_slope(x))
def mish(x: Expr) -> Expr:
    """The mish unit: x·tanh(softplus x)."""
    t, e, divisor = _mish_parts(x)
    return where(x >= _MISH_STRAIGHT, x, mul_exp(t * (e + 2) / divisor, t))


@formula(
    grad=lambda x, alpha_p, alpha_n, beta: (
        beta + where(x > 0, times(2 * alpha_p, x), alpha_n * expm1(_negative_part(x)))
    )
)
def xielu(x: Expr, alpha_p: float = 0.8, alpha_n: float = 0.8, beta: float = 0.5) -> Expr:
    """The integral of elu: alpha_p·x² + beta·x if x > 0, else alpha_n·(eˣ - 1 - x) + beta·x.

    Args:
        alpha_p: The curvature above 0.
        alpha_n: The curvature just below 0. The slope tends to beta - alpha_n far below.
        beta: The slope at 0.
    """
    # The two forms below 0 group their terms so that the difference which cancels most is exact.
    t = _negative_part(x)
    near = alpha_n * (expm1(t) - t) + beta * t
    far = alpha_n * exp(t) + (times(beta - alpha_n, t) - alpha_n)
    return where(x > 0, times(times(alpha_p, x) + beta, x), where(x < -1.25, far, near))


def _telu_slope(x: Expr) -> Expr:
    """Below 0 the terms e·(1 + x) are taken out first, as they cancel exactly near the root."""
    t = saturate(x, -math.inf, _TELU_STRAIGHT)
    e = mul_exp(1, t)
    below = e * (1 + t) - (ops.tanhshrink(e) + t * e * ops.tanh(e) ** 2)
    above = ops.tanh(e) + ops.mul_bell(4 * t * e, 2 * e)
    middle = where(x < 0, below, where(x >= _TELU_STRAIGHT, 1, above))
    return where(x < _EXP_IS_SMALL / 2, mul_exp(1 + t, t), middle)


@formula(grad=_telu_slope)
def telu(x: Expr) -> Expr:
    """The hyperbolic tangent exponential linear unit: x·tanh(eˣ)."""
    t = saturate(x, -math.inf, _TELU_STRAIGHT)
    middle = where(x >= _TELU_STRAIGHT, x, x * ops.tanh(mul_exp(1, t)))
    return where(x < _EXP_IS_SMALL / 2, mul_exp(t, t), middle)


@formula
def golu(x: Expr) -> Expr:
    """The Gompertz linear unit: x·exp(-e⁻ˣ)."""
    return where(x > _EXP_OVERFLOWS, x, mul_exp(x, -exp(-x)))


@formula
def serf(x: Expr) -> Expr:
    """The softplus error function unit: x·erf(softplus x)."""
    middle = where(x > _SERF_STRAIGHT, x, x * combine("erf", ops.softplus(x)))
    return where(x < _EXP_IS_SMALL, mul_exp(x * (2 / math.sqrt(math.pi)), x), middle)


@formula(grad_from_output=lambda y: 0.5 / y)
def sqrt(x: Expr) -> Expr:
    """The square root: √x."""
    return ops.sqrt(x)


@formula
def reciprocal(x: Expr) -> Expr:
    """The reciprocal: 1/x."""
    return 1 / x


@formula(grad_from_output=lambda y: y)
def exponential(x: Expr) -> Expr:
    """The exponential function: eˣ."""
    return exp(x)


@formula
def log(x: Expr) -> Expr:
    """The natural logarithm: ln x."""
    return ops.log(x)


@formula(grad=lambda x: exp(-x) / (0 - expm1(-x)))
def log1mexp(x: Expr) -> Expr:
    """The logarithm of a complementary probability: ln(1 - e⁻ˣ), for x >= 0."""
    return where(x < math.log(2), ops.log(-expm1(-x)), ops.log1p(-exp(-x)))
