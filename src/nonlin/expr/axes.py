"""Reductions and shapes as a formula's author writes them, in terms of the row's operations.

A formula sees one row, which is the last axis of its arguments. A reduction without `keepdims` is
wrapped in `ops.squeeze`, so that its result gets the shape that NumPy would give it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from nonlin.expr import ops
from nonlin.expr.autodiff import has_rule
from nonlin.expr.graph import Expr, FormulaError, Operand, lift
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.walk import ordered, rebuilt


def mean(x: Expr) -> Expr:
    return ops.row_sum(x) / ops.LENGTH


def variance(x: Expr, ddof: Operand = 0) -> Expr:
    """Subtracts the mean first, which keeps the accuracy on a row that is far from 0."""
    centred = x - mean(x)
    count = ops.LENGTH if lift(ddof).equals(0) else ops.at_least(ops.LENGTH - ddof, 0)
    return ops.row_sum(centred * centred) / count


def largest(x: Expr) -> Expr:
    """The row's maximum, which is NaN if any element is."""
    return ops.where(ops.row_max(ops.isnan(x)) > 0, math.nan, ops.row_max(x))


def smallest(x: Expr) -> Expr:
    return -largest(-x)


def root(x: Expr) -> Expr:
    """√x for a standard deviation or a norm. As for |x|, the slope at 0 is 0."""
    return ops.where(x == 0, 0, ops.sqrt(ops.where(x == 0, 1, x)))


def norm(x: Expr, order: Operand | None = None) -> Expr:
    """The row's vector norm of this order, which is 2 by default."""
    p = lift(2 if order is None else order)
    if p.equals(2):
        return root(ops.row_sum(x * x))
    if p.equals(math.inf) or p.equals(-math.inf):
        return largest(abs(x)) if p.attr > 0 else smallest(abs(x))
    if p.equals(0):
        return ops.row_sum(x != 0)
    total = ops.row_sum(abs(x) ** p)
    return total if p.equals(1) else ops.where(total == 0, 0, total ** (1 / p))


def require_last_axis(name: str, axis: object) -> None:
    """Refuse the operation `name` unless `axis` is -1."""
    if isinstance(axis, tuple | list) and len(axis) == 1:
        (axis,) = axis
    if isinstance(axis, Expr) or axis != -1:
        raise FormulaError(
            f"a formula cannot use {name} with axis={axis!r}: write axis=-1 (dim=-1 in PyTorch) "
            "in the formula, and choose the axis when you call it, as in f(x, axis=0)"
        )


def reduce(
    name: str, reduction: Callable[[Expr], Expr], x: Operand, axis: object, keepdims: object
) -> Expr:
    """`reduction` of each row of `x`, for a user who called `name` with these options."""
    require_last_axis(name, axis)
    x = lift(x)
    outside = _outside_reductions(x)
    if any(expr.op == "squeeze" for expr in outside):
        raise FormulaError(
            f"a formula cannot use {name} on the result of a reduction that dropped its axis: "
            "write keepdims=True in that reduction"
        )
    if not any(expr.op in ("input", "parameter", "position") for expr in outside):
        raise FormulaError(f"a formula cannot use {name} on one value for each row: leave it out")
    return reduction(x) if keepdims else ops.squeeze(reduction(x))


def expand_dims(a: Expr, axis: object) -> Expr:
    """Give the last axis back to a value whose reductions dropped it."""
    require_last_axis("a new axis", axis)
    outside = _outside_reductions(a)
    if all(expr.op != "squeeze" for expr in outside) or any(e.op == "input" for e in outside):
        raise FormulaError(
            "a formula can add an axis only to the result of a reduction without keepdims: "
            "its arguments broadcast against each other already"
        )
    restored: dict[Expr, Expr] = {}
    for expr in outside:
        if expr.op == "squeeze":
            restored[expr] = expr.args[0]
        elif not _is_reduced(expr):
            restored[expr] = rebuilt(expr, *(restored.get(arg, arg) for arg in expr.args))
    return restored[a]


def squeeze(a: Expr, axis: object = None) -> Expr:
    """Drop the last axis of a value that reductions with `keepdims` made."""
    require_last_axis("squeeze", axis)
    outside = _outside_reductions(a)
    if any(expr.op in ("input", "squeeze") for expr in outside) or not any(
        map(_is_reduced, outside)
    ):
        raise FormulaError("a formula can squeeze only the result of a reduction with keepdims")
    return ops.squeeze(a)


def index(x: Expr, key: object) -> Expr:
    """`x[key]`, for the keys that only add or drop the axis of a reduction's result."""
    if isinstance(key, tuple) and len(key) == 2 and key[0] is Ellipsis:
        if key[1] is None:
            return expand_dims(x, -1)
        if isinstance(key[1], int) and key[1] == 0 and not _has_elements(x):
            return squeeze(x, -1)
    raise FormulaError(
        "a formula cannot use indexing, except r[..., None] after a reduction: write what happens "
        "to one element, and pass the parts of an array as separate inputs"
    )


class Shape:
    """`x.shape` inside a formula. Only its last entry, the row's length, is known."""

    def __init__(self, x: Expr) -> None:
        self._length = ops.LENGTH if _has_elements(x) else None

    def __getitem__(self, key: Any) -> Any:
        if self._length is None:
            raise FormulaError("a formula cannot use .shape of a reduction: write x.shape[-1]")
        if isinstance(key, slice) and key == slice(-1, None):
            return (self._length,)
        require_last_axis(".shape", key)
        return self._length


def _is_reduced(x: Expr) -> bool:
    """Whether `x` is a reduction, or a call such as logsumexp's that hides one."""
    return x.op in REDUCTIONS or (has_rule(x) and x.attr.rule.per_row)


def _has_elements(x: Expr) -> bool:
    return any(expr.op in ("input", "parameter") for expr in _outside_reductions(x))


def _outside_reductions(x: Expr) -> list[Expr]:
    """The nodes of `x`, down to its nearest reductions and squeezes."""

    def needs(expr: Expr) -> Sequence[Expr]:
        return () if _is_reduced(expr) or expr.op == "squeeze" else expr.args

    return ordered([x], needs=needs)
