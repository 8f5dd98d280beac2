"""Runs a row program pass by pass, so that a row which spans chunks is never held in one piece."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from nonlin.engine.shapes import describe
from nonlin.expr.reductions import Reduction
from nonlin.interop.dask.blocks import blockwise, summed_to
from nonlin.interop.passes import POSITION, steps_of

Reduce = Callable[[Reduction, Any], Any]
"""Reduces values of the whole shape. Its result broadcasts against them."""


def in_passes(operation: Any, arguments: Sequence[Any], reduce: Reduce) -> list[Any]:
    """Return the results of an operation whose arguments and results all have the row's axes."""
    program, steps = operation.program, steps_of(operation.program)
    whole, results = describe(operation, arguments)
    working = np.dtype(f"f{max(whole.dtype.itemsize, 4)}")
    values = [x if type(x) is float else x.astype(working) for x in arguments]
    values[0] = _with_every_mask(*values)
    known = dict(zip(program.arguments, values, strict=False))

    def run(step: Any) -> list[Any]:
        if POSITION not in known and POSITION in set(step.program.arguments):
            sizes = [n if i in operation.axes else 1 for i, n in enumerate(whole.shape)]
            known[POSITION] = da.arange(math.prod(sizes), dtype=working).reshape(sizes)
        return blockwise(step, [known[x] for x in step.program.arguments])

    for step, totals in steps.reducing:
        for (leaf, reduction), terms in zip(totals, run(step), strict=True):
            known[leaf] = reduce(reduction, terms).astype(working)
    pairs = zip(steps.results, results, strict=True)
    return [summed_to(run(step)[0], result) for step, result in pairs]


def _with_every_mask(x: Any, *others: Any) -> Any:
    """Give `x` the masks of all arguments. Every pass reads `x`, so none counts what they hide."""
    for other in others:
        if np.ma.isMaskedArray(getattr(other, "_meta", None)):
            x = da.ma.masked_where(da.broadcast_to(da.ma.getmaskarray(other), x.shape), x)
    return x


def along(axes: tuple[int, ...]) -> Reduce:
    def reduce(reduction: Reduction, values: Any) -> Any:
        step = partial(_reduced, reduction)
        return da.reduction(values, step, step, axes, keepdims=True, dtype=np.float64)

    return reduce


@np.errstate(all="ignore")
def _reduced(reduction: Reduction, block: Any, axis: Any, keepdims: bool) -> Any:
    combine, start = reduction.ufunc, reduction.identity
    if np.ma.isMaskedArray(block):
        hidden = np.ma.getmaskarray(block).all(axis, keepdims=keepdims)
        return np.ma.array(_reduced(reduction, block.filled(start), axis, keepdims), mask=hidden)
    if reduction.compensated and block.dtype == np.float64 and block.size:
        for each in axis:  # `reduce` adds pairwise only along memory, and `reduceat` always
            block = combine.reduceat(block, [0], each)
    return combine.reduce(block, axis, np.float64, keepdims=keepdims, initial=start)
