"""One task for each block of rows, and one copy of the network for each worker."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed
from scipy import sparse

from nonlin.net.dask import is_lazy
from nonlin.net.dask.serialised import Parcel
from nonlin.net.data.table import as_array, in_order
from nonlin.net.errors import DataError
from nonlin.net.layers.data import Data
from nonlin.net.layers.node import Node
from nonlin.net.network import Network
from nonlin.net.sequences import Sequences
from nonlin.net.wiring import needed_for


def scored(model: Network, feed: Any, wanted: Node, batch_size: int) -> Any:
    """A Dask frame for a frame, and else a Dask array. A feed that cannot fit fails here."""
    layers = needed_for(model.layers, [wanted])
    sources = [layer.name for layer in layers if isinstance(layer, Data)]
    if hasattr(feed, "columns") and feed.ndim == 2:
        blocks: _Partitions | _Blocks = _Partitions(feed[_read(model, sources, feed.columns)])
    else:
        feed = feed if isinstance(feed, Mapping) else {_only(sources): feed}
        keys = _read(model, sources, feed, by_layer=True)
        ordered = {k: in_order(feed[k], _columns(model, k)) for k in sources if k in keys}
        blocks = _Blocks({key: feed[key] for key in keys} | ordered)
    meta = model.predict(blocks.empty, wanted.name, batch_size)
    if isinstance(meta, Sequences):
        raise DataError(
            f"layer {wanted.name!r} gives sequences, which Dask cannot hold: "
            "predict a layer after the pooling, or call .compute() on the feed"
        )
    parcel = Parcel.of(model, layers)
    shared = delayed(parcel, name=f"network-{parcel.token}", traverse=False)
    return blocks.mapped(shared, wanted.name, batch_size, meta)


class _Partitions:
    """The result keeps the index: Dask may merge partitions, so an array would not line up."""

    def __init__(self, frame: Any) -> None:
        self._frame, self.empty = frame, frame._meta

    def mapped(self, parcel: Any, layer: str, batch_size: int, meta: Any) -> Any:
        empty = _indexed(meta, layer, self.empty.index)
        return self._frame.map_partitions(_score_partition, parcel, layer, batch_size, meta=empty)


class _Blocks:
    """Arrays that are cut at the same rows, and nowhere else."""

    def __init__(self, feed: Mapping[str, Any]) -> None:
        arrays = {name: _as_dask(name, values) for name, values in feed.items()}
        cuts = [x.chunks[0] for x in arrays.values()]
        lengths = {name: x.shape[0] for name, x in arrays.items()}
        if any(map(math.isnan, lengths.values())):
            if len({repr(cut) for cut in cuts}) > 1:
                raise DataError(
                    f"the blocks of {list(feed)!r:.200} cannot be lined up: pass one Dask frame, "
                    "or arrays from to_dask_array(lengths=True) or compute_chunk_sizes()"
                )
        elif len(set(lengths.values())) > 1:
            raise DataError(f"the feed's arrays differ in their number of rows: {lengths!r:.200}")
        self._rows = max(cuts, key=len)
        self._arrays = {n: x.rechunk((self._rows, *x.shape[1:])) for n, x in arrays.items()}
        self.empty = {n: np.empty((0, *x.shape[1:]), x.dtype) for n, x in arrays.items()}

    def mapped(self, parcel: Any, layer: str, batch_size: int, meta: Any) -> Any:
        indexed = [parcel, None, da.arange(len(self._rows), chunks=1), (0,)]
        for i, x in enumerate(self._arrays.values()):
            indexed += [x, (0, 2 + i)[: x.ndim]]
        return da.blockwise(
            partial(_score_blocks, list(self._arrays), layer, batch_size),
            (0, 1)[: meta.ndim],
            *indexed,
            new_axes=dict(enumerate(meta.shape[1:], 1)),
            adjust_chunks={0: self._rows},
            align_arrays=False,
            concatenate=True,
            meta=meta,
            token="predict",
        )


def _read(model: Network, sources: Sequence[str], keys: Any, by_layer: bool = False) -> list[Any]:
    """The keys that are read, so that no other is loaded. All, if some are found by a pattern."""
    wanted: set[str] = set()
    for name in sources:
        columns = _columns(model, name)
        wanted.update(columns if columns and not (by_layer and name in keys) else [name])
    return [key for key in keys if key in wanted] if wanted.issubset(keys) else list(keys)


def _columns(model: Network, source: str) -> list[str] | None:
    learned = model.preparation.learned.get(source)
    return (learned.columns if learned else None) or model.layers[source].options.columns


def _only(sources: Sequence[str]) -> str:
    if len(sources) > 1:
        raise DataError(f"the layers {sources!r:.200} each need data: feed a dict or a frame")
    return sources[0]


def _as_dask(name: str, values: Any) -> Any:
    if isinstance(values, Sequences) or sparse.issparse(values):
        raise DataError(f"{name!r} is a {type(values).__name__}, which cannot join a Dask feed")
    if not is_lazy(values):
        values = da.from_array(as_array(values), -1)
    elif not isinstance(values, da.Array):
        values = values.map_partitions(as_array, meta=as_array(values._meta))
    if values.ndim not in (1, 2) or math.isnan(sum(values.shape[1:])):
        raise DataError(f"{name!r} must have shape (rows,) or (rows, columns), not {values.shape}")
    return values


def _score_blocks(
    names: Sequence[str], layer: str, batch_size: int, parcel: Parcel, number: Any, *blocks: Any
) -> Any:
    try:
        return parcel.network.predict(dict(zip(names, blocks, strict=True)), layer, batch_size)
    except DataError as error:
        raise DataError(f"in block {number[0]}: {error}") from None


def _score_partition(frame: Any, parcel: Parcel, layer: str, batch_size: int) -> Any:
    try:
        return _indexed(parcel.network.predict(frame, layer, batch_size), layer, frame.index)
    except DataError as error:
        start = "".join(map(str, frame.index[:1]))
        raise DataError(f"in the partition from index {start}: {error}") from None


def _indexed(rows: Any, layer: str, index: Any) -> Any:
    import pandas as pd

    width = math.prod(rows.shape[1:])
    columns = [layer] if width == 1 else [f"{layer}.{i}" for i in range(width)]
    return pd.DataFrame(rows, index, columns, copy=False)
