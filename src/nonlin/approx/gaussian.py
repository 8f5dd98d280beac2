"""The normal distribution and the error function, with their tails."""

import math

from nonlin.approx import coefficients
from nonlin.approx.exponential import mul_exp
from nonlin.approx.floats import bits, flip_sign, product_parts
from nonlin.approx.rational import fma, horner
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr, lift
from nonlin.expr.ops import where


def mul_gauss(target: Target, a: Expr, x: Expr, rate: float) -> Expr:
    """a·exp(-rate·x²). Rounding x² would cost x²/2 ULP, so the product is kept exact."""
    factor = -rate * x
    return mul_exp(target, a, factor * x, (factor, x, None))


def times_tail_ratio(target: Target, a: Expr, t: Expr) -> Expr:
    """a·Φ(-t)·exp(t²/2).

    The fit is only a correction to the asymptote √(2π)·t, so its rounding errors matter little.
    """
    fit = coefficients.NORMAL_TAIL[target.precision]
    top, bottom = horner(fit.numerator, t), horner(fit.denominator, t)
    if not target.fma:  # Without FMA, the product is split so that it is not rounded.
        head, rest = product_parts(target, lift(math.sqrt(math.tau)), t)
        return a / (head + (rest + top / bottom))
    return a * (bottom / fma(math.sqrt(math.tau) * t, bottom, top))


def mul_ndtr(target: Target, a: Expr, x: Expr) -> Expr:
    tail = mul_gauss(target, times_tail_ratio(target, a, abs(x)), x, 0.5)
    return where(x > 0, a - tail, tail)


def _erfc_of_size(target: Target, x: Expr) -> Expr:
    return mul_gauss(target, times_tail_ratio(target, lift(2), math.sqrt(2) * abs(x)), x, 1)


def _erf_near_zero(target: Target, x: Expr) -> Expr:
    return x * coefficients.ERF[target.width](x * x)


def erfc(target: Target, x: Expr) -> Expr:
    tail = _erfc_of_size(target, x)
    return where(abs(x) < 0.25, 1 - _erf_near_zero(target, x), where(x < 0, 2 - tail, tail))


def erf(target: Target, x: Expr) -> Expr:
    outer = flip_sign(target, 1 - _erfc_of_size(target, x), bits(x))
    return where(abs(x) < 1, _erf_near_zero(target, x), outer)
