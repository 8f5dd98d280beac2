"""A row program as elementwise operations, one for each pass, for rows that come in pieces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nonlin.caching import cached_on_owner
from nonlin.engine.elementwise import Elementwise
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Passes
from nonlin.expr.program import Program
from nonlin.expr.reductions import REDUCTIONS, Reduction
from nonlin.expr.simplify import simplify
from nonlin.expr.walk import fold, ordered, rebuilt

POSITION = ops.parameter("(position)")
"""The leaf for each element's index in its row, which the caller supplies if a step reads it."""


class Steps(NamedTuple):
    """Each operation takes the leaves that its `program.arguments` lists."""

    reducing: list[tuple[Elementwise, list[tuple[Expr, Reduction]]]]
    """For each pass, the operation that gives its terms, and each term's leaf and reduction."""

    results: list[Elementwise]
    """For each result, the operation that gives it, or its terms if it is a sum."""


@cached_on_owner
def steps_of(program: Program) -> Steps:
    """Split a row program. The steps count a row's length themselves, so masks are honoured."""
    known = {ops.LENGTH: ops.row_sum(1), ops.POSITION: POSITION}
    passes, results = Passes.of(fold(simplify(program.results), rebuilt, known)).isolated()
    leaves = (*program.arguments, POSITION, *(leaf for each in passes for leaf in each.totals))
    inputs = [x for x in program.arguments if x.op == "input"]

    def step(roots: Sequence[Expr], whole: bool) -> Elementwise:
        read = {*ordered(roots), *inputs * whole}
        arguments = tuple(x for x in leaves if x in read)
        return Elementwise(Program(program.name, arguments, tuple(roots), fixed=program.fixed))

    reducing = [
        (
            step([total.args[0] for total in each.totals.values()], whole=True),
            [(leaf, REDUCTIONS[total.op]) for leaf, total in each.totals.items()],
        )
        for each in passes
    ]
    return Steps(reducing, [step([y], j not in program.row_results) for j, y in enumerate(results)])
