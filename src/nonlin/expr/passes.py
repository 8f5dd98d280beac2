"""Splits a row program into passes over its rows, at its `row_max` and `row_sum` nodes.

In a row program the "input" leaves have a value for each element and the parameters are scalars.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nonlin.expr.graph import Expr
from nonlin.expr.walk import ordered

REDUCTIONS = ("row_max", "row_sum")


@dataclass(frozen=True, eq=False)
class Stage:
    """One pass, which feeds `reductions`; then `carried` is computed once a row, and kept."""

    reductions: tuple[Expr, ...]
    carried: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Stages:
    """After `stages`, a last pass writes the results, unless they are `per_row`."""

    stages: tuple[Stage, ...]
    per_row: frozenset[Expr]

    @classmethod
    def of(cls, roots: Sequence[Expr]) -> Stages:
        nodes = ordered(roots)
        passes: dict[Expr, int] = {}  # how many must end before a node is known
        per_element: set[Expr] = set()
        for expr in nodes:
            reduces = expr.op in REDUCTIONS
            passes[expr] = max((passes[arg] for arg in expr.args), default=0) + reduces
            if expr.op == "input" or not (reduces or per_element.isdisjoint(expr.args)):
                per_element.add(expr)
        per_row = frozenset(expr for expr in nodes if passes[expr] and expr not in per_element)
        read_later = set(roots) | {
            arg
            for expr in nodes
            for arg in expr.args
            if expr not in per_row or passes[expr] > passes[arg]
        }

        def stage(number: int) -> Stage:
            own = [expr for expr in nodes if expr in per_row and passes[expr] == number]
            reductions = tuple(expr for expr in own if expr.op in REDUCTIONS)
            return Stage(reductions, tuple(expr for expr in own if expr in read_later))

        return cls(tuple(map(stage, range(1, max(passes.values()) + 1))), per_row)
