"""Follows what flows through each layer as a network trains."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from nonlin.engine.summary import stats
from nonlin.net.layers.data import Data
from nonlin.net.layers.logs import stored_values
from nonlin.net.layers.objective import Objective
from nonlin.net.model import TEST_BATCH, Model
from nonlin.net.run.multi_device import pass_for
from nonlin.net.run.units import Units, UnitWatcher
from nonlin.net.wiring import needed_for


class LayerStatistics(NamedTuple):
    """A layer's output, in summary. The shares are NaN without an elementwise activation."""

    mean: float
    std: float
    dead: float
    saturated: float


class Watcher:
    """Runs one fixed sample of the training data in the mode "test", so training is unchanged."""

    def __init__(self, network: Model, feed: Any) -> None:
        self._network, self._run = network, pass_for(network.layers.values())
        trained = network.trainer.layers
        self._watched = [x for x in trained if not (isinstance(x, Data | Objective) or x.holds_ids)]
        self._layers = needed_for(network.layers, self._watched)
        data = network.preparation.dataset(feed, trained, learning=True)
        count = min(data.samples, TEST_BATCH)
        self._sample = data.take(np.random.default_rng(0).choice(data.samples, count, False))
        self.history: dict[str, dict[int, LayerStatistics]] = {x.name: {} for x in self._watched}

    def note(self) -> None:
        """Add the layers' statistics as they are now, under the number of finished epochs."""
        units = UnitWatcher(self._watched)
        with np.errstate(all="ignore"):
            self._run.forward(self._layers, self._sample, "test")
            units.count(self._run)
        shares, unknown = units.report(), Units(math.nan, math.nan)
        for layer in self._watched:
            found = stats(stored_values(layer, self._run.frames[layer].outputs["output"]))
            self.history[layer.name][len(self._network.history)] = LayerStatistics(
                found.mean, found.std, *shares.get(layer.name, unknown)
            )
