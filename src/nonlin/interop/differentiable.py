"""Rewrites a program so that a library's own autograd finds nonlin's gradients.

An exported PyTorch graph runs without nonlin, so PyTorch differentiates it operator by operator.
Without these rewrites it would ignore `stop_gradient` and a surrogate slope, and an overflow in the
branch that `where` does not take would give a NaN gradient.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from nonlin.expr.graph import Expr, lift, node
from nonlin.expr.ops import where
from nonlin.expr.passes import Passes
from nonlin.expr.program import Program
from nonlin.expr.reductions import REDUCTIONS, has_reductions
from nonlin.expr.walk import fold, ordered, rebuilt
from nonlin.interop.primitives import in_primitives

# Operations whose value and slopes are finite at finite arguments of any usual size.
_TAME = {"add", "sub", "mul", "neg", "abs", "where", "floor", "detach", "sin", "cos", "tanh"}
_TAME |= {"sigmoid", "erf", "erfc", "arctan"}
_EVERYWHERE = lift(True, "bool")


def for_autograd(program: Program, width: int, special: Collection[str]) -> list[Expr]:
    """`in_primitives`, for a library whose `special` functions include "detach"."""
    explicit = replace(program, results=tuple(fold(program.results, _with_explicit_slopes)))
    roots = in_primitives(explicit, width, special)
    per_element = Passes.of(roots, program.varying).per_element if program.reads_rows else ()
    return _with_guarded_branches(roots, set(per_element))


def _detached(x: Expr) -> Expr:
    return x if x.op == "const" else node("detach", x)


def _with_explicit_slopes(expr: Expr, *args: Expr) -> Expr:
    """Expands calls. A user's own slope may be a surrogate, so it is added as a term of value 0."""
    if expr.op == "stop_gradient":
        return _detached(args[0])
    if expr.op != "call":
        return rebuilt(expr, *args)
    formula = expr.attr
    (value,) = fold([formula.expand(args)], _with_explicit_slopes, {arg: arg for arg in args})
    if formula.well_conditioned or has_reductions([formula.body]):
        return value
    value = _detached(value)
    for index, x in enumerate(args):
        if x.op != "const" and (slope := _slope(expr, index, args)) is not None:
            finite = (abs(x) < math.inf) & (abs(slope) < math.inf)
            value += where(finite, _detached(slope) * (x - _detached(x)), 0)
    return value


def _slope(call: Expr, index: int, args: Sequence[Expr]) -> Expr | None:
    try:
        slope: Expr = call.attr.slope(index, args)
    except (TypeError, ValueError):  # a surrogate gives no slope by this argument
        return None
    return slope


def _with_guarded_branches(roots: Sequence[Expr], per_element: set[Expr]) -> list[Expr]:
    """Puts a `where` on each value that enters a branch which can overflow.

    Outside the branch's condition its gradient is 0·∞, and the new `where` drops that NaN.
    `per_element` has the nodes that vary along a row. Any other node must keep its shape, so no
    condition that varies may guard its arguments.
    """
    nodes = ordered(roots)
    needed = dict.fromkeys(roots, _EVERYWHERE)  # the condition under which a node's value counts
    for expr in reversed(nodes):
        for _, arg, condition in _edges(expr, needed):
            if arg not in per_element and not per_element.isdisjoint(
                ordered([condition], needs=_logic)
            ):
                condition = _EVERYWHERE
            earlier = needed.get(arg, condition)
            if not arg.args or arg.op in REDUCTIONS or _EVERYWHERE in {earlier, condition}:
                needed[arg] = _EVERYWHERE
            else:
                needed[arg] = earlier if earlier is condition else earlier | condition
    wild: set[Expr] = set()
    for expr in nodes:
        if expr.type == "float" and expr.args and (expr.op not in _TAME or wild & {*expr.args}):
            wild.add(expr)
    unsafe = {needed[expr] for expr in wild if expr in needed} - {_EVERYWHERE}
    guarded: dict[Expr, Expr] = {}
    for expr in nodes:
        args = list(expr.args)
        for index, arg, condition in _edges(expr, needed):
            enters = needed[expr] in unsafe and needed[arg] is not condition
            args[index] = where(condition, guarded[arg], 0) if enters else guarded[arg]
        guarded[expr] = rebuilt(expr, *args)
    return [guarded[root] for root in roots]


def _logic(condition: Expr) -> Sequence[Expr]:
    return condition.args if condition.op in ("and", "or", "xor") else ()


def _edges(expr: Expr, needed: dict[Expr, Expr]) -> Iterator[tuple[int, Expr, Expr]]:
    """Yields each argument that a gradient reaches, and the condition under which it is read."""
    if expr not in needed or expr.type != "float" or expr.op == "detach":
        return
    for index, arg in enumerate(expr.args):
        condition = needed[expr]
        if expr.op == "where" and index:
            taken = expr.args[0] if index == 1 else ~expr.args[0]
            condition = taken if condition is _EVERYWHERE else condition & taken
        if arg.type == "float" and arg.op != "const":
            yield index, arg, condition
