"""Approximations of the logarithms, and of softplus, arcsinh and powers, which use them."""

import math

from nonlin.approx import coefficients
from nonlin.approx.exponential import LN2, Exponential, exp, ln2_parts, reach
from nonlin.approx.floats import (
    bits,
    ceiling,
    flip_sign,
    floor,
    from_bits,
    ldexp,
    scale,
    shift_signed,
    small_to_float,
    usually,
)
from nonlin.approx.rational import fma
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr, lift
from nonlin.expr.ops import at_least, at_most, sqrt, where


def _exponent(target: Target, x: Expr) -> Expr:
    """The integer k that puts x/2ᵏ between √½ and √2."""
    return shift_signed(bits(x) - bits(math.sqrt(0.5)), target.fraction_bits)


def _is_normal(target: Target, x: Expr) -> Expr:
    return (x >= 2.0 ** (1 - target.bias)) & (x < math.inf)


def _reduce_normal(target: Target, x: Expr) -> tuple[Expr, Expr]:
    """Return k and f such that x = 2ᵏ·(1 + f), for a normal x."""
    count = _exponent(target, x)
    return small_to_float(target, count), from_bits(bits(x) - (count << target.fraction_bits)) - 1


def _reduce(target: Target, x: Expr) -> tuple[Expr, Expr]:
    subnormal = x < 2.0 ** (1 - target.bias)
    k, f = _reduce_normal(target, where(subnormal, x * 2.0**target.fraction_bits, x))
    return where(subnormal, k - target.fraction_bits, k), f


def _past_head(target: Target, k: Expr, f: Expr) -> Expr:
    """ln(2ᵏ·(1 + f)) without its leading term, which is the exact product of k and ln 2's head."""
    return f + fma(f * f, coefficients.LOG1P[target.precision](f), k * ln2_parts(target)[1])


def _log(target: Target, k: Expr, f: Expr) -> Expr:
    return fma(k, ln2_parts(target)[0], _past_head(target, k, f))


def _at_the_edges(x: Expr, result: Expr) -> Expr:
    edge = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, edge)


def log(target: Target, x: Expr) -> Expr:
    """ln x, within 1.5 ULP."""
    general = _at_the_edges(x, _log(target, *_reduce(target, x)))
    return usually(_is_normal(target, x), _log(target, *_reduce_normal(target, x)), general)


def log1p(target: Target, x: Expr) -> Expr:
    """ln(1 + x), within 2 ULP. The reduction scales x itself, so 1 + x is never rounded."""
    k = small_to_float(target, _exponent(target, 1 + x))
    if x.op == "max" and x.args[1].equals(0) and ceiling(x) < 2.0 ** (target.bias - 2):
        factor = scale(target, lift(1), -k)
        return _log(target, k, fma(x, factor, factor - 1))

    def log_with(factor: Expr) -> Expr:
        # Far below 1, factor - 1 would round, but there 1 + x is exact.
        return _log(target, k, where(x < -0.5, fma(1 + x, factor, -1), fma(x, factor, factor - 1)))

    general = _at_the_edges(1 + x, log_with(ldexp(target, lift(1), -k)))
    moderate = (x > -1) & (x < 2.0 ** (target.bias - 2))
    return usually(moderate, log_with(scale(target, lift(1), -k)), general)


def _bump(target: Target, x: Expr) -> Expr:
    """ln(1 + eˣ) for x <= 0."""
    e = exp(target, x)
    return fma(e * e, coefficients.LOG1P_UNIT[target.precision](e), e)


def softplus(target: Target, x: Expr) -> Expr:
    """ln(1 + eˣ), within 3 ULP."""
    return _bump(target, x) if ceiling(x) <= 0 else at_least(x, 0) + _bump(target, -abs(x))


def logaddexp(target: Target, a: Expr, b: Expr) -> Expr:
    return at_least(a, b) + _bump(target, -abs(where(a == b, 0, a - b)))


def arcsinh(target: Target, x: Expr) -> Expr:
    size = abs(x)
    huge, square = size > 2.0**30, size * size
    result = log1p(target, where(huge, size, size + square / (1 + sqrt(1 + square))))
    # A huge x needs ln(2x), and log1p gave ln(x) + 1/x.
    return flip_sign(target, where(huge, result + (LN2 - 1 / size), result), bits(x))


def power(target: Target, x: Expr, y: Expr) -> Expr:
    """x to the power y, within 2 + |y|/2 ULP, with the special cases of C's `pow`."""
    size, limit = abs(x), reach(target)
    k, f = _reduce(target, size)
    head, rest = k * ln2_parts(target)[0], _past_head(target, k, f)
    z = y * _at_the_edges(size, head + rest)
    z = at_most(at_least(z, -limit), limit)
    inside = Exponential(target, z, (y, head, y * rest)).times()
    result = where(abs(z) < limit, inside, where(z < 0, 0, z * math.inf))
    result = where((y == 0) | (size == 1), 1, result)
    whole = floor(target, y) == y
    odd = whole & (floor(target, 0.5 * y) != 0.5 * y)
    result = where(odd, flip_sign(target, result, bits(x)), result)
    return where(x == 1, 1, where((x < 0) & (x > -math.inf) & ~whole, math.nan, result))
