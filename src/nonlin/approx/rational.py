"""Polynomials and their quotients."""

from collections.abc import Sequence
from typing import NamedTuple

from nonlin.expr.graph import Expr, Operand, combine, lift


class Fit(NamedTuple):
    """Coefficients from the constant term up, and the relative error that they leave."""

    numerator: tuple[float, ...]
    denominator: tuple[float, ...]
    error: float

    def __call__(self, x: Expr) -> Expr:
        top = horner(self.numerator, x)
        return top / horner(self.denominator, x) if self.denominator else top


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    """a·b + c, rounded once on targets that can."""
    return combine("fma", a, b, c)


def horner(coefficients: Sequence[float], x: Expr) -> Expr:
    result = lift(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result
