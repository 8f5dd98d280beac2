"""Splits a row program into passes over its rows.

A reduction cannot start until every reduction that it reads has ended, so reductions fall into
passes by their depth in the graph. Softmax has two, for the maximum and then the sum, and a last
pass writes its result. Every backend schedules the passes that this module finds.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from nonlin.expr import ops
from nonlin.expr.graph import Expr, lift
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.walk import fold, ordered, rebuilt


@dataclass(frozen=True, eq=False)
class Pass:
    """One walk along a row, which computes `reductions` together.

    When it ends, the `carried` values are computed once for the row and kept for later passes. For
    softmax's sum, that is its reciprocal.
    """

    reductions: tuple[Expr, ...]
    carried: tuple[Expr, ...]

    @property
    def terms(self) -> list[Expr]:
        """What each reduction takes from an element."""
        return [reduction.args[0] for reduction in self.reductions]


class IsolatedPass(NamedTuple):
    """A pass that reads what earlier passes found from leaves, and so can run by itself."""

    totals: dict[Expr, Expr]
    """Maps each new leaf to the reduction that it stands for, whose term is elementwise."""

    carried: dict[Expr, Expr]
    """Maps each further leaf to its value, which is computed once a row from earlier leaves."""


@dataclass(frozen=True, eq=False)
class Passes:
    """The passes that compute `roots`: the `reducing` ones, then one that writes the results."""

    roots: tuple[Expr, ...]
    reducing: tuple[Pass, ...]

    per_element: frozenset[Expr]
    """The nodes whose value changes along a row. Any other node has one value for each row."""

    per_row: frozenset[Expr]
    """The nodes that have one value for each row, and wait for a reduction."""

    @classmethod
    def of(cls, roots: Sequence[Expr], varying: Container[Expr] | None = None) -> Passes:
        """Split `roots`. `varying` holds the leaves that change along a row: by default, inputs."""
        nodes = ordered(roots)
        depth: dict[Expr, int] = {}  # how many passes must end before a node is known
        per_element: set[Expr] = set()
        for expr in nodes:
            reduces = expr.op in REDUCTIONS
            depth[expr] = max((depth[arg] for arg in expr.args), default=0) + reduces
            if expr.args:
                varies = not (reduces or per_element.isdisjoint(expr.args))
            else:
                given = expr.op == "input" if varying is None else expr in varying
                varies = given or expr.op == "position"
            if varies:
                per_element.add(expr)
        per_row = frozenset(expr for expr in nodes if depth[expr] and expr not in per_element)
        read_later = set(roots) | {
            arg
            for expr in nodes
            for arg in expr.args
            if expr not in per_row or depth[expr] > depth[arg]
        }
        found: list[list[Expr]] = [[] for _ in range(max(depth.values(), default=0))]
        for expr in filter(per_row.__contains__, nodes):
            found[depth[expr] - 1].append(expr)
        reducing = tuple(
            Pass(
                reductions=tuple(expr for expr in own if expr.op in REDUCTIONS),
                carried=tuple(expr for expr in own if expr in read_later),
            )
            for own in found
        )
        return cls(tuple(roots), reducing, frozenset(per_element), per_row)

    def wait_for_last(self, roots: Sequence[Expr]) -> bool:
        """Return whether `roots` need a pass of their own, after the last reducing pass.

        No earlier pass may write them, because a result may overwrite an argument.
        """
        return not self.reducing or not set(self.reducing[-1].reductions).isdisjoint(ordered(roots))

    def isolated(
        self, leaf: Callable[[str], Expr] = ops.input, *, carry: bool = False
    ) -> tuple[list[IsolatedPass], list[Expr]]:
        """Return the reducing passes and then the roots, each cut off from the passes before it.

        This serves rows that no single kernel sees whole: rows that span launches, chunks or
        scattered places. `leaf` makes the leaves that stand for earlier values. Later passes read
        the totals themselves, or with `carry` the carried values, which saves computing those again
        for each element.
        """
        leaves = (leaf(f"(total {number})") for number in count())
        known: dict[Expr, Expr] = {}
        passes = []
        for each in self.reducing:
            totals = {next(leaves): expr for expr in fold(each.reductions, rebuilt, known)}
            known.update(zip(each.reductions, totals, strict=True))
            kept = each.carried if carry else ()
            carried = {next(leaves): lift(expr) for expr in fold(kept, rebuilt, known)}
            for expr, stand_in in zip(kept, carried, strict=True):
                known[expr] = stand_in != 0 if expr.type == "bool" else stand_in
            passes.append(IsolatedPass(totals, carried))
        return passes, fold(self.roots, rebuilt, known)
