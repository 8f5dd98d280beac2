"""exp and expm1, and the functions that are a step away from them."""

import math
from dataclasses import dataclass
from functools import cache

from nonlin.approx import coefficients
from nonlin.approx.floats import (
    bits,
    ceiling,
    clamp,
    flip_sign,
    ldexp,
    lookup,
    nearest,
    power_of_two,
    product_plus,
    shift_signed,
    split_constant,
)
from nonlin.approx.rational import fma
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr, lift, node
from nonlin.expr.ops import where

LN2 = math.log(2)
_NEGLIGIBLE = -40.0  # 1 + exp(this) rounds to 1, in float64 too


@cache
def ln2_parts(target: Target) -> list[float]:
    """ln 2 as a head, whose product with any reduced exponent is exact, and a tail."""
    digits = target.fraction_bits + 1
    return split_constant(coefficients.LN2, [11 if target.width == 32 else 36, digits])


def reach(target: Target) -> float:
    """Past this, eˣ times any finite number over- or underflows."""
    return (2 * target.bias - 0.6) * LN2


@dataclass(frozen=True, eq=False)
class Exponential:
    """eˣ as a factor near 1 and a power of two, for x from `low` to `high`.

    `exact` gives x as a·b + c where rounding it would cost accuracy. `rough` allows another
    |x|/20 ULP of error, for an x that is already rounded.
    """

    target: Target
    x: Expr
    low: float
    high: float
    exact: tuple[Expr, Expr, Expr | None] | None = None
    rough: bool = False

    def times(self, a: Expr | float = 1) -> Expr:
        target, entries = self.target, self.target.table
        n, count = nearest(target, self.x, 1 / LN2, entries)
        r = self._remainder(n)
        slope = coefficients.EXP[target.width, entries](r)
        if entries == 1:
            factor = fma(r, slope, 1)
        else:
            base = lookup(coefficients.POWERS_OF_TWO[:: 16 // entries], count)
            factor = fma(base * r, slope, base)
            count = shift_signed(count, entries.bit_length() - 1)
        if target.scalef:
            return node("scalef", a * factor, n)
        lowest, highest = math.floor(self.low / LN2) - 1, math.ceil(self.high / LN2)
        return ldexp(target, a * factor, count, lowest, highest)

    def _remainder(self, n: Expr) -> Expr:
        head, tail = ln2_parts(self.target)
        if self.rough and self.target.fma and self.target.width == 32:
            return fma(n, -LN2, self.x)
        if self.exact is None:
            return fma(n, -tail, fma(n, -head, self.x))
        a, b, c = self.exact
        r = product_plus(self.target, a, b, n * -head)
        return fma(n, -tail, r if c is None else r + c)


def _underflow(target: Target) -> float:
    return -(target.bias + target.fraction_bits + 1) * LN2


def exp(target: Target, x: Expr) -> Expr:
    """Within 1.3 ULP."""
    x = clamp(x, _underflow(target), (target.bias + 1.2) * LN2)
    return Exponential(target, x, _underflow(target), ceiling(x)).times()


def decay(target: Target, x: Expr) -> Expr:
    low = _underflow(target)
    return Exponential(target, clamp(x, low, math.inf), low, 0, rough=True).times()


def mul_exp(target: Target, a: Expr, x: Expr) -> Expr:
    limit = reach(target)
    x = clamp(x, -math.inf, limit)
    return where(x < -limit, 0, Exponential(target, x, -limit, ceiling(x)).times(a))


def _expm1_parts(target: Target, x: Expr, *, damped: bool) -> tuple[Expr, Expr, Expr]:
    """n as a float and as an integer, and p, with eˣ = 2ⁿ·(1 + p).

    `damped` says that the caller's result stops depending on eˣ as n grows.
    """
    n, count = nearest(target, x, 1 / LN2)
    head, tail = ln2_parts(target)
    r = fma(n, -LN2, x) if damped and target.fma else fma(n, -tail, fma(n, -head, x))
    return n, count, fma(r * r, coefficients.EXPM1[target.width](r), r)


def _expm1_damped(target: Target, x: Expr) -> Expr:
    n, count, p = _expm1_parts(target, x, damped=True)
    scale = node("scalef", lift(1), n) if target.scalef else power_of_two(target, count)
    return fma(scale, p, scale - 1)


def expm1(target: Target, x: Expr) -> Expr:
    """Within 2 ULP."""
    if ceiling(x) <= 0:
        return _expm1_damped(target, clamp(x, _NEGLIGIBLE, 0))
    x = clamp(x, _NEGLIGIBLE, (target.bias + 1.4) * LN2)
    _, count, p = _expm1_parts(target, x, damped=False)
    half = power_of_two(target, count - 1)  # 2ⁿ itself overflows before the result does
    return where(count == 0, p, 2 * fma(half, p, half - 0.5))


def tanh(target: Target, x: Expr) -> Expr:
    """Within 3 ULP."""
    rise = _expm1_damped(target, clamp(2 * abs(x), -math.inf, -_NEGLIGIBLE))
    return flip_sign(target, rise / (rise + 2), bits(x))


def tanhshrink(target: Target, x: Expr) -> Expr:
    square = x * x
    near_zero = x * (square * coefficients.TANHSHRINK[target.width](square))
    return where(square < 4, near_zero, x - tanh(target, x))


def sigmoid(target: Target, x: Expr) -> Expr:
    """Within 3 ULP."""
    high = (target.bias + 1.2) * LN2
    return 1 / (1 + Exponential(target, -clamp(x, -high, -_NEGLIGIBLE), _NEGLIGIBLE, high).times())


def mul_sigmoid(target: Target, a: Expr, x: Expr) -> Expr:
    negative = x.args[0] > 0 if x.op == "neg" else x < 0
    below = -abs(x)
    top, bottom = where(negative, mul_exp(target, a, below), a), 1 + mul_exp(target, lift(1), below)
    return top * (1 / bottom) if a.op == "const" else top / bottom  # slopes share the reciprocal


def bell(target: Target, x: Expr) -> Expr:
    e = exp(target, -abs(x))
    return e / fma(e, e + 2, 1)
