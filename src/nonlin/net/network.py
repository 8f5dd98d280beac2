"""A network: what users build, train, run and save."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from nonlin import pickling
from nonlin.net import checkpoint as checkpoints
from nonlin.net.data.table import is_dask
from nonlin.net.devices import HostArray
from nonlin.net.errors import ConfigError
from nonlin.net.evaluation import evaluated
from nonlin.net.fitting import Fitting
from nonlin.net.layers.validation import Validation
from nonlin.net.model import TEST_BATCH, Model
from nonlin.net.model import FilePath as FilePath
from nonlin.net.optimizers import Optimizer
from nonlin.net.placement import Placement
from nonlin.net.run.passes import copied_output
from nonlin.net.run.predictor import Predictor
from nonlin.net.run.units import Report, UnitWatcher
from nonlin.net.scores import Scorer, Scores
from nonlin.net.signals import Mode
from nonlin.net.train.state import Epoch
from nonlin.net.wiring import needed_for


class Network(Model):
    """A graph of named layers, to train, run, save and export.

    `config` is a `Graph`, a dict, or the path of a TOML or JSON file. One `seed` gives one result.
    `device` overrides the config's devices: it is one name for every layer, or a dict of
    replacements such as {"cuda:1": "cpu"}.

    Most methods take a feed, which maps each data layer's name to an array, a sparse matrix or
    `Sequences`. A feed may also be a table: a pandas, Polars, Arrow or Dask frame, or the path of a
    file such as CSV or Parquet.

        model = net.Network(graph)
        model.fit({"pixels": x, "label": y}, epochs=20)
        probabilities = model.predict({"pixels": x})
    """

    def read_tables(self, **options: Any) -> None:
        """Read files with other values of the keys in the config's `[table]`.

        Words in `missing` join the earlier ones, and are saved. The other keys are not.
        """
        table = self.preparation.options = self.preparation.options.updated(options)
        if "missing" in options:
            self._shortcuts = {}
            self.config["table"] = {**self.config.get("table", {}), "missing": table.missing}

    def forward(self, feed: Any, mode: Mode = "train") -> dict[str, Any]:
        """Run one batch layer by layer, and return every layer's output by name.

        A cost gives a value for each row, and a validation layer gives one number. The mode "train"
        draws a new dropout mask, "check" always uses the same one and clips no gradient, and "test"
        drops nothing.
        """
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
        """Train for `epochs` more, and return their records.

        The optimiser defaults to the last one used, and at first to `Adam()`. `validation` is a
        feed, or the fraction of `feed` to hold out. With `patience`, training stops once the
        validation cost, or the layer `monitor`, has not improved for that many epochs, and ends on
        the best epoch's parameters. With `average`, a moving average of the parameters is validated
        and kept, in which each new epoch has that share. `checkpoint` is a path that is saved to
        after every epoch.
        """
        feed = self.sized_by(feed)
        fitting = Fitting(self, epochs, validation, patience, monitor, average, checkpoint)
        self.trainer.state.optimizer.use(optimizer)
        return fitting.run(feed, batch_size, shuffle, progress, on_epoch)

    def evaluate(self, feed: Any, *layers: str, batch_size: int = TEST_BATCH) -> dict[str, float]:
        """Return each cost per sample and each validation figure, or only those of `layers`."""
        return evaluated(self, feed, layers, batch_size)

    def score(self, feed: Any, batch_size: int = TEST_BATCH) -> Scores:
        """Return measures such as RMSE and accuracy, in the target's units, beside a baseline."""
        scorer = Scorer(self)
        return scorer.scores(evaluated(self, feed, (), batch_size, scorer))

    def predict(self, feed: Any, layer: str | None = None, batch_size: int = TEST_BATCH) -> Any:
        """Return the output of `layer`, by default the one that the first cost reads.

        Several threads may call this at once. A Dask feed gives a lazy result. `batch_size` bounds
        the memory of networks that run layer by layer.
        """
        shortcut = self._shortcuts.get(layer)
        if shortcut and type(feed) is dict and batch_size is TEST_BATCH:
            found = shortcut(feed)
            if found is not None:
                return found
        wanted = self.output_layer(layer)
        if is_dask(feed):
            from nonlin.net.dask.scoring import scored

            return scored(self, feed, wanted, batch_size)
        found = super().predict(feed, layer, batch_size)
        if self.preparation.is_plain(wanted.name) and not self.preparation.units(wanted.name):
            self._shortcuts[layer] = self.predictor.shortcut(needed_for(self.layers, [wanted]))
        return found

    def report(self, feed: Any, batch_size: int = TEST_BATCH) -> Report:
        """Return the shares of dead and of saturated units, for each elementwise activation."""
        watcher = UnitWatcher(self.layers.values())
        layers = needed_for(self.layers, watcher.layers)
        for run in self.predictor.passes(
            layers, self.preparation.dataset(feed, layers), batch_size
        ):
            watcher.count(run)
        return watcher.report()

    def save(self, path: FilePath) -> None:
        """Write one safetensors file. Any file at `path` stays until the new one is whole."""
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
        """Return a copy on other devices, which can go on training where this network stands."""
        return checkpoints.restore(type(self), checkpoints.snapshot(self), device)

    def clear_state(self) -> None:
        """Free the buffers and the gradients."""
        self.trainer.clear_state()
        self.predictor = Predictor(self.layers.values())
        self._shortcuts = {}
        for parameter in self.parameters.values():
            parameter.clear_state()

    def __reduce__(self) -> tuple[Any, ...]:
        state, tensors = checkpoints.snapshot(self)
        state["history"] = [list(epoch) for epoch in state["history"]]
        subclass = [] if type(self) is Network else [type(self)]
        return pickling.recipe("network", state, dict(tensors), *subclass)


def unpickled(
    state: dict[str, Any], tensors: Mapping[str, HostArray], kind: type[Network] = Network
) -> Network:
    """Make a pickled network again, from what a checkpoint would hold."""
    return checkpoints.restore(kind, checkpoints.Snapshot(state, tensors))


def load(path: FilePath, device: Placement = None) -> Network:
    """Read a network that `Network.save` wrote, ready to predict or to go on training.

    Its layers go to the devices that they were saved from, unless `device` overrides those.
    """
    return checkpoints.read(path, Network, device)
