"""The thresholds of sparsemax and 1.5-entmax, found by Newton's method instead of a sort.

Each threshold τ is the root of a convex, falling function of the row, and lies in [-1, 0) when the
row's top entry is 0. Newton's method therefore rises to it from -1 and never overshoots. The steps
are arranged so that their sums have terms of one sign, and nothing cancels.
"""

from __future__ import annotations

from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.ops import at_least, row_sum, where

# Each step shrinks the product of the function's value and its slope at least fourfold. So many
# steps reach float64's precision on any row of a million entries, though most rows need 2 to 12.
# The CPU stops once a step changes nothing.
STEPS = 40


def sparsemax_threshold(z: Expr) -> Expr:
    """Return the τ at which Σ max(z - τ, 0) is 1. The top of each row of `z` is 0."""

    def step(support: Expr) -> Expr:
        return (row_sum(where(support, z, 0)) - 1) / at_least(row_sum(support), 1)

    threshold = step(~(z <= -1))  # A NaN is in this first support, and so reaches the whole row.
    for _ in range(STEPS - 1):
        threshold = at_least(threshold, step(z > threshold))
    return threshold


def entmax15_threshold(z: Expr) -> Expr:
    """Return the τ at which the Euclidean norm of max(z - τ, 0) is 1.

    The top of each row of `z` is 0, and no entry is below -1.
    """

    def step(excess: Expr) -> Expr:
        slope = row_sum(excess)
        return where(
            slope == 0, -1, (row_sum(excess * z) - ops.sqrt(row_sum(excess * excess))) / slope
        )

    threshold = step(z + 1)
    for _ in range(STEPS - 1):
        proposed = step(at_least(z - threshold, 0))
        # A step of an ULP or two is rounding noise, and taking it would keep the loop going.
        threshold = where(
            proposed * 0.25 - threshold * 0.25 + threshold > threshold, proposed, threshold
        )
    return threshold
