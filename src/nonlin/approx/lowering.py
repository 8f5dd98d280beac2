"""Replaces a formula's elementary functions by approximations that a code generator can print.

These operations remain, besides leaves and reductions:

- add sub mul div neg abs sqrt floor fma max min, where `max(x, b)` is `b if b > x else x`;
- lt le eq ne isnan, and or xor shl shr sar mulhi;
- where rarely, bitcast convert lookup;
- scalef and round, on targets that have them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nonlin.approx import exponential, floats, gaussian, logarithm, logistic, trigonometric
from nonlin.approx.gelu import with_tables
from nonlin.approx.remainder import remainder
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr
from nonlin.expr.simplify import contract, simplify
from nonlin.expr.walk import fold, ordered, rebuilt

_APPROXIMATIONS: dict[str, Callable[..., Expr]] = {
    "floor": floats.floor,
    "remainder": remainder,
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "mul_exp": exponential.mul_exp,
    "tanh": logistic.tanh,
    "tanhshrink": logistic.tanhshrink,
    "sigmoid": logistic.sigmoid,
    "mul_sigmoid": logistic.mul_sigmoid,
    "bell": logistic.bell,
    "mul_bell": logistic.mul_bell,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "softplus": logarithm.softplus,
    "logaddexp": logarithm.logaddexp,
    "arcsinh": logarithm.arcsinh,
    "pow": logarithm.power,
    "mul_ndtr": gaussian.mul_ndtr,
    "erf": gaussian.erf,
    "erfc": gaussian.erfc,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "arctan": trigonometric.arctan,
}


class Lowered(NamedTuple):
    """Two forms of the same results. Where all `conditions` hold, `usual` gives the same bits."""

    general: list[Expr]
    usual: list[Expr]
    conditions: list[Expr]


def lower(roots: Sequence[Expr], target: Target) -> list[Expr]:
    return _in_general(_approximated(roots, target))


def lower_both_ways(roots: Sequence[Expr], target: Target) -> Lowered:
    approximated = _approximated(roots, target)
    usual: dict[Expr, Expr] = {}
    conditions: dict[Expr, None] = {}
    for expr in ordered(approximated, needs=_usual_arguments):
        args = [usual[arg] for arg in _usual_arguments(expr)]
        if expr.op == "rarely" and expr.attr == "seldom":
            usual[expr] = rebuilt(expr, args[0], *_in_general(expr.args[1:2]), args[1])
        elif expr.op in ("usually", "rarely"):
            conditions[args[0] if expr.op == "usually" else ~args[0]] = None
            usual[expr] = args[1]
        else:
            usual[expr] = rebuilt(expr, *args)
    return Lowered(_in_general(approximated), [usual[x] for x in approximated], list(conditions))


def _usual_arguments(expr: Expr) -> Sequence[Expr]:
    return expr.args[:2] if expr.op == "usually" else floats.eager_arguments(expr)


def _in_general(roots: Sequence[Expr]) -> list[Expr]:
    return fold(roots, lambda e, *args: args[2] if e.op == "usually" else rebuilt(e, *args))


def _approximated(roots: Sequence[Expr], target: Target) -> list[Expr]:
    def step(expr: Expr, *args: Expr) -> Expr:
        if expr.op == "saturate":
            return floats.clamp(args[0], *expr.attr)
        if expr.op == "exp" and expr.attr == "decay":
            return exponential.decay(target, args[0])
        if expr.op == "mul_gauss":
            return gaussian.mul_gauss(target, args[0], args[1], expr.attr)
        if expr.op in _APPROXIMATIONS:
            return _APPROXIMATIONS[expr.op](target, *args)
        return rebuilt(expr, *args)

    return fold(with_tables(contract(simplify(roots)), target), step)
