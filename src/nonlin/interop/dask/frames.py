"""The adapter for Dask's data frames and series, which runs on one partition at a time."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import dask.dataframe as dd

from nonlin.engine.summary import Stats
from nonlin.interop.dask import is_symbolic as is_symbolic
from nonlin.interop.dask import lazy_stats


def apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> Sequence[Any]:
    if any(out is not None for out in outs) or not _stays_in_its_row(operation, arguments):
        raise TypeError(
            f"this call of {operation.program.name} needs to know where each row of a Dask frame "
            "lies: pass frame.to_dask_array(lengths=True)"
        )
    positions = range(len(operation.program.results))
    metas = operation(*(getattr(x, "_meta", x) for x in arguments))
    return [dd.map_partitions(_run, operation, i, *arguments, meta=metas[i]) for i in positions]


def stats(x: Any) -> Stats:
    return lazy_stats(x.to_delayed())


def without_labels(*_: Any) -> Any:
    raise TypeError("this function takes no Dask frame: pass frame.to_dask_array(lengths=True)")


def _stays_in_its_row(operation: Any, arguments: Sequence[Any]) -> bool:
    rank = max(getattr(x, "ndim", 0) for x in arguments)
    in_frames = [isinstance(x, dd.DataFrame | dd.Series) for x in arguments]
    ranks = [rank - (i in operation.squeezed) for i in range(len(arguments))]
    spans_rows = [getattr(x, "ndim", 0) == n for x, n in zip(arguments, ranks, strict=True)]
    if any(map(operator.ne, in_frames, spans_rows)):
        return False
    if operation.by or operation.random or 0 in (operation.axes or ()):
        return False
    return all(in_frames[i] for i in operation.program.gradient_of.values())


def _run(operation: Any, position: int, *partitions: Any) -> Any:
    return operation(*partitions)[position]
