"""Approximations of exp and expm1, and the range reduction that other functions share."""

import math
from dataclasses import dataclass
from functools import cache

from nonlin.approx import coefficients
from nonlin.approx.floats import (
    ceiling,
    clamp,
    floor,
    ldexp,
    lookup,
    nearest,
    power_of_two,
    product_plus,
    split_constant,
    usually,
)
from nonlin.approx.rational import fma
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr, Operand, lift, node
from nonlin.expr.ops import where

LN2 = math.log(2)
NEGLIGIBLE = -40.0  # Below this, 1 + eˣ rounds to 1 even in float64.


@cache
def ln2_parts(target: Target) -> list[float]:
    """Split ln 2 into a head and a tail. The head's product with any exponent is exact."""
    digits = target.fraction_bits + 1
    return split_constant(coefficients.LN2, [11 if target.width == 32 else 36, digits])


def reach(target: Target) -> float:
    """The |x| beyond which a·eˣ overflows or underflows for nearly every finite a."""
    return (2 * target.bias - 1.6) * LN2


def within_one_step(target: Target, x: Expr) -> Expr:
    """Whether eˣ and e⁻ˣ are both normal, so that one scaling by a power of two is enough."""
    limit = (target.bias - 3) * LN2
    return x > -limit if ceiling(x) < limit else abs(x) < limit


@dataclass(frozen=True, eq=False)
class Exponential:
    """eˣ as 2ⁿ·base·(1 + r·slope), where the base comes from a table and r is small.

    `exact` gives x as a·b + c where rounding it would cost accuracy. `rough` allows another
    |x|/20 ULP of error, for an x that is already rounded. With `headroom`, `scaled` gives a result
    that is 2^headroom times too large.
    """

    target: Target
    x: Expr
    exact: tuple[Expr, Expr, Expr | None] | None = None
    rough: bool = False
    headroom: int = 0

    @property
    def n(self) -> Expr:
        steps = self._nearest[0]
        return steps if self.target.table == 1 else floor(self.target, steps)

    @property
    def base(self) -> Expr:
        if self.target.table == 1:
            return lift(1)
        return lookup(coefficients.POWERS_OF_TWO[:: 16 // self.target.table], self._nearest[1])

    @property
    def growth(self) -> Expr:
        return fma(self._remainder, self._slope, 1)

    @property
    def factor(self) -> Expr:
        """base·growth, computed with one rounding less than that product would take."""
        return fma(self.base * self._remainder, self._slope, self.base)

    def scaled(self, a: Expr) -> Expr:
        """a·2ⁿ. The caller must make sure that 2ⁿ is a normal number."""
        steps, count = self._nearest
        if self.target.scalef:
            return node("scalef", a, steps)
        return a * power_of_two(self.target, count, self.target.table)

    def times(self, a: Operand = 1, *, zero: Expr | None = None) -> Expr:
        """a·eˣ for any x within `reach`, or 0 where `zero` holds."""
        product = a * self.factor
        if zero is not None:  # Selecting before scaling avoids a slow subnormal product.
            product = where(zero, 0, product)
        return self.scaled(product) if self.target.scalef else ldexp(self.target, product, self.n)

    @property
    def _nearest(self) -> tuple[Expr, Expr]:
        target = self.target
        return nearest(target, self.x, 1 / LN2, target.table, bias=target.bias + self.headroom)

    @property
    def _slope(self) -> Expr:
        return coefficients.EXP[self.target.precision, self.target.table](self._remainder)

    @property
    def _remainder(self) -> Expr:
        target, steps = self.target, self._nearest[0]
        head, tail = ln2_parts(target)
        if target.fma and target.precision <= (32 if self.rough else 16):
            return fma(steps, -LN2, self.x)
        if self.exact is None:
            return fma(steps, -tail, fma(steps, -head, self.x))
        a, b, c = self.exact
        r = product_plus(target, a, b, steps * -head)
        return fma(steps, -tail, r if c is None else r + c)


def _underflow(target: Target) -> float:
    return -(target.bias + target.fraction_bits + 1) * LN2


def exp(target: Target, x: Expr) -> Expr:
    """eˣ, within 1.3 ULP."""
    if ceiling(x) <= 0:
        return decay(target, x, rough=False)
    low, high = _underflow(target), (target.bias + 1.2) * LN2
    zero = None if target.scalef else x < low
    general = Exponential(target, clamp(x, low, high)).times(zero=zero)
    return _or_in_one_step(Exponential(target, x), lift(1), general)


def decay(target: Target, x: Expr, *, rough: bool = True) -> Expr:
    """eˣ for x <= 0.

    At the lower clamp the power of two is exactly 0, which avoids a slow subnormal product.
    """
    if target.may_flush and not target.scalef:
        e = Exponential(target, clamp(x, -target.bias * LN2, math.inf), None, rough)
        return e.scaled(e.factor)
    headroom = 0 if target.scalef else target.fraction_bits + 1
    e = Exponential(target, clamp(x, _underflow(target), math.inf), None, rough, headroom)
    if rough and headroom and target.fma:  # A subnormal difference is quick, unlike a product.
        smallest = 2.0 ** (1 - target.bias)
        return fma(e.scaled(e.factor), 2.0**-headroom, smallest) - smallest
    return e.scaled(e.factor) * 2.0**-headroom


def mul_exp(target: Target, a: Expr, x: Expr, exact: tuple[Expr, Expr, None] | None = None) -> Expr:
    limit = reach(target)
    held = clamp(x, -math.inf if target.scalef else -limit, limit)
    general = Exponential(target, held, exact).times(a, zero=x < -limit)
    return _or_in_one_step(Exponential(target, x, exact), a, general)


def _or_in_one_step(e: Exponential, a: Expr, general: Expr) -> Expr:
    if e.target.scalef:  # With that instruction the general form is just as quick.
        return general
    return usually(within_one_step(e.target, e.x), e.scaled(a * e.factor), general)


def in_octaves(target: Target, x: Expr, rate: int = 1, *, damped: bool) -> tuple[Expr, Expr]:
    """Reduce x so that rate·x = n·ln 2 + rate·r. Return n as a biased exponent, and r.

    `damped` says that the caller's result depends less and less on r as |n| grows, which allows a
    cheaper reduction.
    """
    n, count = nearest(target, x, rate / LN2, bias=target.bias)
    if target.precision == 16 or (damped and target.fma):
        return count, fma(n, -LN2 / rate, x)
    head, tail = ln2_parts(target)
    return count, fma(n, -tail / rate, fma(n, -head / rate, x))


def expm1(target: Target, x: Expr) -> Expr:
    """eˣ - 1, within 2 ULP."""
    falls = ceiling(x) <= 0
    x = clamp(x, NEGLIGIBLE, (target.bias + 1.4) * LN2)
    count, r = in_octaves(target, x, damped=falls)
    p = fma(r * r, coefficients.EXPM1[target.precision](r), r)
    if falls:
        power = power_of_two(target, count)
        return fma(power, p, power - 1)
    half = power_of_two(target, count - 1)  # 2ⁿ itself would overflow before the result does.
    return where(half == 0.5, p, 2 * fma(half, p, half - 0.5))
