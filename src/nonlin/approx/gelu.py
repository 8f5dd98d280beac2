"""gelu and its slope from tables, on processors that can keep such tables in registers.

The general forms in `gaussian` take a rational function and an exponential. The tables end near -7,
which few inputs pass, and a branch to one exponential serves those that do.

Both ways spend some of the error bound's allowance for the input's own rounding, which grows with
x², so the error in ULPs grows in the negative tail too.
"""

from collections.abc import Sequence
from functools import cache

from nonlin.approx.floats import seldom
from nonlin.approx.gelu_coefficients import (
    GELU_MINIMUM,
    GELU_SLOPE,
    GELU_SLOPE_TAIL,
    GELU_VALUE,
    GELU_VALUE_TAIL,
)
from nonlin.approx.rational import fma, horner
from nonlin.approx.target import Target
from nonlin.expr import ops
from nonlin.expr.derivatives import derivative
from nonlin.expr.graph import Expr, lift
from nonlin.expr.ops import at_least, at_most, where
from nonlin.expr.walk import fold, rebuilt, substitute

_X = ops.input("x")
_UNDERFLOWED = -15.0  # Below this, gelu and its slope are 0 in float32.


def with_tables(roots: Sequence[Expr], target: Target) -> list[Expr]:
    """`roots`, with each gelu and each slope of gelu taken from the tables if the target can."""
    key = (target.precision, target.widest_table)
    if key not in GELU_VALUE:
        return list(roots)

    def step(expr: Expr, *args: Expr) -> Expr:
        general = rebuilt(expr, *args)
        if general.op == "mul_ndtr" and args[0] is args[1]:
            x, pieces = args[0], GELU_VALUE[key]
            t = at_most(abs(x), pieces.end)
            root = pieces.square_root(target, t)
            quick = fma(-t * root, root, at_least(x, 0))
            return seldom(x < -pieces.end, _tail(GELU_VALUE_TAIL, x, pieces.end), quick)
        if (slope_at := _argument_of_slope(general)) is not None:
            x, pieces = slope_at, GELU_SLOPE[key]
            t = at_most(abs(x), pieces.end)
            root = pieces.square_root(target, t)
            below_zero = ((GELU_MINIMUM - t) * root) * root
            quick = where(x > 0, 1 - below_zero, below_zero)
            return seldom(x < -pieces.end, _tail(GELU_SLOPE_TAIL, x, pieces.end), quick)
        return general

    return fold(roots, step)


def _tail(coefficients: Sequence[float], x: Expr, end: float) -> Expr:
    """The second branch spares the exponential for entries that are masked with a huge value."""
    tail = -ops.decay(fma(-0.5 * x, x, horner(coefficients, -x)))
    return seldom((x < -end) & (x > _UNDERFLOWED), tail, lift(-0.0))


@cache
def _slope() -> Expr:
    return derivative(ops.mul_ndtr(_X, _X), _X)


def _argument_of_slope(expr: Expr) -> Expr | None:
    """The x for which `expr` is gelu's slope at x, if there is one."""
    if expr.op != "add" or expr.args[0].op != "mul_ndtr":
        return None
    x = expr.args[0].args[1]
    return x if expr is substitute(_slope(), {_X: x}) else None
