"""`row_sum` and `row_max`, as steps that a loop can take."""

from __future__ import annotations

import math
from collections.abc import Callable

from nonlin.expr.graph import Expr
from nonlin.expr.ops import at_least, where

EMPTY = {"row_sum": 0.0, "row_max": -math.inf}
COMBINE: dict[str, Callable[[Expr, Expr], Expr]] = {"row_sum": Expr.__add__, "row_max": at_least}


def compensated_add(
    total: Expr, excess: Expr, term: Expr, hide: Callable[[Expr], Expr] = Expr.__pos__
) -> list[Expr]:
    """The new total, and what rounding has added to it (Kahan). It is good at any length.

    `hide` must keep a compiler from cancelling the differences.
    """
    step = hide(term - excess)
    new_total = hide(total + step)
    excess = hide(new_total - total) - step
    return [new_total, where(abs(excess) < math.inf, excess, 0)]
