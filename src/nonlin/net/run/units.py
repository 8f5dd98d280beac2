"""Finds the units that have stopped learning."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nonlin.net.devices import HostArray
from nonlin.net.layers.layer import Layer
from nonlin.net.layers.node import Node
from nonlin.net.run.passes import Pass

_SMALL = 0.01  # a slope or an output
_NEARLY_ALL = 0.95


class Units(NamedTuple):
    """The shares of a layer's units that are dead, and that are saturated."""

    dead: float
    saturated: float


class Report(dict[str, Units]):
    """`Units` for each layer. It prints as a table."""

    def __str__(self) -> str:
        width = max(map(len, ["layer", *self]))
        rows = [f"{name:{width}}  {a:6.1%}  {b:9.1%}" for name, (a, b) in self.items()]
        return "\n".join([f"{'layer':{width}}    dead  saturated", *rows])


class UnitWatcher:
    """Counts, over batches, how often each unit's slope and output are near 0.

    A unit is dead if both are near 0 on every row. It is saturated if its slope is near 0 on nearly
    every row, while its output is not.
    """

    def __init__(self, layers: Iterable[Node]) -> None:
        self.layers = {
            layer: layer.epilogue
            for layer in layers
            if isinstance(layer, Layer) and not layer.epilogue.activation.formula.reads_rows
        }
        self._counts = {layer: np.zeros((3, layer.size), np.int64) for layer in self.layers}

    def count(self, run: Pass) -> None:
        for layer, epilogue in self.layers.items():
            value, slope = epilogue.value_and_slope(run.frames[layer])
            flat, zero = np.abs(slope) < _SMALL, np.abs(value) < _SMALL
            self._counts[layer] += [(~flat).sum(0), (flat & zero).sum(0), (flat & ~zero).sum(0)]

    def report(self) -> Report:
        return Report({layer.name: _units(*counts) for layer, counts in self._counts.items()})


def _units(steep: HostArray, silent: HostArray, stuck: HostArray) -> Units:
    dead = (steep + stuck == 0) & (silent > 0)
    saturated = (silent + stuck >= _NEARLY_ALL * (steep + silent + stuck)) & (stuck > steep)
    return Units(float(dead.mean()), float(saturated.mean()))
