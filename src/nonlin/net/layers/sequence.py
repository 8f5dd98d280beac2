"""Layers that go from the rows of sequences to one row for each sequence, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nonlin.expr.graph import Expr
from nonlin.expr.ops import where
from nonlin.net import kernels
from nonlin.net.devices import Array, HostArray
from nonlin.net.errors import DataError
from nonlin.net.layers.epilogue import LayerOptions
from nonlin.net.layers.layer import Layer
from nonlin.net.layers.registry import register_layer
from nonlin.net.sequences import Segments
from nonlin.net.signals import Frame, Signal


@kernels.kernel
def _matches(a: Expr, b: Expr) -> Expr:
    return where(a == b, 1, 0)


@kernels.kernel
def _share(total: Expr, count: Expr) -> Expr:
    return where(count == 0, 0, total / count)


@kernels.kernel
def _selected(x: Expr, chosen: Expr) -> Expr:
    return where(chosen, x, 0)


class PoolOptions(LayerOptions):
    pooling: Literal["sum", "average", "max", "first", "last"]


@register_layer("pool")
class Pool(Layer):
    """One row for each sequence, or zeros for an empty one. Tied maxima share the gradient."""

    Options = PoolOptions

    def build(self) -> int:
        return self.expect(0)

    def forward(self, frame: Frame, *inputs: Signal) -> Signal:
        device, pooling = self.device, self.options.pooling
        x, segments = inputs[0].values, _sequences(inputs[0], "its input")
        pooled = frame.buffer("sum", (len(segments), self.size))
        if pooling in ("first", "last"):
            filled, ends = self._ends(segments)
            self._move(frame, x, ends, filled, pooled)
        else:
            device.segment_reduce("max" if pooling == "max" else "sum", x, segments.offsets, pooled)
        if pooling == "average":
            device.run(_share, (pooled, device.from_host(segments.lengths[:, None])), (pooled,))
        frame.saved["pooled"] = pooled
        return Signal(pooled)

    def backward(self, frame: Frame, gradient: Array, *inputs: Signal) -> Sequence[Array | None]:
        if not self.inputs[0].needs_gradient:
            return ()
        device, pooling = self.device, self.options.pooling
        x, segments = inputs[0].values, _sequences(inputs[0], "its input")
        spread = frame.buffer(0, x.shape)
        if pooling in ("first", "last"):
            self._move(frame, gradient, *self._ends(segments), spread)
        elif pooling == "sum":
            device.gather(gradient, segments.owners, spread)
        elif pooling == "average":
            lengths = device.from_host(segments.lengths[:, None])
            self._spread(frame, gradient, lengths, segments, spread)
        else:
            winners, ties = frame.buffer("winners", x.shape), frame.buffer("ties", gradient.shape)
            device.gather(frame.saved["pooled"], segments.owners, winners)
            device.run(_matches, (x, winners), (winners,))
            device.segment_reduce("sum", winners, segments.offsets, ties)
            self._spread(frame, gradient, ties, segments, spread)
            device.run(_selected, (spread, winners), (spread,))
        return [spread]

    def _ends(self, segments: Segments) -> tuple[HostArray, HostArray]:
        """Return the sequences that have rows, and the row that is taken from each."""
        filled, last = np.flatnonzero(segments.lengths), self.options.pooling == "last"
        return filled, segments.offsets[filled + last] - last

    def _move(self, frame: Frame, rows: Array, ids: HostArray, to: HostArray, out: Array) -> None:
        moved = frame.buffer("moved", (len(ids), self.size))
        self.device.gather(rows, ids, moved)
        self.device.scatter_add(moved, to, out)

    def _spread(
        self, frame: Frame, gradient: Array, counts: Array, segments: Segments, out: Array
    ) -> None:
        shares = frame.buffer("shares", gradient.shape)
        self.device.run(_share, (gradient, counts), (shares,))
        self.device.gather(shares, segments.owners, out)


@register_layer("expand")
class Expand(Layer):
    """Repeats each row of the first input along a sequence of the second."""

    arity, reads_sparse = (2, 2), True

    def build(self) -> int:
        return self.expect(0)

    def forward(self, frame: Frame, *inputs: Signal) -> Signal:
        x, segments = inputs[0], _sequences(inputs[1], "its second input")
        if x.sparse or x.rows != len(segments):
            raise DataError(f"its first input must have {len(segments)} dense rows, one a sequence")
        repeated = frame.buffer("sum", (inputs[1].rows, self.size))
        self.device.gather(x.values, segments.owners, repeated)
        return Signal(repeated, segments)

    def backward(self, frame: Frame, gradient: Array, *inputs: Signal) -> Sequence[Array | None]:
        if not self.inputs[0].needs_gradient:
            return ()
        total = frame.buffer(0, inputs[0].values.shape)
        offsets = _sequences(inputs[1], "its second input").offsets
        self.device.segment_reduce("sum", gradient, offsets, total)
        return [total]


def _sequences(signal: Signal, what: str) -> Segments:
    if signal.segments is None:
        raise DataError(f"{what} has no sequences: feed net.Sequences(rows, offsets)")
    return signal.segments
