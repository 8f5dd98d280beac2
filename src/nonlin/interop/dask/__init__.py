"""Dask arrays. Every call is lazy, and each worker runs our kernels on its own blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed

from nonlin.engine import arrays
from nonlin.engine.rows import AlongAxes, Segmented, along_axes
from nonlin.engine.summary import Stats, Summarise, stats
from nonlin.expr.program import argument_name
from nonlin.formulas.rows import MASK
from nonlin.interop.dask import passes, segments
from nonlin.interop.dask.blocks import aligned, blockwise, described
from nonlin.interop.library import numpy_dtype
from nonlin.interop.results import as_mask, check_outs

_COUNTS = ("count", "zeros", "nans", "infs")


def apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> Sequence[Any]:
    if isinstance(operation, Summarise):
        return [lazy_stats(arguments[0].to_delayed().ravel())]
    values = [_lazy(*pair) for pair in zip(operation.program.arguments, arguments, strict=False)]
    if isinstance(operation, Segmented):
        results = [
            passes.in_passes(operation, values, segments.over(operation, arguments[-1], values[0]))
        ]
    elif isinstance(operation, AlongAxes):
        results = [_along_axes(operation, values)]
    else:
        results = blockwise(operation, values)
    return _stored(results, outs)


def stack(parts: Sequence[Any]) -> Any:
    return da.stack(da.broadcast_arrays(*parts))


def is_symbolic(value: Any) -> bool:
    return True


def lazy_stats(blocks: Sequence[Any]) -> Stats:
    """Each field is a lazy scalar. `dask.compute` gets them all in one pass."""
    total = delayed(Stats.merged, pure=True)([delayed(stats, pure=True)(x) for x in blocks])
    dtypes = [np.int64 if name in _COUNTS else np.float64 for name in Stats._fields]
    fields = [delayed(dtype, pure=True)(total[i]) for i, dtype in enumerate(dtypes)]
    return Stats(*(da.from_delayed(x, (), t) for x, t in zip(fields, dtypes, strict=True)))


def _lazy(leaf: Any, value: Any) -> Any:
    name = argument_name(leaf)
    if not isinstance(value, da.Array):
        operand = value if np.ma.isMaskedArray(value) else arrays.as_operand(name, value)
        value = operand if isinstance(operand, float) else da.from_array(operand)
    if type(value) is not float:
        numpy_dtype(name, value.dtype)
    return as_mask(value) if leaf is MASK else value


def _along_axes(operation: AlongAxes, values: Sequence[Any]) -> Any:
    assert operation.form is not None
    described(operation, values)
    axes, (values, chunks) = operation.axes, aligned(values)
    if all(len(chunks[axis]) == 1 for axis in axes):
        (result,) = blockwise(along_axes(operation.form, axes, True), values)
    else:
        result = passes.in_passes(operation, values, passes.along(axes))
    return result.squeeze(axes) if operation.reduces and not operation.keepdims else result


def _stored(results: Sequence[Any], outs: Sequence[Any]) -> list[Any]:
    """A Dask `out` stays lazy, as in Dask's own functions. A NumPy one is filled now."""
    pairs = [(out, y) for out, y in zip(outs, results, strict=False) if out is not None]
    filled = [(out, y) for out, y in pairs if not isinstance(out, da.Array)]
    for out, y in filled:
        arrays.check_out_layout(arrays.check_out_kind(out), y.shape, y.dtype)
    check_outs([out if isinstance(out, da.Array) else None for out in outs], results)
    for out, y in pairs:
        if isinstance(out, da.Array):
            out[...] = y
    for (out, _), values in zip(filled, da.compute(*(y for _, y in filled)), strict=True):
        out[...] = values
    return [outs[i] if i < len(outs) and outs[i] is not None else y for i, y in enumerate(results)]
