"""Piecewise polynomials whose coefficients a vector instruction fetches from registers."""

import math
from dataclasses import dataclass
from functools import reduce

from nonlin.approx.floats import lookup, nearest
from nonlin.approx.rational import fma
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr


@dataclass(frozen=True)
class Pieces:
    """A positive function of t on [0, end], in float32.

    Piece n is a polynomial in t - n·spacing, a difference that is exact. It gives a root of the
    function, which varies less and so needs a lower degree, and is then squared `squarings` times.
    """

    entries: int
    """The length of a table in registers, which is at least the number of pieces."""

    degree: int
    squarings: int
    spacing: float
    end: float

    coefficients: str
    """Each piece's coefficients in turn, from the constant term up."""

    def square_root(self, target: Target, t: Expr) -> Expr:
        """The function's square root. The caller squares it, fused with another product."""
        if math.log2(self.spacing).is_integer():  # Then additions do, and spare the multipliers.
            centre, index = nearest(target, t, 1, 1 / self.spacing)
            r = t - centre
        else:
            n, index = nearest(target, t, 1 / self.spacing)
            r = fma(n, -self.spacing, t)
        numbers = [float(number) for number in self.coefficients.split()]
        numbers += [0.0] * (self.entries * (self.degree + 1) - len(numbers))
        powers = range(self.degree, -1, -1)
        terms = [lookup(numbers[power :: self.degree + 1], index) for power in powers]
        root = reduce(lambda total, term: fma(total, r, term), terms)
        for _ in range(self.squarings - 1):
            root = root * root
        return root
