"""Cuts a Dask feed into partitions, whose arrays all have the same rows."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import dask.array as da
from dask import delayed
from scipy import sparse

from nonlin.net.data.table import as_array, has_names, is_dask, matcher
from nonlin.net.errors import DataError
from nonlin.net.sequences import Sequences


def is_frame(feed: Any) -> bool:
    return hasattr(feed, "columns") and feed.ndim == 2


def wanted_keys(keys: Any, wanted: Collection[str]) -> list[Any]:
    """Return the keys that match a name or a pattern. Return all if none does, for the error."""
    tests = [*map(matcher, wanted)]
    return [key for key in keys if any(test(str(key)) for test in tests)] or list(keys)


def delayed_feeds(feed: Any, wanted: Collection[str]) -> list[Any]:
    if is_frame(feed):
        return feed[wanted_keys(feed.columns, wanted)].to_delayed()  # type: ignore[no-any-return]
    if not isinstance(feed, Mapping):
        raise DataError("a Dask array needs the name of its layer: feed a dict or a frame")
    given = {key: feed[key] for key in wanted_keys(feed, wanted)}
    names = {key: list(x.columns) for key, x in given.items() if has_names(x)}
    blocks = {key: x.to_delayed().ravel() for key, x in lined_up(given).items()}
    rows = zip(*blocks.values(), strict=True)
    return [delayed(named_feed)(list(blocks), names, *arrays) for arrays in rows]


def named_feed(keys: list[str], names: Mapping[str, list[str]], *arrays: Any) -> dict[str, Any]:
    """Make a feed of one block of each array. An array that was a frame gets its `names` back."""
    feed = dict(zip(keys, arrays, strict=True))
    if names:
        import pandas as pd

        feed |= {key: pd.DataFrame(feed[key], columns=each) for key, each in names.items()}
    return feed


def lined_up(feed: Mapping[str, Any]) -> dict[str, Any]:
    """Return Dask arrays that are cut at the same rows, and nowhere else."""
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
    rows = max(cuts, key=len)
    return {name: x.rechunk((rows, *x.shape[1:])) for name, x in arrays.items()}


def _as_dask(name: str, values: Any) -> Any:
    if isinstance(values, Sequences) or sparse.issparse(values):
        raise DataError(f"{name!r} is a {type(values).__name__}, which cannot join a Dask feed")
    if not is_dask(values):
        values = da.from_array(as_array(values), -1)
    elif not isinstance(values, da.Array):
        values = values.map_partitions(as_array, meta=as_array(values._meta))
    if values.ndim not in (1, 2) or math.isnan(sum(values.shape[1:])):
        raise DataError(f"{name!r} must have shape (rows,) or (rows, columns), not {values.shape}")
    return values
