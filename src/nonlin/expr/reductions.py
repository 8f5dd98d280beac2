"""The table of reductions along a row.

Every backend, adapter and derivative reads this table, and none asks which reduction it has.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nonlin.expr import ops
from nonlin.expr.graph import Expr, Operand, lift
from nonlin.expr.walk import ordered


@dataclass(frozen=True)
class Reduction:
    """An associative and commutative operation that makes one value of a row's elements."""

    name: str
    """What array libraries call it, as in `np.sum` and `jax.ops.segment_sum`."""

    identity: float
    """The result for an empty row, and the value of an element that must not count."""

    combine: Callable[[Expr, Expr], Expr]
    """Joins the result so far with one more element, or with another partial result."""

    ufunc: np.ufunc
    """`combine` for NumPy arrays."""

    slope: Callable[[Expr, Expr], Operand]
    """The derivative of the result by one element, given the element and the result."""

    compensated: bool = False
    """Whether `combine` is an addition, whose rounding error a long reduction must carry along."""

    idempotent: bool = False
    """Whether a term that comes many times has the same effect as one that comes once."""

    @property
    def empty_state(self) -> tuple[float, ...]:
        """What a running reduction starts from: its result, then any rounding error."""
        return (self.identity, 0.0) if self.compensated else (self.identity,)

    def absorb(
        self,
        state: Sequence[Expr],
        term: Expr,
        hide: Callable[[Expr], Expr] = Expr.__pos__,
        is_finite: Callable[[Expr], Expr] = lambda x: abs(x) < math.inf,
    ) -> list[Expr]:
        """Return the running state after one more term. Its first part is the result so far.

        A sum uses Kahan's method, so its error does not grow with the row's length. `hide` wraps
        each intermediate value, for compilers that would otherwise cancel the differences. A
        backend may give its quickest test for `is_finite`.
        """
        if not self.compensated:
            return [self.combine(state[0], term)]
        total, excess = state
        step = hide(term - excess)
        new_total = hide(total + step)
        excess = hide(new_total - total) - step
        # An infinite total has a NaN error, which must not reach the next total.
        return [new_total, ops.where(is_finite(excess), excess, 0)]


def _share_of_maximum(x: Expr, maximum: Expr) -> Expr:
    """Elements that tie for the maximum share its gradient evenly."""
    on_top = x == maximum
    return ops.where(on_top, 1 / ops.row_sum(lift(on_top)), 0)


REDUCTIONS: dict[str, Reduction] = {
    "row_sum": Reduction("sum", 0.0, Expr.__add__, np.add, lambda x, total: 1, compensated=True),
    "row_max": Reduction(
        "max", -math.inf, ops.at_least, np.maximum, _share_of_maximum, idempotent=True
    ),
}
"""By the `op` of a reduction's node."""


def has_reductions(roots: Iterable[Expr]) -> bool:
    return any(expr.op in REDUCTIONS for expr in ordered(roots))


def reads_rows(roots: Iterable[Expr]) -> bool:
    """Return whether `roots` need whole rows, so that an elementwise kernel cannot compute them."""
    return any(x.op in REDUCTIONS or x.op in ("length", "position") for x in ordered(roots))
