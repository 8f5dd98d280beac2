"""Rewrites a program in the operations that every array library has."""

import math
import operator
from collections.abc import Callable, Collection

from nonlin.approx import coefficients
from nonlin.approx.gaussian import times_tail_ratio
from nonlin.approx.philox import element_word
from nonlin.approx.target import Target
from nonlin.expr import ops
from nonlin.expr.graph import Expr, combine, lift
from nonlin.expr.ops import exp, where
from nonlin.expr.program import RANDOM, Program
from nonlin.expr.simplify import simplify
from nonlin.expr.walk import fold, rebuilt

# The low and high halves of the two numbers that a random word is made from.
INDEX = (ops.input("(index low)", "u32"), ops.input("(index high)", "u32"))
SEED = (ops.parameter("(seed low)", "u32"), ops.parameter("(seed high)", "u32"))

_TAIL_ENDS = 30.0  # erfc is 0 from here, in float64 too
_FRACTION_TERMS = {32: 5, 64: 9}


def in_primitives(program: Program, width: int, special: Collection[str]) -> list[Expr]:
    """Return the results, with no functions but the array API's and those named in `special`."""

    def step(expr: Expr, *args: Expr) -> Expr:
        if expr.op == "saturate":
            rewritten = _saturated(args[0], *expr.attr)
        elif expr.op == "mul_gauss":
            rewritten = _scaled(args[0], exp(-expr.attr * (args[1] * args[1])))
        elif expr.op in _REWRITES and expr.op not in special:
            rewritten = _REWRITES[expr.op](width, *args)
        else:
            return rebuilt(expr, *args)
        return fold([rewritten], step, {x: x for x in args})[0]

    known = {leaf: lift(value) for leaf, value in program.fixed.items()}
    known[RANDOM] = element_word(INDEX, SEED)
    return fold(simplify(fold(program.results, rebuilt, known)), step)


def _scaled(a: Expr, factor: Expr) -> Expr:
    """Multiply, but give 0 where the factor has underflowed, even if `a` is infinite."""
    return a * factor if a.op == "const" else where(factor == 0, 0, a * factor)


def _sides(x: Expr) -> tuple[Expr, Expr]:
    """Return σ(-|x|) and σ(|x|), so a value and its slopes share one exp and one division."""
    e = exp(-abs(x))
    upper = 1 / (1 + e)
    return e * upper, upper


def _saturated(x: Expr, low: float, high: float) -> Expr:
    """Clip by selections, under which the slope at a limit is still 1."""
    x = where(x > high, high, x) if high < math.inf else x
    return where(x < low, low, x) if low > -math.inf else x


def _softplus(_: int, x: Expr) -> Expr:
    """Write softplus without `abs`, whose slope of 0 at 0 would replace softplus's own."""
    if x.op == "neg" and x.args[0].op == "abs":
        (z,) = x.args[0].args
        return ops.log1p(exp(where(z > 0, -z, z)))
    return where(x < 0, 0, x) + ops.log1p(exp(where(x < 0, x, -x)))


def _tanhshrink(width: int, x: Expr) -> Expr:
    """Write x - tanh x. Near 0 it uses Lambert's continued fraction, tanh x = x/(1 + t)."""
    t = lift(0)
    for k in range(_FRACTION_TERMS[width], 0, -1):
        t = x * x / (2 * k + 1 + t)
    return where(abs(x) < 1, x * t / (1 + t), x - ops.tanh(x))


def _erfc(width: int, x: Expr) -> Expr:
    size = ops.at_most(abs(x), _TAIL_ENDS)
    ratio = times_tail_ratio(Target(width, fma=True), lift(2), math.sqrt(2) * size)
    tail = ratio * exp(-size * size)
    return where(x < 0, 2 - tail, tail)


def _erf(width: int, x: Expr) -> Expr:
    size = 1 - combine("erfc", abs(x))
    return where(abs(x) < 1, x * coefficients.ERF[width](x * x), where(x < 0, -size, size))


# PyTorch differentiates an exported graph by itself, so ties must go where our slopes do.
_REWRITES: dict[str, Callable[..., Expr]] = {
    "max": lambda _, x, bound: where(bound >= x, bound, x),
    "min": lambda _, x, bound: where(bound <= x, bound, x),
    "fma": lambda _, a, b, c: a * b + c,
    "sigmoid": lambda _, x: where(x < 0, *_sides(x)),
    "softplus": _softplus,
    "bell": lambda _, x: operator.mul(*_sides(x)),
    "tanhshrink": _tanhshrink,
    "erf": _erf,
    "erfc": _erfc,
    "mul_exp": lambda _, a, x: _scaled(a, exp(x)),
    "mul_sigmoid": lambda _, a, x: _scaled(a, ops.sigmoid(x)),
    "mul_bell": lambda _, a, x: _scaled(a, ops.bell(x)),
    "mul_ndtr": lambda _, a, x: _scaled(a, 0.5 * combine("erfc", x * -math.sqrt(0.5))),
}
