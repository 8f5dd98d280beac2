"""A network: what users build, train, run and save."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, get_args

import numpy as np

from nonlin import pickling
from nonlin.net import checkpoint as checkpoints
from nonlin.net.config import (
    Config,
    NodeOptions,
    TableOptions,
    TrainOptions,
    read_config,
    validated,
)
from nonlin.net.dask import is_dask, predict_with_dask
from nonlin.net.data.batches import Dataset, end_to_end
from nonlin.net.data.preparation import Preparation, Units
from nonlin.net.devices import Devices, HostArray
from nonlin.net.errors import ConfigError, choices
from nonlin.net.evaluation import evaluated
from nonlin.net.initialization import ParameterStore
from nonlin.net.layers.node import Node
from nonlin.net.layers.objective import Objective, Objectives
from nonlin.net.layers.validation import Validation
from nonlin.net.optimizers import Optimizer
from nonlin.net.outline import needs_data, resolved
from nonlin.net.placement import Placement, placed
from nonlin.net.run.passes import copied_output
from nonlin.net.run.predictor import Predictor
from nonlin.net.run.units import Report, UnitWatcher
from nonlin.net.scores import Scorer, Scores
from nonlin.net.signals import Mode
from nonlin.net.train.fitting import Fitting
from nonlin.net.train.loop import Trainer
from nonlin.net.train.state import Epoch
from nonlin.net.wiring import build_layers, described_layers, needed_for

FilePath: TypeAlias = str | os.PathLike[str]

TEST_BATCH = 1024


class Network:
    """`config` is the path of a TOML or JSON file, the same as a dict, or a `Graph`.

    A feed maps each data layer's name to an array, a sparse matrix or `Sequences`. It may also be
    a table: a pandas, Polars, Arrow or Dask frame, or the path of a file such as CSV or Parquet.

    `device` overrides the config: one name for every layer, or a dict such as {"cuda:1": "cpu"}.
    """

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
        self.layers = build_layers(layers, devices, store)
        self.parameters = store.parameters
        if config is not self._outline:
            self.config = config.without_values() | {"table": self.config.get("table", {})}
            self.preparation = Preparation(layers, self.preparation.options)
        self.preparation.nodes = self.layers
        del self._outline  # It may hold large initial values.
        self.trainer = Trainer(self.layers, list(self.parameters.values()), self.seed)
        self.objectives = Objectives(
            {name: j for name, j in self.layers.items() if isinstance(j, Objective)}
        )
        self._predictor = Predictor(self.layers.values())
        self._shortcuts: dict[str | None, Any] = {}
        self._samples = 0

    def sized_by(self, feed: Any) -> Any:
        """Build the layers from `feed`, if the config leaves sizes to it. Returns the feed."""
        if "layers" in vars(self):
            return feed
        feed, written = self.preparation.opened(feed, keep=True), described_layers(self._outline)
        config, layers, learned = resolved(self._outline, written, self.preparation.options, feed)
        self._build(config, layers)
        self.preparation.learned = learned
        return feed

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in ("layers", "parameters", "trainer", "objectives", "_shortcuts"):
                raise ConfigError("the config leaves sizes to the data: call fit or prepare first")
            raise AttributeError(f"'Network' object has no attribute {name!r}", name=name, obj=self)

    @property
    def history(self) -> list[Epoch]:
        """Every epoch that this network has been trained for."""
        return self.trainer.state.history

    def prepare(self, feed: Any) -> Dataset:
        """Learn vocabularies, means and fills, if that is still to do. Gives a checked feed."""
        feed = self.sized_by(feed)
        return self.preparation.dataset(feed, list(self.layers.values()), learning=True)

    def read_tables(self, **options: Any) -> None:
        """Read files with other values of the keys in the config's `[table]`.

        Words in `missing` join the earlier ones, and are saved. The other keys are not.
        """
        table = self.preparation.options = self.preparation.options.updated(options)
        if "missing" in options:
            self._shortcuts = {}
            self.config["table"] = {**self.config.get("table", {}), "missing": table.missing}

    def forward(self, feed: Any, mode: Mode = "train") -> dict[str, Any]:
        """Every layer's output for one batch: a cost's for each row, a validation's as a number."""
        if mode not in get_args(Mode):
            raise ValueError(f"mode must be 'train', 'test' or 'check', not {mode!r}")
        layers, run = list(self.layers.values()), self.trainer.run
        data = self.preparation.dataset(feed, layers)
        self._samples = data.samples
        with np.errstate(all="ignore"):
            run.forward(
                layers, data.whole, mode, self.trainer.state.next_draw() if mode == "train" else 0
            )
            return {
                layer.name: layer.result([layer.tally(run.frames[layer])], data.samples)
                if isinstance(layer, Validation)
                else copied_output(layer, run.frames[layer]).for_user()
                for layer in layers
            }

    def backward(self) -> None:
        """Set each parameter's `grad` to the gradient of the last batch's cost per sample."""
        if not self.trainer.run.awaits_backward:
            raise RuntimeError("backward must follow a forward in the mode 'train' or 'check'")
        if not self.trainer.costs:
            raise ConfigError("the network has no cost layer to take the gradient of")
        with np.errstate(all="ignore"):
            self.trainer.run.backward(self.trainer.parameters, self._samples)

    def step(self, optimizer: Optimizer | None = None) -> None:
        """Update the parameters from their gradients, for a training loop of your own."""
        state = self.trainer.state.optimizer
        state.use(optimizer)
        state.advance()
        self.trainer.run.update(state, self.trainer.parameters)

    def fit(
        self,
        feed: Any,
        epochs: int = 1,
        batch_size: int = 32,
        optimizer: Optimizer | None = None,
        *,
        shuffle: bool = True,
        validation: Any = None,
        patience: int | None = None,
        monitor: str | None = None,
        average: float | None = None,
        checkpoint: FilePath | None = None,
        progress: bool = False,
        on_epoch: Callable[[Epoch], object] | None = None,
    ) -> list[Epoch]:
        """Train for `epochs` more, and give their records. The optimiser defaults to the last used.

        With `patience`, stop once the validation cost, or the layer `monitor`, has not improved for
        so many epochs, and end on the best one's parameters. `checkpoint` is saved every epoch.
        `validation` is a feed, or the fraction of `feed` to hold out. With `average`, a moving
        average of the parameters is validated and kept; each epoch has that share in it.
        """
        feed = self.sized_by(feed)
        fitting = Fitting(self, epochs, validation, patience, monitor, average, checkpoint)
        self.trainer.state.optimizer.use(optimizer)
        return fitting.run(feed, batch_size, shuffle, progress, on_epoch)

    def evaluate(self, feed: Any, *layers: str, batch_size: int = TEST_BATCH) -> dict[str, float]:
        """Each cost per sample and each validation layer's figure, or only those of `layers`."""
        return evaluated(self, self._predictor, feed, layers, batch_size)

    def score(self, feed: Any, batch_size: int = TEST_BATCH) -> Scores:
        """RMSE, accuracy, NDCG and the like, in the target's units and beside a constant guess."""
        scorer = Scorer(self)
        return scorer.scores(evaluated(self, self._predictor, feed, (), batch_size, scorer))

    def predict(self, feed: Any, layer: str | None = None, batch_size: int = TEST_BATCH) -> Any:
        """The output of `layer`, by default the one that the first cost reads. Thread-safe.

        A Dask feed gives a lazy result.
        """
        if type(feed) is dict and batch_size is TEST_BATCH and layer in self._shortcuts:
            found = self._shortcuts[layer](feed)
            if found is not None:
                return found
        wanted = self.output_layer(layer)
        if is_dask(feed):
            return predict_with_dask(self, feed, wanted, batch_size)
        layers = needed_for(self.layers, [wanted])
        parts = self.preparation.parts(feed, layers)
        found = end_to_end([self._predictor.predict(layers, data, batch_size) for data in parts])
        if units := self.preparation.units(wanted.name):
            return units.restored(found)
        if self.preparation.is_plain(wanted.name) and (
            shortcut := self._predictor.shortcut(layers)
        ):
            self._shortcuts[layer] = shortcut
        return found

    def report(self, feed: Any, batch_size: int = TEST_BATCH) -> Report:
        """The share of dead and of saturated units in each layer with an elementwise activation."""
        watcher = UnitWatcher(self.layers.values())
        layers = needed_for(self.layers, watcher.layers)
        for run in self._predictor.passes(
            layers, self.preparation.dataset(feed, layers), batch_size
        ):
            watcher.count(run)
        return watcher.report()

    def output_layer(self, name: str | None = None) -> Node:
        if name is None:
            others = [layer for layer in self.layers.values() if not isinstance(layer, Objective)]
            return self.trainer.costs[0].inputs[0].node if self.trainer.costs else others[-1]
        if name not in self.layers:
            raise ConfigError(f"no layer is called {name!r}; {choices(name, self.layers)}")
        if isinstance(self.layers[name], Validation):
            raise ConfigError(f"{name!r} is a validation layer: evaluate gives its figure")
        return self.layers[name]

    def labels(self, layer: str | None = None) -> list[str] | None:
        """The text of the classes that `layer` predicts, in the order of their ids, if any."""
        output = self.output_layer(layer)
        for objective in self.objectives.values():
            label = objective.inputs[objective.label].node
            if objective.inputs[0].node is output and getattr(label.options, "encoding", None):
                learned = self.preparation.learned.get(label.name)
                texts = label.options.vocabulary or (learned.vocabulary if learned else None)
                return list(texts) if texts else None
        return None

    def units(self, layer: str | None = None) -> Units | None:
        """The mean and the scale by which `predict` undoes a target's `standardize`, if it does."""
        return self.preparation.units(self.output_layer(layer).name)

    def save(self, path: FilePath) -> None:
        """Write one safetensors file. Whatever happens, an earlier one at `path` stays whole."""
        checkpoints.write(path, checkpoints.snapshot(self))

    def export(
        self,
        path: FilePath,
        outputs: str | Sequence[str] | None = None,
        *,
        sparse: Sequence[str] = (),
        nested: Sequence[str] = (),
        prefix: str = "nonlin",
        selftest: bool | None = None,
    ) -> None:
        """Write the network to a file that runs without nonlin. The suffix chooses the format.

        `.onnx` is an ONNX model, `.h` a C99 header that needs no heap, and `.glsl` or `.wgsl` a
        shader function of one row. The file computes the layers named in `outputs`, by default
        the one that `predict` gives. A layer that the format cannot hold raises `ConfigError`.

        For ONNX, `sparse` and `nested` name the data layers that are fed sparse rows and
        sub-sequences. In source code, every name starts with `prefix`. A header has a self-test
        unless `selftest` is False.
        """
        from nonlin.net.export import write

        write(self, path, outputs, sparse, nested, prefix, selftest)

    def to(self, device: Placement) -> Network:
        """A copy on other devices, which can go on training where this one stands."""
        return checkpoints.restore(type(self), checkpoints.snapshot(self), device)

    def clear_state(self) -> None:
        """Free the buffers and the gradients."""
        self.trainer.clear_state()
        self._predictor = Predictor(self.layers.values())
        self._shortcuts = {}
        for parameter in self.parameters.values():
            parameter.clear_state()

    def __reduce__(self) -> tuple[Any, ...]:
        state, tensors = checkpoints.snapshot(self)
        state["history"] = [list(epoch) for epoch in state["history"]]
        subclass = [] if type(self) is Network else [type(self)]
        return pickling.recipe("network", state, dict(tensors), *subclass)

    def __repr__(self) -> str:
        if "layers" not in vars(self):
            return "<network whose sizes wait for the data>"
        numbers = sum(int(np.prod(parameter.shape)) for parameter in self.parameters.values())
        return f"<network of {len(self.layers)} layers and {numbers:,} {self.dtype} parameters>"


def unpickled(
    state: dict[str, Any], tensors: Mapping[str, HostArray], kind: type[Network] = Network
) -> Network:
    """Make a pickled network again, from what a checkpoint would hold."""
    return checkpoints.restore(kind, checkpoints.Snapshot(state, tensors))


def load(path: FilePath, device: Placement = None) -> Network:
    """The network that `Network.save` wrote, ready to predict or to go on training.

    Its layers go to the devices that they were saved from, unless `device` overrides those.
    """
    return checkpoints.read(path, Network, device)
