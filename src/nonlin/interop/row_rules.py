"""Derivatives of the softmax family, of any order, for a library that can differentiate.

The forward programs guard ties and infinities in ways that no library should differentiate. So
each rule is a smooth expression of a forward result, which `run` gives along with its own rule.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from nonlin.engine.rows import AlongAxes, along_axes
from nonlin.expr.graph import Expr, lift
from nonlin.expr.ops import exp, row_max, row_sum, where
from nonlin.expr.program import DY, Program
from nonlin.formulas.rows import MASK, SCALE, RowForm, Y

Run = Callable[[Any, Sequence[Any]], Sequence[Any]]


def tangent(
    run: Run, evaluate: Run, operation: Any, arguments: Sequence[Any], y: Any, dx: Any
) -> Any:
    """How the result `y` of a forward operation moves with x."""
    rest = arguments[1:]
    if operation.form.name == "softmax":  # its Jacobian is symmetric
        return evaluate(operation.turned("backward_from_output"), [y, dx, *rest])[0]
    if operation.form.name == "logsumexp":
        y = _probabilities(run, operation, arguments)
    return evaluate(_rule(operation.form, operation.axes, operation.keepdims), [y, dx, *rest])[0]


def smooth_backward(run: Run, evaluate: Run, operation: Any, arguments: Sequence[Any]) -> Any:
    """A backward operation's result, in a form that the library can differentiate."""
    first, dy, *rest = arguments
    if operation.form.direction == "backward_from_output":
        return evaluate(operation, arguments)[0]
    if operation.form.name == "logsumexp":
        shares = _probabilities(run, operation, [first, *rest])
        return evaluate(_rule(operation.form, operation.axes, True), [shares, dy, *rest])[0]
    (y,) = run(operation.turned("forward"), [first, *rest])
    return evaluate(operation.turned("backward_from_output"), [y, dy, *rest])[0]


def _probabilities(run: Run, operation: AlongAxes, arguments: Sequence[Any]) -> Any:
    assert operation.form is not None
    form = operation.form._replace(name="softmax", direction="forward")
    return run(along_axes(form, operation.axes, False), arguments)[0]


@lru_cache(maxsize=256)
def _rule(form: RowForm, axes: tuple[int, ...], keepdims: bool) -> AlongAxes:
    """log_softmax's tangent from y, and logsumexp's tangent and gradient from softmax's."""
    moved = DY * (SCALE if form.scaled else lift(1))
    if form.name == "log_softmax":
        alive = row_max(-math.inf != Y) != 0
        counts = alive & (MASK != 0) if form.masked else alive
        result = where(counts, moved - row_sum(_weighed(exp(Y), moved)), 0)
    else:
        result = row_sum(_weighed(Y, moved)) if form.direction == "forward" else _weighed(Y, moved)
    arguments = (Y, DY, *[MASK] * form.masked, *[SCALE] * form.scaled)
    return AlongAxes(Program(f"{form.name}.rule", arguments, (result,)), axes, keepdims)


def _weighed(share: Expr, value: Expr) -> Expr:
    return share * where(share == 0, 0, value)
