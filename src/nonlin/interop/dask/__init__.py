"""The adapter for Dask arrays. Calls are lazy, and each worker runs kernels on its own blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed

from nonlin.engine import arrays, summary
from nonlin.engine.shapes import check_outs, describe
from nonlin.engine.summary import Stats
from nonlin.expr.passes import Passes
from nonlin.interop.dask import passes, segments
from nonlin.interop.dask.blocks import aligned, blockwise
from nonlin.interop.squeezed import with_row_axes

_MAX_PASSES = 8  # A longer chain, such as an iteration, gets each row in one block instead.
_COUNTS = ("count", "zeros", "nans", "infs")


def apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> Sequence[Any]:
    values = [_lazy(*pair) for pair in zip(operation.names, arguments, strict=False)]
    if operation.by:
        reduce = segments.over(operation, arguments[-1], values[0])
        return _stored(passes.in_passes(operation, values, reduce), outs)
    return _stored(with_row_axes(_along_axes, operation, values), outs)


def stack(parts: Sequence[Any]) -> Any:
    return da.stack(da.broadcast_arrays(*parts))


def stats(x: Any) -> Stats:
    return lazy_stats(x.to_delayed().ravel())


def is_symbolic(value: Any) -> bool:
    return True


def lazy_stats(blocks: Sequence[Any]) -> Stats:
    """Merge blocks' statistics into lazy scalars, which `dask.compute` gets in one pass."""
    total = delayed(Stats.merged, pure=True)([delayed(summary.stats, pure=True)(x) for x in blocks])
    dtypes = [np.int64 if name in _COUNTS else np.float64 for name in Stats._fields]
    fields = [delayed(dtype, pure=True)(total[i]) for i, dtype in enumerate(dtypes)]
    return Stats(*(da.from_delayed(x, (), t) for x, t in zip(fields, dtypes, strict=True)))


def _lazy(name: str, value: Any) -> Any:
    if not isinstance(value, da.Array):
        operand = value if np.ma.isMaskedArray(value) else arrays.as_operand(name, value)
        value = operand if isinstance(operand, float) else da.from_array(operand)
    if type(value) is not float:
        arrays.numpy_dtype(name, value.dtype)
    return value


def _along_axes(operation: Any, values: Sequence[Any]) -> Sequence[Any]:
    """Run on each block, unless a boundary between chunks cuts the rows."""
    describe(operation, values)
    axes = operation.axes
    if axes and any(len(aligned(values)[1][axis]) > 1 for axis in axes):
        if len(Passes.of(operation.program.results).reducing) <= _MAX_PASSES:
            return passes.in_passes(operation, values, passes.along(axes))
        joined = dict.fromkeys(axes, -1)
        values = [x if type(x) is float else x.rechunk(joined) for x in aligned(values)[0]]
    return blockwise(operation, values)


def _stored(results: Sequence[Any], outs: Sequence[Any]) -> list[Any]:
    """Deliver results to `outs`. A Dask `out` stays lazy, and a NumPy one is filled at once."""
    pairs = [(out, y) for out, y in zip(outs, results, strict=False) if out is not None]
    filled = [(out, y) for out, y in pairs if not isinstance(out, da.Array)]
    for out, _ in filled:
        arrays.check_no_self_overlap(arrays.check_out_kind(out))
    check_outs(outs, results)
    for out, y in pairs:
        if isinstance(out, da.Array):
            out[...] = y
    for (out, _), values in zip(filled, da.compute(*(y for _, y in filled)), strict=True):
        out[...] = values
    return [outs[i] if i < len(outs) and outs[i] is not None else y for i, y in enumerate(results)]
