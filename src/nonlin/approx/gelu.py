"""gelu and its slope from tables, on processors that can keep such tables in registers.

The general forms in `gaussian` take a rational function and an exponential. The tables are as
accurate, but end near -6. Few inputs pass that, and a branch to the general form serves them.
"""

from collections.abc import Sequence
from functools import cache

from nonlin.approx.floats import seldom
from nonlin.approx.gelu_coefficients import GELU_MINIMUM, GELU_SLOPE, GELU_VALUE
from nonlin.approx.rational import fma
from nonlin.approx.target import Target
from nonlin.expr import ops
from nonlin.expr.derivatives import derivative
from nonlin.expr.graph import Expr, lift
from nonlin.expr.ops import at_least, at_most, where
from nonlin.expr.walk import fold, rebuilt, substitute

_X = ops.input("x")
_UNDERFLOWED = 15.0  # Below minus this, gelu and its slope are 0 in float32.
_SLOPE_IS_ONE = 6.0  # Above this, the slope rounds to 1.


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
            return _with_tail(quick, ops.mul_ndtr(_X, _X), x, pieces.end)
        if (slope_at := _argument_of_slope(general)) is not None:
            x, pieces = slope_at, GELU_SLOPE[key]
            t = at_most(abs(x), pieces.end)
            root = pieces.square_root(target, t)
            below_zero = ((GELU_MINIMUM - t) * root) * root
            quick = where(x > 0, 1 - below_zero, below_zero)
            ends_early = target.precision == 32 and pieces.end < _SLOPE_IS_ONE
            return _with_tail(quick, _slope(), x, pieces.end, both_sides=ends_early)
        return general

    return fold(roots, step)


def _with_tail(quick: Expr, general: Expr, x: Expr, end: float, both_sides: bool = False) -> Expr:
    """`quick`, except below the table's end. There it is `general`, an expression of `_X`.

    With `both_sides`, which is for the slope, `general` serves above the table's end too.

    A second branch spares that work for entries that are masked with a huge value. The other lanes
    get a harmless argument, because a subnormal result in any lane is slow.
    """
    beyond = abs(x) > end if both_sides else x < -end
    in_tail = beyond & (abs(x) < _UNDERFLOWED)
    tail = substitute(general, {_X: where(in_tail, x, -end)})
    limit = where(x > 0, 1, -0.0) if both_sides else lift(-0.0)
    return seldom(beyond, seldom(in_tail, tail, limit), quick)


@cache
def _slope() -> Expr:
    return derivative(ops.mul_ndtr(_X, _X), _X)


def _argument_of_slope(expr: Expr) -> Expr | None:
    """The x for which `expr` is gelu's slope at x, if there is one."""
    if expr.op != "add" or expr.args[0].op != "mul_ndtr":
        return None
    x = expr.args[0].args[1]
    return x if expr is substitute(_slope(), {_X: x}) else None
