"""A summary of each short row of an array. The rows' summaries are then merged."""

import math

from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.ops import at_least, row_max, row_sum, where
from nonlin.expr.program import Program

MAX_ROW = 2048  # the second pass finds such a row in the cache
FIELDS = ("count", "mean", "std", "min", "max", "mean_abs", "zeros", "nans", "infs")

_X = ops.input("x")


def _summary() -> tuple[Expr, ...]:
    finite = abs(_X) < math.inf
    x = where(finite, _X, 0)
    small = x * (1 / MAX_ROW)  # no sum of these overflows
    count = row_sum(finite)
    divisor = at_least(count, 1)
    rough_mean = row_sum(small) / divisor
    low, high = -row_max(where(finite, -_X, -math.inf)), row_max(where(finite, _X, -math.inf))
    # Squares about the mean do not cancel, and in units of the largest size stay finite.
    span = where(high > low, at_least(high, -low) * (1 / MAX_ROW), 0)
    unit = where(span > 0, span, 1)
    deviation = where(finite, (small - rough_mean) / unit, 0)
    shift = row_sum(deviation) / divisor
    variance = at_least(row_sum(deviation * deviation) / divisor - shift * shift, 0)
    return (
        count,
        where(span == 0, low, (rough_mean + shift * unit) * MAX_ROW),
        where(span > 0, ops.sqrt(variance) * unit * MAX_ROW, 0),
        low,
        high,
        row_sum(abs(small)) / divisor * MAX_ROW,
        row_sum(_X == 0),
        row_sum(ops.isnan(_X)),
        row_sum(abs(_X) == math.inf),
    )


SUMMARY = Program("stats", (_X,), _summary())
