"""Rows that span chunks: one elementwise pass for each reduction, and no row ever in one piece."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from nonlin.interop.dask.blocks import blockwise, described
from nonlin.interop.passes import COMBINERS, steps_of

# Takes "row_max" or "row_sum" and whole values. Its result broadcasts against them.
Reduce = Callable[[str, Any], Any]


def in_passes(operation: Any, arguments: Sequence[Any], reduce: Reduce) -> Any:
    """The result. One for each row keeps the rows' axes."""
    whole, _ = described(operation, arguments)
    working = np.dtype(f"f{max(whole.dtype.itemsize, 4)}")
    leaves = operation.program.arguments
    values = [x if type(x) is float else x.astype(working) for x in arguments]
    values[0] = _with_every_mask(*values)
    known = dict(zip(leaves, values, strict=False))
    for op, leaf, step in steps_of(operation.program, getattr(operation, "reduces", False)):
        (result,) = blockwise(step, [known[x] for x in step.program.arguments])
        known[leaf] = reduce(op, result).astype(working) if op else result
    return result.astype(whole.dtype)


def _with_every_mask(x: Any, *others: Any) -> Any:
    """What a masked array hides counts in no pass, and every pass reads `x`."""
    for other in others:
        if np.ma.isMaskedArray(getattr(other, "_meta", None)):
            x = da.ma.masked_where(da.broadcast_to(da.ma.getmaskarray(other), x.shape), x)
    return x


def along(axes: tuple[int, ...]) -> Reduce:
    def reduce(op: str, values: Any) -> Any:
        step = partial(_reduced, op)
        return da.reduction(values, step, step, axes, keepdims=True, dtype=np.float64)

    return reduce


@np.errstate(all="ignore")
def _reduced(op: str, block: Any, axis: Any, keepdims: bool) -> Any:
    combine, start = COMBINERS[op]
    if np.ma.isMaskedArray(block):
        hidden = np.ma.getmaskarray(block).all(axis, keepdims=keepdims)
        return np.ma.array(_reduced(op, block.filled(start), axis, keepdims), mask=hidden)
    if op == "row_sum" and block.dtype == np.float64 and block.size:
        for each in axis:  # `reduce` adds pairwise only along memory, and `reduceat` always
            block = combine.reduceat(block, [0], each)
    return combine.reduce(block, axis, np.float64, keepdims=keepdims, initial=start)
