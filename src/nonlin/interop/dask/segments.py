"""Reductions over segments that span chunks. Only a table of the segments is held in one piece."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask import delayed

from nonlin.engine.arrays import Array
from nonlin.engine.rows import Segmented
from nonlin.expr.reductions import Reduction
from nonlin.interop.dask.passes import Reduce

_FAN_IN = 8


class _Table(NamedTuple):
    ids: Array  # sorted
    totals: Array


def over(operation: Segmented, segments: Any, x: Any) -> Reduce:
    ids = _ids(operation, segments, x)

    def reduce(reduction: Reduction, values: Any) -> Any:
        values = values.rechunk((ids.chunks[0], *[-1] * (values.ndim - 1)))
        blocks = zip(ids.to_delayed(), values.to_delayed().ravel(), strict=True)
        tables = [delayed(_table, pure=True)(reduction, *block) for block in blocks]
        while len(tables) > 1:
            groups = [tables[i : i + _FAN_IN] for i in range(0, len(tables), _FAN_IN)]
            tables = [delayed(_merged, pure=True)(reduction, *group) for group in groups]
        meta, columns = np.empty((0,) * values.ndim), list(range(1, values.ndim))
        return ids.map_blocks(
            _looked_up, tables[0], chunks=values.chunks, new_axis=columns, meta=meta
        )

    return reduce


def _ids(operation: Segmented, segments: Any, x: Any) -> Any:
    """Return each row's id. Lazy segments are checked when computed, and others at once."""
    by, shape = operation.by, x.shape
    meta = np.empty(0, np.int64)
    if not isinstance(segments, da.Array):
        segments = da.from_array(operation.checked_segments(segments, shape)[0])
    operation.check_form(segments, shape)
    if by == "index":
        return segments.rechunk(x.chunks[:1]).map_blocks(_checked_ids, operation, meta=meta)
    offsets = delayed(_checked_offsets, pure=True)(segments, operation, shape)
    return da.arange(shape[0], chunks=x.chunks[:1]).map_blocks(_ids_at, offsets, meta=meta)


def _checked_ids(ids: Array, operation: Segmented) -> Array:
    operation.checked_segments(ids, ids.shape)
    return ids


def _checked_offsets(offsets: Array, operation: Segmented, shape: Sequence[int]) -> Array:
    return operation.checked_segments(offsets, shape)[0]


def _ids_at(rows: Array, offsets: Array) -> Array:
    return np.searchsorted(offsets, rows, side="right") - 1


@np.errstate(all="ignore")
def _table(reduction: Reduction, ids: Array, values: Array) -> _Table:
    combine, start = reduction.ufunc, reduction.identity
    order = np.argsort(ids, kind="stable")
    distinct, firsts = np.unique(ids[order], return_index=True)
    grouped = np.ma.filled(values[order].astype(np.float64, copy=False), start)
    return _Table(distinct, combine.reduceat(grouped, firsts))  # which adds pairwise


def _merged(reduction: Reduction, *tables: _Table) -> _Table:
    return _table(reduction, *map(np.concatenate, zip(*tables, strict=True)))


def _looked_up(ids: Array, table: _Table) -> Array:
    return table.totals[np.searchsorted(table.ids, np.ravel(ids))]
