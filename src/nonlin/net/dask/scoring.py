"""Predicts with one task for each block of rows, and one copy of the network for each worker."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed

from nonlin.net.dask.serialised import SerialisedNetwork
from nonlin.net.data.partitions import is_frame, lined_up, named_feed, wanted_keys
from nonlin.net.data.table import has_names
from nonlin.net.errors import DataError
from nonlin.net.layers.data import Data
from nonlin.net.layers.node import Node
from nonlin.net.model import Model
from nonlin.net.sequences import Sequences
from nonlin.net.wiring import needed_for


def scored(model: Model, feed: Any, wanted: Node, batch_size: int) -> Any:
    """Return a Dask frame for a frame, and else a Dask array. A feed that cannot fit fails here."""
    layers = needed_for(model.layers, [wanted])
    sources = [layer for layer in layers if isinstance(layer, Data)]
    if is_frame(feed):
        columns = [name for layer in sources for name in _columns(model, layer)]
        blocks: _Partitions | _Blocks = _Partitions(feed[wanted_keys(feed.columns, columns)])
    else:
        feed = feed if isinstance(feed, Mapping) else {_only(sources): feed}
        keys = [k for x in sources for k in ([x.name] if x.name in feed else _columns(model, x))]
        blocks = _Blocks({key: feed[key] for key in wanted_keys(feed, keys)})
    meta = model.predict(blocks.empty, wanted.name, batch_size)
    if isinstance(meta, Sequences):
        raise DataError(
            f"layer {wanted.name!r} gives sequences, which Dask cannot hold: "
            "predict a layer after the pooling, or call .compute() on the feed"
        )
    serialised = SerialisedNetwork.of(model, layers)
    shared = delayed(serialised, name=f"network-{serialised.token}", traverse=False)
    return blocks.mapped(shared, wanted.name, batch_size, meta)


class _Partitions:
    """The result keeps the index: Dask may merge partitions, so an array would not line up."""

    def __init__(self, frame: Any) -> None:
        self._frame, self.empty = frame, frame._meta

    def mapped(self, network: Any, layer: str, batch_size: int, meta: Any) -> Any:
        empty = _indexed(meta, layer, self.empty.index)
        return self._frame.map_partitions(_score_partition, network, layer, batch_size, meta=empty)


class _Blocks:
    def __init__(self, feed: Mapping[str, Any]) -> None:
        self._arrays = list(lined_up(feed).values())
        names = {key: list(x.columns) for key, x in feed.items() if has_names(x)}
        self._feed_of = partial(named_feed, list(feed), names)
        self.empty = self._feed_of(*(np.empty((0, *x.shape[1:]), x.dtype) for x in self._arrays))

    def mapped(self, network: Any, layer: str, batch_size: int, meta: Any) -> Any:
        rows = self._arrays[0].chunks[0]
        indexed = [network, None, da.arange(len(rows), chunks=1), (0,)]
        for i, x in enumerate(self._arrays):
            indexed += [x, (0, 2 + i)[: x.ndim]]
        return da.blockwise(
            partial(_score_blocks, self._feed_of, layer, batch_size),
            (0, 1)[: meta.ndim],
            *indexed,
            new_axes=dict(enumerate(meta.shape[1:], 1)),
            adjust_chunks={0: rows},
            align_arrays=False,
            concatenate=True,
            meta=meta,
            token="predict",
        )


def _columns(model: Model, layer: Data) -> list[str]:
    learned = model.preparation.learned.get(layer.name)
    return (learned.columns if learned else None) or layer.options.patterns


def _only(sources: Sequence[Data]) -> str:
    names = [layer.name for layer in sources]
    if len(names) > 1:
        raise DataError(f"the layers {names!r:.200} each need data: feed a dict or a frame")
    return names[0]


def _score_blocks(
    feed_of: Callable[..., Any],
    layer: str,
    batch_size: int,
    network: SerialisedNetwork,
    number: Any,
    *blocks: Any,
) -> Any:
    try:
        return network.predict(feed_of(*blocks), layer, batch_size)
    except DataError as error:
        raise DataError(f"in block {number[0]}: {error}") from None


def _score_partition(frame: Any, network: SerialisedNetwork, layer: str, batch_size: int) -> Any:
    try:
        return _indexed(network.predict(frame, layer, batch_size), layer, frame.index)
    except DataError as error:
        start = "".join(map(str, frame.index[:1]))
        raise DataError(f"in the partition from index {start}: {error}") from None


def _indexed(rows: Any, layer: str, index: Any) -> Any:
    import pandas as pd

    width = math.prod(rows.shape[1:])
    columns = [layer] if width == 1 else [f"{layer}.{i}" for i in range(width)]
    return pd.DataFrame(rows, index, columns, copy=False)
