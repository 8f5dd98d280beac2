"""Finds which values of a row formula lack the row's axis, as they would in NumPy.

A kernel always keeps that axis. A "squeeze" node marks a reduction that was written without
`keepdims`, and an "unsqueeze" node marks an argument, such as a label, that arrives without it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nonlin.expr.autodiff import has_rule
from nonlin.expr.graph import Expr, FormulaError, node
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.walk import ordered


class Squeezed(NamedTuple):
    """What lacks the row's axis."""

    results: frozenset[int]
    arguments: frozenset[Expr]

    numbers: frozenset[Expr]
    """Parameters that meet values both with and without the axis, and so cannot be arrays."""


def unsqueeze(x: Expr) -> Expr:
    """Give the row's axis to a value that has none, like `x[..., None]`."""
    return node("unsqueeze", x)


def squeezed(name: str, roots: Sequence[Expr]) -> Squeezed:
    """Analyse the formula `name`, and refuse it if NumPy would pair values of different rows."""
    nodes = ordered(roots)
    without_axis: set[Expr] = set()
    for expr in nodes:
        inherits = expr.op != "unsqueeze" and not without_axis.isdisjoint(expr.args)
        if expr.op == "squeeze" or inherits:
            without_axis.add(expr)
    outer = [root for root in roots if root in without_axis]
    inner = [root for root in roots if root not in without_axis]
    for expr in nodes:
        if expr.op in ("squeeze", "unsqueeze"):
            (inner if expr.op == "squeeze" else outer).append(expr.args[0])
    outside, inside = _down_to_markers(outer), _down_to_markers(inner)
    both = {expr for expr in outside & inside if expr.op in ("input", "parameter")}
    if any(expr.op == "input" for expr in both) or any(
        expr.op in REDUCTIONS or expr.op == "position" or has_rule(expr) for expr in outside
    ):
        raise FormulaError(
            f"{name} combines a reduction that dropped its axis with values that have it: "
            "write keepdims=True in the reduction"
        )
    return Squeezed(
        results=frozenset(i for i, root in enumerate(roots) if root in without_axis),
        arguments=frozenset(x for x in outside - inside if x.op in ("input", "parameter")),
        numbers=frozenset(both),
    )


def _down_to_markers(roots: Sequence[Expr]) -> set[Expr]:
    return set(ordered(roots, needs=lambda x: () if x.op in ("squeeze", "unsqueeze") else x.args))
