"""Cross-entropy from logits and class labels."""

from __future__ import annotations

import math
from functools import cache

from nonlin.expr import ops
from nonlin.expr.autodiff import DY, Rule
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr, lift
from nonlin.expr.keepdims import unsqueeze
from nonlin.expr.ops import LENGTH, POSITION, decay, row_max, row_sum, where
from nonlin.expr.program import Program
from nonlin.expr.signature import Signature
from nonlin.expr.walk import substitute
from nonlin.formulas.rows import Options, Row, X, log_of_one_plus

_LABEL, _IGNORED = ops.parameter("labels"), ops.parameter("ignore_index")
_SMOOTHING = ops.parameter("label_smoothing")

_CLASSES = ops.parameter("classes")

WRONG_LABELS = Program(
    "wrong labels",
    (X, _CLASSES, _IGNORED),
    (row_sum(((X < 0) | (X >= _CLASSES)) & (X != _IGNORED)),),
    row_arguments={_CLASSES: True, _IGNORED: True},
    row_results={0: False},
)


@cache
def cross_entropy(smoothed: bool) -> Formula:
    """Return the formula of each row's loss. Its labels and its result have no class axis."""
    defaults = {"labels": 0.0, "ignore_index": -100.0} | (
        {"label_smoothing": 0.0} if smoothed else {}
    )
    signature = Signature("cross_entropy", ("logits",), defaults)
    logits, labels, *rest = signature.leaves
    loss, smooth, direct = (substitute(expr, {X: logits}) for expr in _definition(smoothed))
    with_axis = Formula(signature, loss, rule=Rule(smooth, direct, per_row=True))
    return Formula(
        signature,
        ops.squeeze(with_axis.apply([logits, unsqueeze(ops.stop_gradient(labels)), *rest])),
    )


def _definition(smoothed: bool) -> tuple[Expr, Expr, Expr]:
    """Return the loss, and its gradient in the two forms of a `Rule`.

    The weight of the other classes is summed apart from the label's. A sure and right answer then
    keeps its tiny loss and gradient, which 1 - p would round away.
    """
    row, is_label = Row(Options()), POSITION == _LABEL
    logit = row_max(where(is_label, X, -math.inf))
    lag = where(logit == row.reference, 0, logit - row.reference)
    weight, others = decay(lag), row_sum(where(is_label, 0, row.weight))
    loss = log_of_one_plus(others + (weight - 1))
    # A label that nothing could check beforehand, as under `jax.jit`, gives NaN if it is no class.
    is_class = (_LABEL >= 0) & (_LABEL < LENGTH)
    dy = where(is_class, DY, math.nan)
    share = where(others + weight == 0, 0, dy / (others + weight))
    direct = where(is_label, where(others + weight == 0, -dy, -others * share), row.weight * share)
    smooth = (row.probabilities - lift(is_label)) * dy
    if smoothed:
        loss -= ops.times(1 - _SMOOTHING, lag) + ops.times(
            _SMOOTHING, row_sum(row.lag * (1 / LENGTH))
        )
        shift = where(is_label, 1 - 1 / LENGTH, -1 / LENGTH) * (_SMOOTHING * dy)
        direct, smooth = direct + shift, smooth + shift
    else:
        loss -= lag
    counts = _LABEL != _IGNORED
    loss = where(is_class, loss, math.nan)
    return where(counts, loss, 0), where(counts, smooth, 0), where(counts, direct, 0)
