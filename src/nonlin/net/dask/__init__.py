"""Predictions for Dask collections. Dask is imported only when one arrives."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nonlin.net.layers.node import Node
    from nonlin.net.network import Network


def is_lazy(feed: Any) -> bool:
    """Whether `feed` is a Dask array, series or frame, or a mapping that holds one."""
    if "dask.array" not in sys.modules:
        return False
    parts = feed.values() if isinstance(feed, Mapping) else [feed]
    return any(type(part).__module__.startswith(("dask.array", "dask.dataframe")) for part in parts)


def predict_lazily(model: Network, feed: Any, wanted: Node, batch_size: int) -> Any:
    from nonlin.net.dask.scoring import scored

    return scored(model, feed, wanted, batch_size)
