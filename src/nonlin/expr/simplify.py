"""Rewrites that all targets share. They come after differentiation and before approximation."""

import math
from collections import Counter
from collections.abc import Sequence

from nonlin.expr import ops
from nonlin.expr.derivatives import expand_chain
from nonlin.expr.elementary import EXPANSIONS
from nonlin.expr.graph import Expr, lift, node
from nonlin.expr.walk import fold, ordered, rebuilt

# Operations that pass on a NaN from one argument only.
_NAN_ARGUMENT = {"max": 0, "min": 0}
_NAN_ARGUMENT |= dict.fromkeys(["mul_exp", "mul_sigmoid", "mul_bell", "mul_ndtr", "mul_gauss"], 1)
_MAX_MULTIPLIED_POWER = 8


def simplify(roots: Sequence[Expr]) -> list[Expr]:
    """Expand calls, markers, composite functions and small powers into basic operations."""
    # The selection in `times` comes last, or `chain` would take it for a kink.
    return fold(
        fold(roots, _expand),
        lambda e, *args: _times(*args) if e.op == "times" else rebuilt(e, *args),
    )


def contract(roots: Sequence[Expr]) -> list[Expr]:
    """Fuse a product into the sum that is its only reader.

    A product with two readers stays, or `k*x - floor(k*x)` could come out negative.
    """
    readers = Counter([*roots, *(arg for expr in ordered(roots) for arg in expr.args)])

    def step(expr: Expr, *args: Expr) -> Expr:
        if expr.op in ("add", "sub") and expr.type == "float":
            a, b = args
            lone = [arg.op == "mul" and readers[arg] == 1 for arg in expr.args]
            if lone[0] and not lone[1]:  # of two products, round both: equal ones then cancel
                return node("fma", *a.args, b if expr.op == "add" else -b)
            if lone[1] and not lone[0]:
                return node("fma", b.args[0] if expr.op == "add" else -b.args[0], b.args[1], a)
        return rebuilt(expr, *args)

    return fold(roots, step)


def _expand(expr: Expr, *args: Expr) -> Expr:
    if expr.op == "call":
        return fold([expr.attr.expand(args)], _expand)[0]
    if expr.op in ("stop_gradient", "squeeze"):
        return args[0]
    if expr.op in EXPANSIONS:
        return EXPANSIONS[expr.op](*args)
    if expr.op == "keep_nan":
        value, *sources = args
        for source in sources:
            if not _passes_nan(value, source):
                value = ops.where(ops.isnan(source), source, value)
        return value
    if expr.op == "pow" and args[1].op == "const":
        return _constant_power(args[0], args[1].attr)
    if expr.op == "chain":
        return expand_chain(*args)
    if expr.op == "abs":
        return abs(args[0])
    return rebuilt(expr, *args)


def _times(factor: Expr, x: Expr) -> Expr:
    if factor.op == "const" and not factor.equals(0):
        return factor * x
    return factor * ops.where((factor == 0) & (abs(x) == math.inf), 0, x)


def _constant_power(x: Expr, n: float) -> Expr:
    if n == 0.5:
        return ops.sqrt(x)
    if n == -0.5:
        return 1 / ops.sqrt(x)
    if n in (-2.5, -1.5):  # the derivatives of 1/√x, which every norm has
        return _constant_power(x, n + 0.5) * _constant_power(x, -0.5)
    if not n.is_integer() or abs(n) > _MAX_MULTIPLIED_POWER:
        return node("pow", x, lift(n))
    if n <= 1:
        return lift(1) if n == 0 else x if n == 1 else _constant_power(1 / x, -n)
    half = _constant_power(x, n // 2)
    return half * half * x if n % 2 else half * half


def _passes_nan(root: Expr, source: Expr) -> bool:
    """Whether `root` is certain to be NaN when `source` is."""

    # For a number: whether it is certain to be NaN. For a condition: its value, if that is certain.
    def step(expr: Expr, *args: bool | None) -> bool | None:
        if expr.op in ("lt", "le", "eq", "ne", "isnan"):
            return expr.op in ("ne", "isnan") if any(args) else None
        if expr.type == "bool":
            return None
        if expr.op == "where":
            return args[1] and args[2] if args[0] is None else args[1 if args[0] else 2]
        return (
            args[_NAN_ARGUMENT[expr.op]]
            if expr.op in _NAN_ARGUMENT
            else (expr.op != "pow" and any(args))
        )

    known: dict[Expr, bool | None] = {source: True}
    return bool(fold([root], step, known)[0])
