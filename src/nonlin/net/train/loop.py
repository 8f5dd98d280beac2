"""The training loop, and the state that lets a run go on exactly where it stopped."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nonlin.net.data.batches import Batch, Dataset
from nonlin.net.devices import HostArray
from nonlin.net.errors import ConfigError, DataError, DivergedError
from nonlin.net.inspect.diagnosis import first_fault
from nonlin.net.layers.cost import Cost
from nonlin.net.layers.node import Node
from nonlin.net.optimizers import OptimizerState
from nonlin.net.parameter import Parameter
from nonlin.net.run.multi_device import pass_for
from nonlin.net.run.replay import RecordedStep, can_replay
from nonlin.net.seeds import derived_seed
from nonlin.net.wiring import needed_for

_MAX_RECORDED = 4  # batch sizes


class Epoch(NamedTuple):
    """Each cost per sample while it was trained on, and `evaluate` of the validation set."""

    number: int
    train: dict[str, float]
    validation: dict[str, float]

    def __str__(self) -> str:
        parts = [f"{name} {value:.5g}" for name, value in self.train.items()]
        parts += [f"validation {name} {value:.5g}" for name, value in self.validation.items()]
        return f"epoch {self.number}: {', '.join(parts)}"


@dataclass
class Best:
    """The best epoch so far of a run with early stopping. A lower score is better."""

    epoch: int
    score: float
    values: dict[str, HostArray]


@dataclass
class TrainingState:
    optimizer: OptimizerState = field(default_factory=OptimizerState)
    draws: int = 0  # of dropout masks
    history: list[Epoch] = field(default_factory=list)
    best: Best | None = None


class Trainer:
    _steps: dict[int, RecordedStep]  # by the size of the batch
    _recorded_with: list[object]

    def __init__(
        self, layers: Mapping[str, Node], parameters: Sequence[Parameter], seed: int
    ) -> None:
        self.state, self._every_parameter = TrainingState(), parameters
        self.parameters, self._seed = [p for p in parameters if not p.static], seed
        self.costs = [layer for layer in layers.values() if isinstance(layer, Cost)]
        self.layers, self._every_layer = needed_for(layers, self.costs), layers.values()
        self.clear_state()

    def check_trainable(self) -> None:
        if not self.costs:
            raise ConfigError("the network has no cost layer to train on")
        if not any(cost.needs_gradient for cost in self.costs):
            raise ConfigError("no cost depends on a parameter that can be trained")

    def next_draw(self) -> int:
        self.state.draws += 1
        return self.state.draws

    def epoch(
        self, data: Dataset, batch_size: int, shuffle: bool, advance: Callable[[int], None] | None
    ) -> Epoch:
        if not data.samples:
            raise DataError("the training data has no rows")
        number, order = len(self.state.history) + 1, np.arange(data.samples)
        if shuffle:
            np.random.default_rng(derived_seed(self._seed, "shuffle", number)).shuffle(order)
        totals, replays = [0.0] * len(self.costs), can_replay(self.layers, data)
        self._drop_stale_steps(replays)
        with np.errstate(all="ignore"):
            for index, span in enumerate(data.spans(batch_size), 1):
                picked = order[span]
                try:
                    costs = self._step(data, picked, self.next_draw(), replays)
                except DivergedError as error:
                    raise DivergedError(f"epoch {number}, batch {index}: {error}") from None
                totals = list(map(operator.add, totals, costs))
                if advance:
                    advance(len(picked))
        for parameter in self.parameters:
            parameter.start_gradient(1)
        train = {cost.name: t / data.samples for cost, t in zip(self.costs, totals, strict=True)}
        self.state.history.append(Epoch(number, train, {}))
        return self.state.history[-1]

    def _step(self, data: Dataset, picked: HostArray, draw: int, replays: bool) -> list[float]:
        if recorded := self._steps.get(len(picked)):
            totals = recorded.run_forward(data, picked, draw)
            if math.isfinite(sum(totals)):
                self.state.optimizer.advance()
                recorded.update.replay()
                return totals
        return self._worked_out_step(data.take(picked), len(picked), draw, replays)

    def _worked_out_step(self, batch: Batch, samples: int, draw: int, record: bool) -> list[float]:
        run, device = self.run, self.layers[0].device
        step = RecordedStep(device, batch, draw)
        with device.recording(step.forward if record else None):
            run.forward(self.layers, batch, "train", draw)
        totals = [cost.tally(run.frames[cost]) for cost in self.costs]
        if not math.isfinite(total := sum(totals)):
            what = "NaN" if math.isnan(total) else "infinite"
            raise DivergedError(f"the cost is {what}: {first_fault(run)}")
        self.state.optimizer.advance()
        with device.recording(step.update if record else None):
            run.backward(self.parameters, samples)
            run.update(self.state.optimizer, self.parameters)
        if record:
            step.costs = [run.frames[cost].outputs["output"].values for cost in self.costs]
            self._steps[samples] = step
        return totals

    def _drop_stale_steps(self, replays: bool) -> None:
        """A recording names its arrays and programs, which a user may since have replaced."""
        optimizer = self.state.optimizer
        named = [p.array if p.static else p.writable() for p in self._every_parameter]
        named += [optimizer.slots, optimizer.optimizer.program]
        same = self._recorded_with and all(map(operator.is_, named, self._recorded_with))
        if not (same and replays) or len(self._steps) > _MAX_RECORDED:
            self._steps, self._recorded_with = {}, named

    def clear_state(self) -> None:
        self.run = pass_for(self._every_layer)
        self._steps, self._recorded_with = {}, []

    def checked_cost(self, data: Dataset) -> float:
        """The cost per sample of all of `data` in the mode "check", ready for a backward pass."""
        self.run.forward(self.layers, data.whole, "check")
        return sum(cost.tally(self.run.frames[cost]) for cost in self.costs) / (data.samples or 1)

    def check_finite(self) -> None:
        """The last step of an epoch can spoil a parameter that no cost has read yet."""
        for parameter in self.parameters:
            if not np.isfinite(parameter.device.to_host(parameter.array)).all():
                raise DivergedError(f"parameter {parameter.name!r} has turned NaN or infinite")

    def note_score(self, score: float) -> None:
        best, epoch = self.state.best, len(self.state.history)
        if math.isnan(score):
            raise DivergedError(f"epoch {epoch}: the validation score that decides stopping is NaN")
        if best is None or score < best.score:
            self.state.best = Best(epoch, score, {p.name: p.snapshot() for p in self.parameters})

    def out_of(self, patience: int | None) -> bool:
        best = self.state.best
        return bool(patience and best and len(self.state.history) - best.epoch >= patience)

    def restore_best(self) -> None:
        if best := self.state.best:
            for parameter in self.parameters:
                parameter.value = best.values[parameter.name]
        self.state.best = None


@contextmanager
def progress_bar(samples: int, shown: bool) -> Iterator[Callable[[int], None] | None]:
    """Gives the function that moves it on. It is drawn on a terminal only."""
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
