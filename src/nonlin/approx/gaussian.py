"""The normal distribution and the error function, with their tails."""

import math

from nonlin.approx import coefficients
from nonlin.approx.exponential import Exponential, reach
from nonlin.approx.floats import bits, flip_sign
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr
from nonlin.expr.ops import where


def mul_gauss(target: Target, a: Expr, x: Expr, rate: float) -> Expr:
    """a·exp(-rate·x²). Rounding x² would cost x²/2 ULP, so the product is kept exact."""
    factor, limit = -rate * x, reach(target)
    z = factor * x
    return where(z < -limit, 0, Exponential(target, z, -limit, 0, (factor, x, None)).times(a))


def mul_ndtr(target: Target, a: Expr, x: Expr) -> Expr:
    tail = mul_gauss(target, a * coefficients.NORMAL_TAIL[target.width](abs(x)), x, 0.5)
    return where(x > 0, a - tail, tail)


def _erfc_of_size(target: Target, x: Expr) -> Expr:
    ratio = coefficients.NORMAL_TAIL[target.width](math.sqrt(2) * abs(x))
    return mul_gauss(target, 2 * ratio, x, 1)


def erfc(target: Target, x: Expr) -> Expr:
    tail = _erfc_of_size(target, x)
    return where(x < 0, 2 - tail, tail)


def erf(target: Target, x: Expr) -> Expr:
    outer = flip_sign(target, 1 - _erfc_of_size(target, x), bits(x))
    return where(abs(x) < 1, x * coefficients.ERF[target.width](x * x), outer)
