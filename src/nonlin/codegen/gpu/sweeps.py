"""Which pass along the row stores each result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nonlin.expr.graph import Expr
from nonlin.expr.passes import Stage, Stages
from nonlin.expr.walk import ordered


class Sweeps(NamedTuple):
    """Only the last pass stores elements, so a result may overwrite an argument."""

    passes: list[tuple[Stage, list[int]]]
    of_rows: list[int]  # the results that a row has one of

    @classmethod
    def of(cls, roots: Sequence[Expr]) -> Sweeps:
        found = Stages.of(roots)
        stages = list(found.stages)
        of_rows = [i for i, root in enumerate(roots) if root in found.per_row]
        stored = [i for i in range(len(roots)) if i not in of_rows]
        if not stages or set(stages[-1].reductions) & set(ordered(roots[i] for i in stored)):
            stages.append(Stage((), ()))
        return cls([(stage, stored if stage is stages[-1] else []) for stage in stages], of_rows)
