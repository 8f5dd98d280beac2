"""The logistic function, its slope, and tanh."""

from dataclasses import dataclass

from nonlin.approx import coefficients
from nonlin.approx.exponential import (
    LN2,
    NEGLIGIBLE,
    Exponential,
    exp,
    in_octaves,
    reach,
    within_one_step,
)
from nonlin.approx.floats import clamp, power_of_two, scale, usually
from nonlin.approx.rational import fma
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr
from nonlin.expr.ops import at_least, at_most, where


@dataclass(frozen=True, eq=False)
class _Odds:
    """e⁻ˣ, kept as the product size·growth so that one FMA can add 1 to it."""

    size: Expr
    growth: Expr

    @classmethod
    def of(cls, target: Target, x: Expr) -> "_Odds":
        e = Exponential(target, -x)
        return cls(e.scaled(e.base), e.growth)

    def mul_sigmoid(self, a: Expr) -> Expr:
        total = fma(self.size, self.growth, 1)
        return a * (1 / total) if a.op == "const" else a / total  # Slopes reuse 1/total.

    def mul_bell(self, target: Target, a: Expr) -> Expr:
        share = 1 / fma(self.size, self.growth, 1)
        rest = self.size * self.growth * share
        if target.reassociates:  # Such a compiler would square the share first, and underflow.
            rest = at_most(rest, 1)
        return a * (rest * share)


def _limit(target: Target) -> float:
    return reach(target) - LN2


def _held_odds(target: Target, x: Expr) -> tuple[_Odds, Expr]:
    """Return e⁻ˣ with its exponent clamped to the normal range, and what the clamp took off."""
    e = Exponential(target, -clamp(x, -_limit(target), _limit(target)))
    held = clamp(e.n, 2 - target.bias, target.bias - 2)
    return _Odds(scale(target, e.base, held), e.growth), e.n - held


def sigmoid(target: Target, x: Expr) -> Expr:
    """1/(1 + e⁻ˣ), within 3.1 ULP."""
    odds = _Odds.of(target, clamp(x, -(target.bias + 1.2) * LN2, -NEGLIGIBLE))
    return 1 / fma(odds.size, odds.growth, 1)


def mul_sigmoid(target: Target, a: Expr, x: Expr) -> Expr:
    odds, short = _held_odds(target, x)
    general = scale(target, where(x < -_limit(target), 0, odds.mul_sigmoid(a)), -at_least(short, 0))
    return usually(within_one_step(target, x), _Odds.of(target, x).mul_sigmoid(a), general)


def mul_bell(target: Target, a: Expr, x: Expr) -> Expr:
    odds, short = _held_odds(target, x)
    general = scale(
        target, odds.mul_bell(target, where(abs(x) > _limit(target), 0, a)), -abs(short)
    )
    return usually(within_one_step(target, x), _Odds.of(target, x).mul_bell(target, a), general)


def bell(target: Target, x: Expr) -> Expr:
    e = exp(target, -abs(x))
    return e / fma(e, e + 2, 1)


def tanh(target: Target, x: Expr) -> Expr:
    """tanh x, within 3.5 ULP.

    It uses the addition rule with x = n·ln(2)/2 + r, because tanh(n·ln(2)/2) is (2ⁿ - 1)/(2ⁿ + 1).
    """
    count, r = in_octaves(target, clamp(x, NEGLIGIBLE / 2, -NEGLIGIBLE / 2), 2, damped=True)
    t = r * fma(r * r, coefficients.TANH[target.precision](r * r), 1)
    power = power_of_two(target, count)
    less, more = -(1 - power), 1 + power  # Written so, the result keeps the sign of -0.
    return fma(more, t, less) / fma(less, t, more)


def tanhshrink(target: Target, x: Expr) -> Expr:
    square = x * x
    near_zero = x * (square * coefficients.TANHSHRINK[target.precision](square))
    return where(square < 4, near_zero, x - tanh(target, x))
