"""Copies outputs out of a pass, so that no later batch overwrites them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from nonlin.net.data.batches import Fed
from nonlin.net.layers.node import Node
from nonlin.net.sequences import Sequences, offsets_of
from nonlin.net.signals import Frame


def copied_output(layer: Node, frame: Frame) -> Fed:
    signal = frame.outputs["output"]
    values = signal.values if layer.holds_ids else layer.device.to_host(signal.values)
    return Fed(values.copy(), signal.segments, signal.sparse)


def joined(parts: Sequence[Fed]) -> Any:
    """The batches of one output as an array, a sparse matrix or `Sequences`."""
    rows, segments, is_sparse = parts[0]
    if len(parts) > 1:
        rows = (sparse.vstack if is_sparse else np.concatenate)([part.values for part in parts])
    if segments is None:
        return rows

    def offsets(level: str) -> Any:
        return offsets_of(np.concatenate([np.diff(getattr(p.segments, level)) for p in parts]))

    nested = segments.sub_offsets is not None
    return Sequences(rows, offsets("offsets"), offsets("sub_offsets") if nested else None)
