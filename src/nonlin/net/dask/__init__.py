"""Dask collections as feeds. Dask is imported only when one arrives."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nonlin.net.layers.node import Node
    from nonlin.net.network import Network


def is_dask(feed: Any) -> bool:
    """Whether `feed` is a Dask array, series or frame, or a mapping that holds one."""
    if "dask.array" not in sys.modules:
        return False
    parts = feed.values() if isinstance(feed, Mapping) else [feed]
    return any(type(part).__module__.startswith(("dask.array", "dask.dataframe")) for part in parts)


def partitions_of(feed: Any, wanted: Collection[str]) -> list[Any]:
    """Return a `Delayed` feed for each partition, with the `wanted` columns or layers."""
    from nonlin.net.dask.partitions import delayed_feeds

    return delayed_feeds(feed, wanted)


def predict_with_dask(model: Network, feed: Any, wanted: Node, batch_size: int) -> Any:
    from nonlin.net.dask.scoring import scored

    return scored(model, feed, wanted, batch_size)
