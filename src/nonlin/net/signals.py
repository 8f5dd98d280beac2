"""What flows between layers, and what a layer keeps from its forward pass for the backward one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Literal, TypeAlias

from nonlin.net import kernels
from nonlin.net.devices import Array, Device
from nonlin.net.sequences import Segments

Mode: TypeAlias = Literal["train", "test", "check"]


class Signal:
    """One output for one batch: a dense or sparse matrix on a device, or ids on the host."""

    __slots__ = ("gradient", "segments", "sparse", "values")

    def __init__(self, values: Any, segments: Segments | None = None, sparse: bool = False) -> None:
        self.values, self.segments, self.sparse = values, segments, sparse
        self.gradient: Array = None

    @property
    def rows(self) -> int:
        return self.values.shape[0]  # type: ignore[no-any-return]


class Frame:
    """One layer's inputs, outputs and buffers in one pass.

    Layers hold no state of their own, so several passes can run side by side.
    """

    __slots__ = ("_buffers", "device", "draw", "fed", "inputs", "mode", "outputs", "saved")

    def __init__(self, device: Device) -> None:
        self.device = device
        self.mode: Mode = "test"
        self.draw = 0  # which of the layer's dropout masks
        self.fed: Any = None  # a data layer's part of the batch
        self.inputs: list[Signal] = []
        self.outputs: dict[str, Signal] = {}
        self.saved: dict[str, Any] = {}
        self._buffers: dict[Hashable, tuple[Array, Array]] = {}

    def buffer(self, name: Hashable, shape: tuple[int, int]) -> Array:
        """Return a matrix that is reused from batch to batch, and so holds stale values."""
        view, whole = self._buffers.get(name, (None, None))
        if view is not None and view.shape == shape:
            return view
        rows, columns = shape
        if whole is None or whole.shape[1] != columns:
            whole = self.device.zeros(shape)
        elif whole.shape[0] < rows:
            whole = self.device.zeros((rows + rows // 4, columns))
        view = whole[:rows]
        self._buffers[name] = view, whole
        return view

    def add_gradient(self, output: str, gradient: Array) -> None:
        """Add to an output's gradient. Sums go to a buffer, so `gradient` is never overwritten."""
        signal = self.outputs[output]
        if signal.gradient is None:
            signal.gradient = gradient
        else:
            total = self.buffer((output, "gradient"), gradient.shape)
            self.device.run(kernels.add, (signal.gradient, gradient), (total,))
            signal.gradient = total
