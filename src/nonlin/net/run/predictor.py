"""Test passes over a data set, for any number of threads at once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from nonlin.net.data.batches import Dataset
from nonlin.net.layers.node import Node
from nonlin.net.run.multi_device import pass_for
from nonlin.net.run.passes import Pass


class Tester:
    def __init__(self, every_layer: Collection[Node]) -> None:
        self._every_layer = every_layer
        self._idle: list[Pass] = []

    def over(
        self, layers: Sequence[Node], data: Dataset, batch_size: int, read: Callable[[Pass], Any]
    ) -> list[Any]:
        """What `read` takes from each batch's pass, in buffers that no other thread has."""
        try:
            run = self._idle.pop()
        except IndexError:
            run = pass_for(self._every_layer)
        results = []
        with np.errstate(all="ignore"):
            for span in data.spans(batch_size):
                run.forward(layers, data.take(span), "test")
                results.append(read(run))
        run.release_data()
        self._idle.append(run)
        return results
