"""Repeats a training step without the Python that worked out what it does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nonlin.net.data.batches import Batch, Dataset
from nonlin.net.devices import Array, Device, HostArray
from nonlin.net.devices.interface import Tape
from nonlin.net.layers.node import Node


def can_replay(layers: Sequence[Node], data: Dataset) -> bool:
    """Whether every batch of one size makes the same calls, on one device."""
    plain = not any(fed.sparse or fed.segments is not None for fed in data.whole.values())
    quiet = not any(
        layer.options.show_layer_stat or getattr(layer.options, "log_error_clipping", False)
        for layer in layers
    )
    one_device = len({layer.device for layer in layers}) == 1
    return plain and quiet and one_device and all(layer.repeatable for layer in layers)


class RecordedStep:
    """The two halves of a step, between which its costs are checked. It owns its batch."""

    def __init__(self, device: Device, batch: Batch, draw: int) -> None:
        self.forward, self.update = Tape(), Tape()
        self.costs: list[Array] = []
        self._device, self._batch, self._draw = device, batch, draw

    def run_forward(self, data: Dataset, picked: HostArray, draw: int) -> list[float]:
        """Each cost's total over the `picked` samples."""
        for name, fed in self._batch.items():
            data.whole[name].values.take(picked, 0, fed.values, "clip")
        self.forward.seed_shift = self.update.seed_shift = draw - self._draw
        self.forward.replay()
        to_host = self._device.to_host
        return [float(np.add.reduce(to_host(cost), None, np.float64)) for cost in self.costs]
