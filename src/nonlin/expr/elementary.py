"""NumPy's functions that are built from the graph's operations, so that every target has them.

Where differentiating the construction would cancel or give 0·∞, the function is a node of its own.
`derivatives` has that node's slope, and `simplify` replaces it by its entry in `EXPANSIONS`.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from nonlin.expr import ops
from nonlin.expr.graph import Expr, Operand, combine, lift, node
from nonlin.expr.ops import where

_SINC_SERIES = [(-1) ** k * math.pi ** (2 * k) / math.factorial(2 * k + 1) for k in range(13)]


def truth(x: Operand) -> Expr:
    """Whether `x` is not 0."""
    if isinstance(x, Expr) and x.type == "bool":
        return x
    x = lift(x)
    return lift(x.attr != 0, "bool") if x.op == "const" else x != 0


def maximum(a: Expr, b: Expr, ties: ops.Ties = "split") -> Expr:
    """The larger of two values, or NaN if either is NaN."""
    return a | b if a.type == b.type == "bool" else _extremum(ops.at_least, a, b, ties)


def minimum(a: Expr, b: Expr, ties: ops.Ties = "split") -> Expr:
    """The smaller of two values, or NaN if either is NaN."""
    return a & b if a.type == b.type == "bool" else _extremum(ops.at_most, a, b, ties)


def _extremum(pick: Callable[..., Expr], x: Expr, bound: Expr, ties: ops.Ties) -> Expr:
    if (bound.varies and not x.varies) or x.op == "const":
        x, bound = bound, x
    return where(ops.isnan(lift(bound)), bound, pick(x, bound, ties))


def sign(x: Operand) -> Expr:
    x = lift(x)
    return ops.keep_nan(where(x > 0, 1, where(x < 0, -1, 0)), [x])


def signbit(x: Operand) -> Expr:
    """The reciprocal tells -0 from 0 in every array library."""
    x = lift(x)
    if x.op == "const":
        return lift(math.copysign(1, x.attr) < 0, "bool")
    return (x < 0) | (1 / x < 0)


def copysign(size: Operand, source: Operand) -> Expr:
    return where(signbit(source), -abs(lift(size)), abs(lift(size)))


def heaviside(x: Operand, at_zero: Operand) -> Expr:
    x = lift(x)
    return ops.keep_nan(where(x > 0, 1, where(x < 0, 0, at_zero)), [x])


def floor(x: Operand) -> Expr:
    return combine("floor", x)


def ceil(x: Operand) -> Expr:
    return -floor(-lift(x))


def trunc(x: Operand) -> Expr:
    return where(lift(x) < 0, ceil(x), floor(x))


def rint(x: Operand) -> Expr:
    """The nearest whole number, with halves going to the even one."""
    x = lift(x)
    below = floor(abs(x))
    rest = abs(x) - below
    up = (rest > 0.5) | ((rest == 0.5) & _is_odd(below))
    return _with_sign_of(x, where(up, below + 1, below))


def rounded(x: Operand, decimals: int = 0) -> Expr:
    factor = 10.0 ** abs(int(decimals))
    return rint(lift(x) * factor) / factor if decimals >= 0 else rint(lift(x) / factor) * factor


def _is_odd(whole: Expr) -> Expr:
    return floor(0.5 * whole) != 0.5 * whole


def _with_sign_of(x: Expr, size: Expr) -> Expr:
    """An odd function of `x`, given its value at |x|."""
    return where(x > 0, size, where(x < 0, -size, x * 0))


def fmod(x: Operand, m: Operand) -> Expr:
    """The exact remainder of x/m, with the sign of `x`."""
    return combine("fmod", x, m)


def mod(x: Operand, m: Operand) -> Expr:
    """The remainder of x/m, with the sign of `m`."""
    rest, m = fmod(x, m), lift(m)
    return where(((rest < 0) & (m > 0)) | ((rest > 0) & (m < 0)), rest + m, rest)


def floor_divide(x: Operand, m: Operand) -> Expr:
    """The quotient that goes with `mod`. floor(x/m) differs where x/m rounds to a whole number."""
    x, m = lift(x), lift(m)
    rest = fmod(x, m)
    quotient = rint((x - rest) / m) - (((rest < 0) & (m > 0)) | ((rest > 0) & (m < 0)))
    return where(m == 0, floor(x / m), quotient)


def polyval(coefficients: Sequence[Operand], x: Operand) -> Expr:
    """The polynomial with these coefficients, from the highest power down."""
    terms = [lift(c) for c in coefficients] or [lift(0)]
    return reduce(lambda total, term: total * x + term, terms)


def tan(x: Operand) -> Expr:
    return combine("sin", x) / combine("cos", x)


def sinc(x: Operand) -> Expr:
    """sin(πx)/(πx). Near 0 it is a series, whose derivatives do not cancel."""
    x = lift(x)
    whole = rint(x)
    sine = combine("sin", math.pi * (x - whole))
    outer = where(_is_odd(whole), -sine, sine) * (1 / math.pi) / x
    return where(abs(x) < 0.5, polyval(_SINC_SERIES[::-1], x * x), outer)


def logit(p: Operand) -> Expr:
    """ln(p/(1 - p)). Near ½ the quotient is near 1, so there it goes through arctanh."""
    p = lift(p)
    return where(abs(p - 0.5) < 0.25, 2 * combine("arctanh", 2 * p - 1), ops.log(p / (1 - p)))


def xlogy(x: Operand, y: Operand) -> Expr:
    """x·ln y, which is 0 where `x` is 0, even if ln y is not finite."""
    x, y = lift(x), lift(y)
    return ops.keep_nan(where((x == 0) & ~((y > 0) & (y < math.inf)), 0, x * ops.log(y)), [y])


def nan_to_num(x: Expr, nan: Operand, posinf: Operand, neginf: Operand) -> Expr:
    return where(ops.isnan(x), nan, where(x == math.inf, posinf, where(x == -math.inf, neginf, x)))


def _cosh(x: Expr) -> Expr:
    half = ops.mul_exp(0.5, abs(x))
    return half + 0.25 / half


def _sinh(x: Expr) -> Expr:
    half, rise = ops.mul_exp(0.5, abs(x)), ops.expm1(abs(x))
    return _with_sign_of(x, where(abs(x) < 2, 0.5 * (rise + rise / (rise + 1)), half - 0.25 / half))


def _arccosh(x: Expr) -> Expr:
    t = x - 1
    near = where(x < 1, math.nan, ops.log1p(t + ops.sqrt(t * (x + 1))))
    return where(x > 2.0**30, ops.log(x) + math.log(2), near)


def _arctanh(x: Expr) -> Expr:
    return _with_sign_of(x, 0.5 * ops.log1p(2 * abs(x) / (1 - abs(x))))


def _arctan2(y: Expr, x: Expr) -> Expr:
    ratio = where(abs(y) == abs(x), y != 0, abs(y) / abs(x))
    angle = combine("arctan", ratio)
    return copysign(where(signbit(x), math.pi - angle, angle), y)


def _cbrt(x: Expr) -> Expr:
    """One Newton step removes the error that the rounded exponent ⅓ causes."""
    size = abs(x)
    root = size ** (1 / 3)
    root = root - (root - size / (root * root)) * (1 / 3)
    return where((size == 0) | (size == math.inf), x, where(x < 0, -root, root))


def _hypot(a: Expr, b: Expr) -> Expr:
    a, b = abs(a), abs(b)
    large, small = where(a < b, b, a), where(a < b, a, b)
    ratio = where(small == 0, 0, small / large)
    return where((a == math.inf) | (b == math.inf), math.inf, large * ops.sqrt(1 + ratio * ratio))


def _fmod(x: Expr, m: Expr) -> Expr:
    rest = node("remainder", abs(x), abs(m))
    return where(x < 0, -rest, rest)


EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "sinh": _sinh,
    "cosh": _cosh,
    "arcsin": lambda x: combine("arctan", x / ops.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: 2 * combine("arctan", ops.sqrt((1 - x) / (1 + x))),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "arctan2": _arctan2,
    "cbrt": _cbrt,
    "hypot": _hypot,
    "fmod": _fmod,
}
"""By the `op` of the node that each one replaces."""
