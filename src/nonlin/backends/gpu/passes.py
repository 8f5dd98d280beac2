"""A row program as one program for each pass, for rows that several groups or launches share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

from nonlin.codegen.gpu.sweeps import Sweeps
from nonlin.expr import ops
from nonlin.expr.graph import Expr, node
from nonlin.expr.program import Program
from nonlin.expr.simplify import simplify
from nonlin.expr.walk import fold, rebuilt


class Stage(NamedTuple):
    """`program` also takes the earlier reductions. It gives some `results`, then `reductions`."""

    program: Program
    results: list[int]
    reductions: list[str]
    of_rows: bool = False


@lru_cache(maxsize=256)
def stages_of(program: Program) -> list[Stage]:
    roots = simplify(program.results)
    sweeps, stages = Sweeps.of(roots), []
    known: dict[Expr, Expr] = {}

    def stage(results: list[int], reductions: Sequence[Expr], of_rows: bool = False) -> Stage:
        given = fold([*(roots[i] for i in results), *reductions], rebuilt, known)
        arguments = (*program.arguments, *known.values())
        part = replace(program, arguments=arguments, results=tuple(given), gradient_of={})
        return Stage(part, results, [reduction.op for reduction in reductions], of_rows)

    for sweep, results in sweeps.passes:
        stages.append(stage(results, sweep.reductions))
        for reduction in sweep.reductions:
            known[reduction] = ops.parameter(f"(total {len(known)})")
    return [*stages, stage(sweeps.of_rows, [], of_rows=True)] if sweeps.of_rows else stages


@cache
def gathering(reductions: tuple[str, ...]) -> Program:
    """Reduces each of its arguments: the results of a row's parts."""
    parts = tuple(ops.input(f"(parts {i})") for i in range(len(reductions)))
    return Program("gather", parts, tuple(map(node, reductions, parts)))
