"""gelu and its slope from tables, on processors that can keep such tables in registers.

The general forms in `gaussian` take a rational function and an exponential. Here they serve only
the far negative tail, beyond about -7, which few inputs reach.
"""

from collections.abc import Sequence
from functools import cache

from nonlin.approx.floats import seldom
from nonlin.approx.gelu_coefficients import GELU_MINIMUM, GELU_SLOPE, GELU_VALUE
from nonlin.approx.rational import fma
from nonlin.approx.target import Target
from nonlin.expr import ops
from nonlin.expr.derivatives import derivative
from nonlin.expr.graph import Expr
from nonlin.expr.ops import at_least, at_most, where
from nonlin.expr.walk import fold, rebuilt, substitute

_X = ops.input("x")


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
            return seldom(x < -pieces.end, general, fma(-t * root, root, at_least(x, 0)))
        if (slope_at := _argument_of_slope(general)) is not None:
            x, pieces = slope_at, GELU_SLOPE[key]
            t = at_most(abs(x), pieces.end)
            root = pieces.square_root(target, t)
            below_zero = ((GELU_MINIMUM - t) * root) * root
            quick = where(x > 0, 1 - below_zero, below_zero)
            return seldom(x < -pieces.end, general, quick)
        return general

    return fold(roots, step)


@cache
def _slope() -> Expr:
    return derivative(ops.mul_ndtr(_X, _X), _X)


def _argument_of_slope(expr: Expr) -> Expr | None:
    """The x for which `expr` is gelu's slope at x, if there is one."""
    if expr.op != "add" or expr.args[0].op != "mul_ndtr":
        return None
    x = expr.args[0].args[1]
    return x if expr is substitute(_slope(), {_X: x}) else None
