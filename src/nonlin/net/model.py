"""A network's layers, parameters and state, which all the tools around a network work on.

`Network` adds those tools, such as `fit`, `save` and `export`, so none of them imports it.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nonlin.net.config import (
    Config,
    NodeOptions,
    TableOptions,
    TrainOptions,
    read_config,
    validated,
)
from nonlin.net.data.batches import Dataset, end_to_end
from nonlin.net.data.preparation import Preparation, Units
from nonlin.net.devices import Devices, HostArray
from nonlin.net.errors import ConfigError, choices
from nonlin.net.initialization import ParameterStore
from nonlin.net.layers.node import Node
from nonlin.net.layers.objective import Objective, Objectives
from nonlin.net.layers.validation import Validation
from nonlin.net.outline import needs_data, resolved
from nonlin.net.placement import Placement, placed
from nonlin.net.run.predictor import Predictor
from nonlin.net.train.loop import Trainer
from nonlin.net.train.state import Epoch
from nonlin.net.wiring import build_layers, described_layers, needed_for

FilePath: TypeAlias = str | os.PathLike[str]

TEST_BATCH = 1024

_FIXED = frozenset(
    ["seed", "dtype", "config", "layers", "parameters", "objectives", "preparation", "trainer"]
)


class Model:
    """The part of `Network` that builds the layers, and runs them on data in memory."""

    def __init__(
        self,
        config: FilePath | Mapping[str, Any],
        seed: int = 0,
        dtype: Any = "float32",
        device: Placement = None,
        *,
        _saved: Mapping[str, HostArray] | None = None,
    ) -> None:
        self.seed, self.dtype = operator.index(seed), np.dtype(dtype)
        if self.dtype not in (np.float32, np.float64):
            raise ConfigError(f"dtype must be float32 or float64, not {self.dtype}")
        self._shortcuts: dict[str | None, Any] = {}
        self._samples = 0
        self._outline = placed(read_config(config), device)
        self.outline = self.config = self._outline.without_values()
        validated(TrainOptions, self._outline.train, "[train]")
        table = validated(TableOptions, self._outline.table, "[table]")
        layers = described_layers(self._outline)
        self.preparation = Preparation(layers, table)
        if _saved is not None:
            self._build(self._outline, layers, _saved)
        elif not needs_data(layers):
            self._build(*resolved(self._outline, layers, table)[:2])

    def _build(
        self,
        config: Config,
        layers: Mapping[str, NodeOptions],
        saved: Mapping[str, HostArray] | None = None,
    ) -> None:
        devices = Devices(self.dtype)
        store = ParameterStore(config.parameter, devices, self.seed, saved)
        self.layers = MappingProxyType(build_layers(layers, devices, store))
        self.parameters = MappingProxyType(store.parameters)
        if config is not self._outline:
            self.config = config.without_values() | {"table": self.config.get("table", {})}
            self.preparation = Preparation(layers, self.preparation.options)
        self.preparation.nodes = self.layers
        del self._outline  # It may hold large initial values.
        self.trainer = Trainer(self.layers, list(self.parameters.values()), self.seed)
        self.objectives = Objectives(
            {name: j for name, j in self.layers.items() if isinstance(j, Objective)}
        )
        self.predictor = Predictor(self.layers.values())
        self._is_built = True

    def sized_by(self, feed: Any) -> Any:
        """Build the layers from `feed`, if the config leaves sizes to the data. Return the feed."""
        if "layers" in vars(self):
            return feed
        feed, written = self.preparation.opened(feed, keep=True), described_layers(self._outline)
        config, layers, learned = resolved(self._outline, written, self.preparation.options, feed)
        self._build(config, layers)
        self.preparation.learned = learned
        return feed

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in ("layers", "parameters", "trainer", "objectives", "predictor"):
                raise ConfigError("the config leaves sizes to the data: call fit or prepare first")
            raise AttributeError(f"'Network' object has no attribute {name!r}", name=name, obj=self)

        def __setattr__(self, name: str, value: Any) -> None:
            if name in _FIXED and "_is_built" in vars(self):
                raise AttributeError(f"a network's {name} cannot be replaced: build a new network")
            super().__setattr__(name, value)

    @property
    def history(self) -> list[Epoch]:
        """Every epoch that this network has been trained for."""
        return self.trainer.state.history

    def prepare(self, feed: Any) -> Dataset:
        """Learn any vocabularies, means and fills that are missing, and return a checked feed."""
        feed = self.sized_by(feed)
        return self.preparation.dataset(feed, list(self.layers.values()), learning=True)

    def predict(self, feed: Any, layer: str | None = None, batch_size: int = TEST_BATCH) -> Any:
        """Return the output of `layer`, by default the one that the first cost reads."""
        wanted = self.output_layer(layer)
        layers = needed_for(self.layers, [wanted])
        parts = self.preparation.parts(feed, layers)
        found = end_to_end([self.predictor.predict(layers, data, batch_size) for data in parts])
        units = self.preparation.units(wanted.name)
        return units.restored(found) if units else found

    def output_layer(self, name: str | None = None) -> Node:
        """Return the layer called `name`, or by default the one that the first cost reads."""
        if name is None:
            others = [layer for layer in self.layers.values() if not isinstance(layer, Objective)]
            return self.trainer.costs[0].inputs[0].node if self.trainer.costs else others[-1]
        if name not in self.layers:
            raise ConfigError(f"no layer is called {name!r}; {choices(name, self.layers)}")
        if isinstance(self.layers[name], Validation):
            raise ConfigError(f"{name!r} is a validation layer: evaluate gives its figure")
        return self.layers[name]

    def labels(self, layer: str | None = None) -> list[str] | None:
        """Return the names of the classes that `layer` predicts, in id order, if it has any."""
        output = self.output_layer(layer)
        for objective in self.objectives.values():
            label = objective.inputs[objective.label].node
            if objective.inputs[0].node is output and getattr(label.options, "encoding", None):
                learned = self.preparation.learned.get(label.name)
                texts = label.options.vocabulary or (learned.vocabulary if learned else None)
                return list(texts) if texts else None
        return None

    def units(self, layer: str | None = None) -> Units | None:
        """Return the mean and scale by which `predict` undoes a target's `standardize`, if any."""
        return self.preparation.units(self.output_layer(layer).name)

    def __repr__(self) -> str:
        if "layers" not in vars(self):
            return "<network whose sizes wait for the data>"
        numbers = sum(int(np.prod(parameter.shape)) for parameter in self.parameters.values())
        return f"<network of {len(self.layers)} layers and {numbers:,} {self.dtype} parameters>"
