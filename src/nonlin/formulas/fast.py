"""Quicker forms of some built-ins, within 1e-6·max(1, |f|). They give up the far tails."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from nonlin.expr import ops
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr, lift
from nonlin.expr.ops import at_least, at_most
from nonlin.formulas.catalogue import FORMULAS
from nonlin.formulas.fast_coefficients import BUMP, NORMAL_TAIL

_HUGE = 1e30  # This stands in for infinity, which would give 0·∞ or ∞ - ∞.


def _polynomial(coefficients: Sequence[float], t: Expr) -> Expr:
    return reduce(lambda total, c: total * t + c, coefficients[-2::-1], lift(coefficients[-1]))


def _gelu(x: Expr) -> Expr:
    t = at_most(abs(x), _HUGE)
    return at_least(x, 0) - t / (_polynomial(NORMAL_TAIL, t) ** 4) ** 4


def _bump(x: Expr) -> Expr:
    """ln(1 + exp(-|x|))."""
    return 1 / _polynomial(BUMP, abs(x)) ** 2


def _softplus(x: Expr, beta: Expr) -> Expr:
    z = beta * x
    bump = _bump(z) / beta
    return ops.where(z > 0, bump + x, bump)


def _mish(x: Expr) -> Expr:
    e = ops.exp(at_most(x, 21))
    rise = e * (e + 2)
    return at_least(x, -_HUGE) * (rise / (rise + 2))


BODIES: dict[str, Callable[..., Expr]] = {
    "gelu": _gelu,
    "log1mexp": lambda x: ops.log(-ops.expm1(-x)),
    "log_sigmoid": lambda x: at_most(x, 0) - _bump(x),
    "mish": _mish,
    "softplus": _softplus,
    "tanhshrink": lambda x: x - ops.tanh(x),
}


def fast_formula(name: str) -> Formula:
    """Return the quicker form of a built-in.

    It keeps the accurate form's slopes, because an approximation's derivative is much less accurate
    than its value.
    """
    accurate = FORMULAS[name]
    leaves = accurate.signature.leaves
    return replace(
        accurate,
        signature=replace(accurate.signature, name=f"{name}_fast"),
        body=BODIES[name](*leaves),
        given_slopes=tuple(accurate.slope(index, leaves) for index in range(len(leaves))),
        well_conditioned=False,
    )
