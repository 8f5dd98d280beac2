"""The softmax family, as elementwise expressions around reductions. Devices own the loops."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple

from nonlin.expr import ops
from nonlin.expr.graph import Expr, lift
from nonlin.expr.ops import decay, row_max, row_sum, where
from nonlin.expr.program import DY, Program
from nonlin.expr.program import MASK as MASK

Direction = Literal["forward", "backward", "backward_from_output"]

X, Y, SCALE = ops.input("x"), ops.input("y"), ops.parameter("scale")

_MAX_LENGTH = 2.0**63


class RowForm(NamedTuple):
    """Names one program. It takes x or y, then dy, then the mask, then the scale, as they apply."""

    name: str  # "softmax", "log_softmax" or "logsumexp"
    direction: Direction = "forward"
    masked: bool = False
    scaled: bool = False

    @property
    def program(self) -> Program:
        return _program(self)


class _Row:
    """A row, measured from its top entry so that nothing overflows."""

    def __init__(self, form: RowForm) -> None:
        self.counts = MASK != 0 if form.masked else lift(True, "bool")
        self.scale = SCALE if form.scaled else lift(1)
        # Scaling comes after the subtraction, which is exact for the entries that matter.
        # Halving keeps that finite, and the sign decides which entry is on top.
        x = X * where(SCALE < 0, -0.5, 0.5) if form.scaled else X
        x = where(self.counts, x, -math.inf)
        self.top = row_max(x)
        # Entries at +inf tie for the top. Those at -inf never do, so such a row has no weight.
        reference = where(self.top == -math.inf, 0, self.top)
        self.on_top = x == reference
        self.lag = where(self.on_top, 0, x - reference)
        if form.scaled:
            self.top, self.lag = _stretched(self.top), _stretched(self.lag)
        self.weight = decay(self.lag)

    @property
    def share(self) -> Expr:
        """What turns a weight into a probability."""
        total = row_sum(self.weight)
        return where(total == 0, 0, 1 / total)

    @property
    def log_total(self) -> Expr:
        """0 for a row with no weight. The top is summed apart, so that a small rest survives."""
        excess = row_sum(where(self.on_top, 0, self.weight)) + (row_sum(self.on_top) - 1)
        return ops.log1p(ops.saturate(excess, 0, _MAX_LENGTH))


def _stretched(half: Expr) -> Expr:
    return where((half == 0) | (abs(half) == math.inf), half, half * abs(SCALE) * 2)


def _weighed(weight: Expr, value: Expr) -> Expr:
    return where(weight == 0, 0, weight * value)


def _softmax(row: _Row) -> Expr:
    return row.weight * row.share


def _softmax_backward(row: _Row) -> Expr:
    """The weights add up to as much as the row's length, so their sum with dy can overflow.

    Then a shrunk copy of it serves. The 1 is lost in that, and keeps its terms from underflowing.
    """
    term = _weighed(row.weight, DY)
    total, shrunk = row_sum(term), row_sum(term * (1 / _MAX_LENGTH) + 1)
    mean = where(abs(total) < math.inf, total * row.share, shrunk * (row.share * _MAX_LENGTH))
    return _centred(row.weight * row.share, mean, row)


def _softmax_from_output(row: _Row) -> Expr:
    y = where(row.counts, Y, 0)
    return _centred(y, row_sum(_weighed(y, DY)), row)


def _centred(y: Expr, mean: Expr, row: _Row) -> Expr:
    """y(dy - mean). Halving keeps that difference finite, and exact where it cancels."""
    return _weighed(y + y, DY * 0.5 - mean * 0.5) * row.scale


def _log_softmax(row: _Row) -> Expr:
    return row.lag - row.log_total


def _log_softmax_backward(row: _Row) -> Expr:
    spread = row_sum(where(row.counts, DY, 0)) * row.share
    return where(row.share == 0, 0, (DY - row.weight * spread) * row.scale)


def _log_softmax_from_output(row: _Row) -> Expr:
    top = row_max(where(row.counts, ops.at_most(0, Y), -math.inf))  # which takes a NaN for 0
    total = row_sum(where(row.counts, DY, 0))
    return where(top == -math.inf, 0, (DY - decay(Y) * total) * row.scale)


def _logsumexp(row: _Row) -> Expr:
    return row.top + row.log_total


def _logsumexp_backward(row: _Row) -> Expr:
    return _weighed(row.weight * row.share, DY) * row.scale


FORMS: dict[tuple[str, Direction], Callable[[_Row], Expr]] = {
    ("softmax", "forward"): _softmax,
    ("softmax", "backward"): _softmax_backward,
    ("softmax", "backward_from_output"): _softmax_from_output,
    ("log_softmax", "forward"): _log_softmax,
    ("log_softmax", "backward"): _log_softmax_backward,
    ("log_softmax", "backward_from_output"): _log_softmax_from_output,
    ("logsumexp", "forward"): _logsumexp,
    ("logsumexp", "backward"): _logsumexp_backward,
}


@cache
def _program(form: RowForm) -> Program:
    row, forward = _Row(form), form.direction == "forward"
    result = FORMS[form.name, form.direction](row)
    if not (forward and form.name == "logsumexp"):
        nothing = -math.inf if forward and form.name == "log_softmax" else 0
        result = where(row.counts, result, nothing)
    first = Y if form.direction == "backward_from_output" else X
    arguments = (first, *[DY] * (not forward), *[MASK] * form.masked, *[SCALE] * form.scaled)
    name = form.name if forward else f"{form.name}.{form.direction}"
    return Program(
        name,
        arguments,
        (result,),
        well_conditioned=forward and name != "logsumexp",
        may_flush=name == "softmax" and not form.scaled,  # a huge scale makes tiny inputs matter
    )
