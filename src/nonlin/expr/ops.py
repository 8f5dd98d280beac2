"""The operations of the graph that have no Python operator."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from nonlin.expr.graph import Expr, Operand, Type, combine, lift, node

# Where both arguments of `at_least` or `at_most` are equal, the bound gets the whole gradient, or
# with "split" each argument gets half.
Ties: TypeAlias = Literal["split"] | None

# In a row program, each backend supplies these two as floats.
LENGTH = node("length")  # the number of elements in the row
POSITION = node("position")  # the element's index in its row


def input(name: str, type: Type = "float") -> Expr:
    return node("input", type=type, attr=name)


def parameter(name: str, type: Type = "float") -> Expr:
    return node("parameter", type=type, attr=name)


def where(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    """Select one of two values. The other has no effect on the value or the slope, even if NaN."""
    types = [x.type for x in (chosen, otherwise) if isinstance(x, Expr)]
    type: Type = types[0] if types and types[0] != "bool" else "float"
    a, b = lift(chosen, type), lift(otherwise, type)
    if condition.op == "const":
        return a if condition.attr else b
    truth = condition if condition.type == "bool" else combine("ne", condition, 0)
    return a if a is b else node("where", truth, a, b, type=type)


def isnan(x: Expr) -> Expr:
    return lift(math.isnan(x.attr), "bool") if x.op == "const" else node("isnan", x, type="bool")


def at_least(x: Operand, bound: Operand, ties: Ties = None) -> Expr:
    """`bound if bound > x else x`, so a NaN in `x` stays."""
    return _with_ties(combine("max", x, bound), ties)


def at_most(x: Operand, bound: Operand, ties: Ties = None) -> Expr:
    """`bound if bound < x else x`, so a NaN in `x` stays."""
    return _with_ties(combine("min", x, bound), ties)


def _with_ties(extremum: Expr, ties: Ties) -> Expr:
    return node(extremum.op, *extremum.args, type=extremum.type, attr=ties)


def saturate(x: Expr, low: float, high: float) -> Expr:
    """Clip `x` to the range outside which its reader's result is constant. The slope stays 1."""
    return node("saturate", x, attr=(low, high))


def chain(gradient: Operand, slope: Operand) -> Expr:
    """`gradient * slope`, but 0 where a piecewise slope is 0, even for an infinite gradient."""
    return combine("chain", gradient, slope)


def stop_gradient(x: Operand) -> Expr:
    """The value of `x`, which counts as a constant in every derivative."""
    return x if isinstance(x, Expr) and x.type == "bool" else node("stop_gradient", lift(x))


def row_max(x: Operand) -> Expr:
    """The largest `x` in the element's row; -inf in an empty one. A NaN may be passed over."""
    return combine("row_max", x)


def row_sum(x: Operand) -> Expr:
    return combine("row_sum", x)


def squeeze(r: Expr) -> Expr:
    """Marks `r`, a value for each row, as one whose array has lost the row's axis."""
    return node("squeeze", r)


def keep_nan(value: Expr, sources: Sequence[Expr]) -> Expr:
    """`value`, or NaN where any of `sources` is."""
    return node("keep_nan", value, *sources)


def times(factor: Operand, x: Expr) -> Expr:
    """`factor * x` for a parameter `factor`. If the factor is 0, an infinite `x` gives 0 too."""
    return combine("times", factor, x)


def sqrt(x: Operand) -> Expr:
    return combine("sqrt", x)


def exp(x: Operand) -> Expr:
    return combine("exp", x)


def decay(x: Expr) -> Expr:
    """eˣ for an `x` that is not positive and is already rounded, which allows a quicker exp."""
    return node("exp", x, attr="decay")


def expm1(x: Operand) -> Expr:
    return combine("expm1", x)


def log(x: Operand) -> Expr:
    return combine("log", x)


def log1p(x: Operand) -> Expr:
    return combine("log1p", x)


def tanh(x: Operand) -> Expr:
    return combine("tanh", x)


def sigmoid(x: Operand) -> Expr:
    return combine("sigmoid", x)


def softplus(x: Operand) -> Expr:
    return combine("softplus", x)


def tanhshrink(x: Operand) -> Expr:
    return combine("tanhshrink", x)


def bell(x: Operand) -> Expr:
    """sigmoid(x)·sigmoid(-x), the slope of sigmoid."""
    return combine("bell", x)


def ndtr(x: Operand) -> Expr:
    return mul_ndtr(1, x)


# These multiply by `a` before they apply the exponent, so a large `a` rescues a factor that
# would underflow. Once no finite `a` could, the result is 0, also for an infinite one.


def mul_exp(a: Operand, x: Operand) -> Expr:
    return combine("mul_exp", a, x)


def mul_sigmoid(a: Operand, x: Operand) -> Expr:
    return combine("mul_sigmoid", a, x)


def mul_bell(a: Operand, x: Operand) -> Expr:
    return combine("mul_bell", a, x)


def mul_ndtr(a: Operand, x: Operand) -> Expr:
    return combine("mul_ndtr", a, x)


def mul_gauss(a: Operand, x: Operand, rate: float) -> Expr:
    """a·exp(-rate·x²), where `rate` is a power of two."""
    return node("mul_gauss", lift(a), lift(x), attr=rate)
