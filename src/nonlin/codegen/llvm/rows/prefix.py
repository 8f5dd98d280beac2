"""Rewrites a row program that masks the end of each row, so that a kernel can skip that part.

Causal attention counts an element only where `POSITION <= limit`, with a limit for each row. If the
program reads no element beyond the limit, then each term and each result is constant there.
"""

from __future__ import annotations

import operator
from collections.abc import Container, Sequence
from typing import NamedTuple

from nonlin.expr import ops
from nonlin.expr.graph import Expr, lift, node
from nonlin.expr.passes import Passes
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.walk import fold, ordered, rebuilt

_COMPARISONS = {"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne}


class Prefix(NamedTuple):
    """A program whose reductions and `roots` cover only the first `length` elements of each row.

    `fills` holds the value of each result beyond them.
    """

    length: Expr
    roots: list[Expr]
    fills: list[Expr]


def limit_tests(roots: Sequence[Expr]) -> list[Expr]:
    return [x for x in ordered(roots) if x.op == "le" and x.args[0] is ops.POSITION]


def prefix_of(roots: Sequence[Expr], varying: Container[Expr]) -> Prefix | None:
    """Rewrite lowered `roots`, or return None if they have no limit or read beyond it."""
    if len(tests := limit_tests(roots)) != 1:
        return None
    split, limit = Passes.of(roots, varying), tests[0].args[1]
    reductions = [REDUCTIONS[x.op] for each in split.reducing for x in each.reductions]
    if not all(each.compensated or each.idempotent for each in reductions):
        return None  # Nothing says what many equal terms come to.
    if limit in split.per_element or limit in split.per_row:
        return None
    last = node("convert", node("convert", ops.at_most(limit, ops.LENGTH - 1), type="int"))
    count = ops.where(limit >= 0, ops.at_most(last + 1, ops.LENGTH), 0)
    skipped, constants = ops.LENGTH - count, []

    def step(expr: Expr, *pairs: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
        if expr.op not in REDUCTIONS:
            return _folded(expr, *(x for x, _ in pairs)), _folded(expr, *(x for _, x in pairs))
        (term, beyond), reduction = pairs[0], REDUCTIONS[expr.op]
        constants.append(beyond)
        total = rebuilt(expr, term)
        if not beyond.equals(reduction.identity):
            rest = beyond * skipped if reduction.compensated else beyond
            total = ops.where(skipped > 0, reduction.combine(total, rest), total)
        return total, total

    pairs = fold(roots, step, {tests[0]: (lift(True, "bool"), lift(False, "bool"))})
    fills = [fill for _, fill in pairs]
    if not Passes.of(constants + fills, varying).per_element.isdisjoint(constants + fills):
        return None
    return Prefix(count, [root for root, _ in pairs], fills)


def _folded(expr: Expr, *args: Expr) -> Expr:
    """Rebuild `expr`, and decide the conditions and selections whose operands are now constant."""
    known = [arg for arg in args if arg.op == "const"]
    if expr.op == "where":
        return ops.where(*args)
    if expr.op in _COMPARISONS and len(known) == 2 and any(arg.equals(0) for arg in known):
        return lift(_COMPARISONS[expr.op](*(arg.attr for arg in args)), "bool")
    if expr.op == "add" and len(known) == 2 and all(arg.equals(0) for arg in known):
        return args[0] + args[1]
    if expr.op == "and" and expr.type == "bool" and known:
        return args[args[0] is known[0]] if known[0].attr else known[0]
    return rebuilt(expr, *args)
