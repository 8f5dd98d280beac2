"""Piecewise polynomials whose coefficients a vector instruction fetches from registers."""

from dataclasses import dataclass
from functools import reduce

from nonlin.approx.floats import lookup, nearest
from nonlin.approx.rational import fma
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr


@dataclass(frozen=True)
class Pieces:
    """A positive function of t on [0, end] that decays like exp(-t²/2), in float32.

    The pieces are `spacing` apart in u = t·(t + offset), so the function changes by about the same
    factor across each. The polynomial gives a root of the function, which varies less and so needs
    a lower degree, and is then squared `squarings` times.
    """

    count: int
    offset: float
    spacing: int
    end: float
    squarings: int

    coefficients: str
    """Every piece's constant term, then every piece's linear term, and so on."""

    def square_root(self, target: Target, t: Expr) -> Expr:
        """The last squaring is left to the caller, which can fuse it with another product."""
        centre, index = nearest(target, t, t + self.offset, 1 / self.spacing)
        r = fma(t, t + self.offset, -centre)
        numbers = [float(number) for number in self.coefficients.split()]
        starts = reversed(range(0, len(numbers), self.count))
        terms = [lookup(numbers[start : start + self.count], index) for start in starts]
        root = reduce(lambda total, term: fma(total, r, term), terms)
        for _ in range(self.squarings - 1):
            root = root * root
        return root
