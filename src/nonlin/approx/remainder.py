"""The exact remainder of a division."""

import math

from nonlin.approx.floats import floor, product_plus, rarely
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr
from nonlin.expr.ops import where


def remainder(target: Target, x: Expr, m: Expr) -> Expr:
    """x mod m for x >= 0 and m >= 0.

    This is long division. Each step finds as many bits of the quotient as can be multiplied back
    without rounding, and most quotients need only one step.
    """
    digits = target.fraction_bits - 1 if target.fma else target.fraction_bits // 2
    divisors = [m]
    for _ in range((2 * target.bias + target.fraction_bits) // digits):
        divisors.append(divisors[-1] * 2.0**digits)
    rest = x
    for divisor in reversed(divisors[1:]):
        rest = _step(target, rest, divisor)
    result = _step(target, rarely(x >= divisors[1], rest, x), m)
    return where((x < math.inf) & (m > 0), result, math.nan)


def _step(target: Target, x: Expr, m: Expr) -> Expr:
    """The quotient is rounded, so its floor may be off by one in either direction."""
    rest = product_plus(target, -floor(target, x / m), m, x)
    return where(x < m, x, where(rest < 0, rest + m, where(rest < m, rest, rest - m)))
