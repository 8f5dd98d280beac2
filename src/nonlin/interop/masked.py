"""The adapter for masked arrays. A masked element counts for nothing, and its result is masked."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from nonlin.caching import cached_on_owner
from nonlin.engine import arrays
from nonlin.engine.operation import Operation
from nonlin.engine.shapes import describe, missing_axes, stretched_axes
from nonlin.engine.summary import Stats, host_stats
from nonlin.expr import ops
from nonlin.expr.autodiff import FIRST_IN_ROW
from nonlin.expr.graph import Expr, lift
from nonlin.expr.program import Program
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.simplify import simplify
from nonlin.expr.walk import fold, rebuilt

_VISIBLE = ops.parameter("(visible)")


def apply(operation: Operation, arguments: Sequence[Any], outs: Sequence[Any]) -> Sequence[Any]:
    count = len(operation.names)
    if any(map(np.ma.is_masked, arguments[count:])):
        raise ValueError("offsets and index cannot have masked entries")
    data = [np.ma.getdata(x) if np.ma.isMaskedArray(x) else x for x in arguments]
    operands = [arrays.as_operand(*pair) for pair in zip(operation.names, data, strict=False)]
    whole = describe(operation, operands)[0].shape

    def expanded(position: int, x: Any) -> Any:
        if position not in operation.squeezed:
            return x
        return np.expand_dims(x, missing_axes(x.ndim, operation.axes or (), len(whole)))

    masked = [(i, x) for i, x in enumerate(arguments[:count]) if np.ma.isMaskedArray(x)]
    masks = [expanded(i, np.ma.getmaskarray(x)) for i, x in masked]
    hidden, runner = reduce(operator.or_, masks, np.zeros((), bool)), operation
    if hidden.any():
        if any(out is not None and not np.ma.isMaskedArray(out) for out in outs):
            raise TypeError("out must be a masked array, to hold the mask")
        if operation.program.reads_rows or operation.program.gradient_of:
            runner = operation.running(_masking(operation.program))
            data.insert(count, ~hidden)
    results = runner.on_host(data, [out.data if np.ma.isMaskedArray(out) else out for out in outs])
    wrapped = []
    for j, result in enumerate(results):
        out = outs[j] if j < len(outs) else None
        summed = stretched_axes(expanded(count + j, result).shape, whole)
        mask = np.reshape(np.broadcast_to(hidden, whole).all(summed, keepdims=True), result.shape)
        if out is None:
            like = arguments[0] if getattr(arguments[0], "dtype", None) == result.dtype else None
            fill_value = getattr(like, "_fill_value", None)  # .fill_value fails for some dtypes.
            out = np.ma.MaskedArray(result, mask.copy(), fill_value=fill_value)
        elif np.ma.isMaskedArray(out):
            out.mask = mask
        wrapped.append(out)
    return wrapped


def stack(parts: Sequence[Any]) -> Any:
    return np.ma.stack(parts)


def stats(x: Any) -> Stats:
    return host_stats(x.compressed())


def to_host(x: Any) -> Any:
    return x.compressed()


@cached_on_owner
def _masking(program: Program) -> Program:
    """Return the program that keeps hidden elements out of every reduction and every sum.

    It takes one more argument, which says where an element is visible.
    """
    visible = _VISIBLE != 0

    def step(expr: Expr, *args: Expr) -> Expr:
        if expr.op in REDUCTIONS:
            return rebuilt(expr, ops.where(visible, args[0], REDUCTIONS[expr.op].identity))
        return rebuilt(expr, *args)

    first = -ops.row_max(ops.where(visible, -ops.POSITION, -np.inf))
    known = {ops.LENGTH: ops.row_sum(lift(visible)), FIRST_IN_ROW: first == ops.POSITION}
    results = tuple(
        y if j in program.row_results else ops.where(visible, y, 0)
        for j, y in enumerate(fold(simplify(program.results), step, known))
    )
    return replace(program, arguments=(*program.arguments, _VISIBLE), results=results)
