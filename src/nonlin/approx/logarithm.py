"""Logarithms, and the functions that stand on them."""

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
    shift_signed,
    small_to_float,
)
from nonlin.approx.rational import fma
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr, lift
from nonlin.expr.ops import at_least, at_most, sqrt, where


def _exponent(target: Target, x: Expr) -> Expr:
    """The integer k that puts x/2ᵏ between √½ and √2."""
    return shift_signed(bits(x) - bits(math.sqrt(0.5)), target.fraction_bits)


def _reduce(target: Target, x: Expr) -> tuple[Expr, Expr]:
    """k and f with x = 2ᵏ·(1 + f)."""
    subnormal = x < 2.0 ** (1 - target.bias)
    x = where(subnormal, x * 2.0**target.fraction_bits, x)
    count = _exponent(target, x)
    k = small_to_float(target, count)
    f = from_bits(bits(x) - (count << target.fraction_bits)) - 1
    return where(subnormal, k - target.fraction_bits, k), f


def _log_parts(target: Target, k: Expr, f: Expr) -> tuple[Expr, Expr]:
    """ln(2ᵏ·(1 + f)) as an exact multiple of ln 2's head, and the rest."""
    head, tail = ln2_parts(target)
    return k * head, f + fma(f * f, coefficients.LOG1P[target.width](f), k * tail)


def _at_the_edges(x: Expr, result: Expr) -> Expr:
    edge = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, edge)


def log(target: Target, x: Expr) -> Expr:
    """Within 1.5 ULP."""
    head, rest = _log_parts(target, *_reduce(target, x))
    return _at_the_edges(x, head + rest)


def log1p(target: Target, x: Expr) -> Expr:
    """Within 2 ULP. The reduction scales x itself, so that rounding 1 + x loses nothing."""
    count = _exponent(target, 1 + x)
    scale = ldexp(target, lift(1), -count, -target.bias - 1, target.fraction_bits + 1)
    # Far below 1, scale - 1 would round, but there 1 + x is exact.
    f = where(x < -0.5, fma(1 + x, scale, -1), fma(x, scale, scale - 1))
    head, rest = _log_parts(target, small_to_float(target, count), f)
    return _at_the_edges(1 + x, head + rest)


def _bump(target: Target, x: Expr) -> Expr:
    """ln(1 + eˣ) for x <= 0."""
    e = exp(target, x)
    return fma(e * e, coefficients.LOG1P_UNIT[target.width](e), e)


def softplus(target: Target, x: Expr) -> Expr:
    """Within 3 ULP."""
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
    """Within 2 + |y|/2 ULP, with C's special cases."""
    size, limit = abs(x), reach(target)
    head, rest = _log_parts(target, *_reduce(target, size))
    z = y * _at_the_edges(size, head + rest)
    z = at_most(at_least(z, -limit), limit)
    inside = Exponential(target, z, -limit, limit, (y, head, y * rest)).times()
    result = where(abs(z) < limit, inside, where(z < 0, 0, z * math.inf))
    result = where((y == 0) | (size == 1), 1, result)
    whole = floor(target, y) == y
    odd = whole & (floor(target, 0.5 * y) != 0.5 * y)
    result = where(odd, flip_sign(target, result, bits(x)), result)
    return where(x == 1, 1, where((x < 0) & (x > -math.inf) & ~whole, math.nan, result))
