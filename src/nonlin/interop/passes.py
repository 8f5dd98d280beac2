"""A row program as elementwise steps, one for each reduction, for rows that come in pieces."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from nonlin.engine.elementwise import Elementwise
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.passes import REDUCTIONS
from nonlin.expr.program import DY, Program
from nonlin.expr.walk import ordered, substitute

COMBINERS: dict[str, tuple[np.ufunc, float]] = {
    "row_max": (np.maximum, -np.inf),
    "row_sum": (np.add, 0.0),
}


@lru_cache(maxsize=256)
def steps_of(program: Program, reduces: bool) -> list[tuple[str, Expr, Elementwise]]:
    """Each reduction, the leaf that later steps read it from, and its terms. Then the result."""
    totals: dict[Expr, Expr] = {}

    def step(root: Expr, whole: bool) -> Elementwise:
        result = substitute(root, totals)
        read = set(ordered([result])) | set(program.arguments[:whole])
        leaves = tuple(x for x in (*program.arguments, *totals.values()) if x in read)
        return Elementwise(Program(program.name, leaves, (result,)))

    steps = []
    for expr in ordered(program.results):
        if expr.op in REDUCTIONS:
            terms = step(expr.args[0], whole=True)
            totals[expr] = ops.input(f"(total {len(totals)})")
            steps.append((expr.op, totals[expr], terms))
    return [*steps, ("", DY, step(program.results[0], whole=not reduces))]
