"""The training loop."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from nonlin.expr.program import Program
from nonlin.net.data.batches import Dataset, Partitions
from nonlin.net.devices import HostArray
from nonlin.net.errors import ConfigError, DataError, DivergedError
from nonlin.net.layers.cost import Cost
from nonlin.net.layers.node import Node
from nonlin.net.parameter import Parameter
from nonlin.net.run.multi_device import pass_for
from nonlin.net.run.tracer import is_repeatable
from nonlin.net.seeds import derived_seed
from nonlin.net.train.state import Best, Epoch, TrainingState
from nonlin.net.train.steps import FusedSteps, LayerSteps, RecordedSteps
from nonlin.net.wiring import needed_for
from nonlin.netkernel import UntraceableError


class Trainer:
    """Runs epochs, with the quickest kind of step that the network and the data allow."""

    def __init__(
        self, layers: Mapping[str, Node], parameters: Sequence[Parameter], seed: int
    ) -> None:
        self.state = TrainingState()
        self.parameters, self._seed = [p for p in parameters if not p.static], seed
        self.costs = [layer for layer in layers.values() if isinstance(layer, Cost)]
        self.layers, self._every_layer = needed_for(layers, self.costs), layers.values()
        self.clear_state()

    def check_trainable(self) -> None:
        if not self.costs:
            raise ConfigError("the network has no cost layer to train on")
        if not any(cost.needs_gradient for cost in self.costs):
            raise ConfigError("no cost depends on a parameter that can be trained")

    def epoch(
        self,
        data: Dataset | Partitions,
        batch_size: int,
        shuffle: bool,
        advance: Callable[[int], None] | None,
    ) -> Epoch:
        """Train on every sample once. `advance` is told of each run of samples that is done."""
        if not data.samples:
            raise DataError("the training data has no rows")
        number, totals = len(self.state.history) + 1, [0.0] * len(self.costs)
        random = np.random.default_rng(derived_seed(self._seed, "shuffle", number))
        samples = 0
        for part in data.parts(random if shuffle else None):
            order, samples = np.arange(part.samples, dtype=np.int64), samples + part.samples
            if shuffle:
                random.shuffle(order)
            totals = [*map(operator.add, totals, self._train_on(part, order, batch_size, advance))]
        train = {cost.name: t / samples for cost, t in zip(self.costs, totals, strict=True)}
        self.state.history.append(Epoch(number, train, {}))
        return self.state.history[-1]

    def _train_on(
        self, data: Dataset, order: HostArray, size: int, advance: Callable[[int], None] | None
    ) -> list[float]:
        """Train on the samples in `order`, in batches of `size`, and return each cost's total."""
        data.check_batch_size(size)
        size = min(int(size), len(order))
        steps, done, totals = self._steps_for(data), 0, [0.0] * len(self.costs)
        with np.errstate(all="ignore"):
            while done < len(order):
                try:
                    samples, costs = steps.take(self.state, data, order[done:], size)
                except DivergedError as error:
                    where = f"epoch {len(self.state.history) + 1}, batch {done // size + 1}"
                    raise DivergedError(f"{where}: {error}") from None
                done, totals = done + samples, list(map(operator.add, totals, costs))
                if advance:
                    advance(samples)
        for parameter in self.parameters:
            parameter.start_gradient(1)
        return totals

    def _steps_for(self, data: Dataset) -> LayerSteps | FusedSteps:
        if not is_repeatable(self.layers, data):
            return self._plain
        if self.layers[0].device.kind != "cpu":
            if any(layer.reads_ids_on_host for layer in self.layers):
                return self._plain
            self._recorded.drop_stale(self.state)
            return self._recorded
        program = self.state.optimizer.optimizer.program
        if program not in self._fused:
            try:
                self._fused[program] = FusedSteps(self._plain, self.state)
            except UntraceableError:
                self._fused[program] = self._plain
        return self._fused[program]

    def clear_state(self) -> None:
        self.run = pass_for(self._every_layer)
        self._plain = LayerSteps(self.layers, self.costs, self.parameters, self.run)
        self._recorded = RecordedSteps(self.layers, self.costs, self.parameters, self.run)
        self._fused: dict[Program, LayerSteps | FusedSteps] = {}

    def checked_cost(self, data: Dataset) -> float:
        """Return the cost per sample of `data` in the mode "check", ready for a backward pass."""
        self.run.forward(self.layers, data.whole, "check")
        return sum(cost.tally(self.run.frames[cost]) for cost in self.costs) / (data.samples or 1)

    def check_finite(self) -> None:
        """Raise if the last step has spoilt a parameter, which no cost has read yet."""
        for parameter in self.parameters:
            if not np.isfinite(parameter.device.to_host(parameter.array)).all():
                raise DivergedError(f"parameter {parameter.name!r} has turned NaN or infinite")

    def note_score(self, score: float) -> None:
        """Keep the parameters if `score` is the lowest so far."""
        best, epoch = self.state.best, len(self.state.history)
        if math.isnan(score):
            raise DivergedError(f"epoch {epoch}: the validation score that decides stopping is NaN")
        if best is None or score < best.score:
            self.state.best = Best(epoch, score, {p.name: p.snapshot() for p in self.parameters})

    def out_of(self, patience: int | None) -> bool:
        """Return whether the best epoch lies `patience` or more epochs back."""
        best = self.state.best
        return bool(patience and best and len(self.state.history) - best.epoch >= patience)

    def restore_best(self) -> None:
        if best := self.state.best:
            for parameter in self.parameters:
                parameter.value = best.values[parameter.name]
        self.state.best = None


@contextmanager
def progress_bar(samples: int, shown: bool) -> Iterator[Callable[[int], None] | None]:
    """Yield the function that advances a progress bar, which is drawn only on a terminal."""
    if not shown:
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    drawn = console.is_terminal or console.is_jupyter
    with Progress(console=console, transient=True, disable=not drawn) as progress:
        task = progress.add_task("training", total=samples)
        yield lambda count: progress.advance(task, count)
