"""Dask's data frames and series, a partition at a time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask.dataframe as dd

from nonlin.engine.elementwise import Elementwise
from nonlin.engine.rows import AlongAxes
from nonlin.engine.summary import Summarise
from nonlin.interop.dask import is_symbolic as is_symbolic
from nonlin.interop.dask import lazy_stats
from nonlin.interop.dask.portable import portable


def apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> Sequence[Any]:
    if isinstance(operation, Summarise):
        return [lazy_stats(arguments[0].to_delayed())]
    if any(out is not None for out in outs) or not _stays_in_its_row(operation, arguments):
        raise TypeError(
            f"this call of {operation.program.name} needs to know where each row of a Dask frame "
            "lies: pass frame.to_dask_array(lengths=True)"
        )
    make, positions = portable(operation), range(len(operation.program.results))
    metas = operation(*(getattr(x, "_meta", x) for x in arguments))
    return [dd.map_partitions(_run, make, i, *arguments, meta=metas[i]) for i in positions]


def without_labels(*_: Any) -> Any:
    raise TypeError(
        "glu and logsumexp.backward take no Dask frame: pass frame.to_dask_array(lengths=True)"
    )


def _stays_in_its_row(operation: Any, arguments: Sequence[Any]) -> bool:
    rank = max(getattr(x, "ndim", 0) for x in arguments)
    in_frames = [isinstance(x, dd.DataFrame | dd.Series) for x in arguments]
    spans_rows = [getattr(x, "ndim", 0) == rank for x in arguments]
    if any(map(operator.ne, in_frames, spans_rows)):
        return False
    if isinstance(operation, Elementwise):
        sources = operation.program.gradient_of.values()
        return not operation.random and all(in_frames[i] for i in sources)
    return isinstance(operation, AlongAxes) and 0 not in operation.axes


def _run(make: Callable[[], Any], position: int, *partitions: Any) -> Any:
    return make()(*partitions)[position]
