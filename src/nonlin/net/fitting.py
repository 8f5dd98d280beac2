"""One call of `Network.fit`: its epochs, with validation, early stopping and checkpoints."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from nonlin.files import check_writable
from nonlin.net.checkpoint import as_json, snapshot, write
from nonlin.net.data.batches import Dataset, Partitions
from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError
from nonlin.net.evaluation import allowed, evaluated
from nonlin.net.layers.objective import Objective
from nonlin.net.model import TEST_BATCH, Model
from nonlin.net.seeds import derived_seed
from nonlin.net.train.loop import progress_bar
from nonlin.net.train.state import Epoch
from nonlin.net.wiring import needed_for

Prepared: TypeAlias = Dataset | Partitions


def prepared(model: Model, feed: Any, validation: Any) -> tuple[Prepared, Prepared | None]:
    """Return the training data and the validation data, which may be a fraction of `feed`.

    The same seed holds out the same rows, so a resumed run never validates on what it trained on.
    """
    preparation, trained = model.preparation, model.trainer.layers
    if not isinstance(feed, Prepared):
        feed = preparation.opened(feed, keep=True)
    if isinstance(validation, Real):
        if not 0 < float(validation) < 1:
            raise ValueError(f"a validation fraction must be between 0 and 1, not {validation}")
        layers = needed_for(model.layers, [*model.trainer.costs, *allowed(model, feed)])
        random = np.random.default_rng(derived_seed(model.seed, "validation"))
        data, held_out = preparation.for_training(feed, layers).split(float(validation), random)
    else:
        data, scored = preparation.for_training(feed, trained), model.objectives.values()
        preparation.learn_if_present(feed, needed_for(model.layers, scored))
        if validation is None:
            return data, None
        if not isinstance(validation, Prepared):
            validation = preparation.opened(validation, keep=True)
            validation.is_for_training = False
            scored = [*model.trainer.costs, *allowed(model, validation)]  # type: ignore[assignment]
        held_out = preparation.for_training(validation, needed_for(model.layers, scored))
    if data.samples and not held_out.samples:
        raise DataError("the validation data has no rows")
    return data, held_out


@dataclass
class Fitting:
    """Making one checks the options, and changes nothing."""

    model: Model
    epochs: int
    validation: Any
    patience: int | None
    monitor: str | None
    average: float | None
    checkpoint: str | os.PathLike[str] | None

    def __post_init__(self) -> None:
        self.model.trainer.check_trainable()
        if operator.index(self.epochs) < 0:
            raise ValueError(f"epochs must be at least 0, not {self.epochs}")
        if self.average is not None and not 0 < self.average <= 1:
            raise ValueError(f"average must be above 0 and at most 1, not {self.average}")
        self._start: int | None = None  # the epoch of an earlier fit's result, if that competes
        self._watched = self._deciding_when_to_stop()
        if self.checkpoint is not None:
            check_writable(self.checkpoint)
            as_json(self.model.config)

    def run(
        self,
        feed: Any,
        batch_size: int,
        shuffle: bool,
        progress: bool,
        on_epoch: Callable[[Epoch], object] | None,
    ) -> list[Epoch]:
        trainer, history = self.model.trainer, self.model.history
        first, (data, held_out) = len(history), prepared(self.model, feed, self.validation)
        self._note_settings(batch_size)
        if self._watched and history and trainer.state.best is None:
            self._validate(held_out)  # An earlier fit's result stays unless an epoch beats it.
            self._start = first
        with progress_bar(self.epochs * data.samples, progress) as advance:
            while len(history) < first + self.epochs and not trainer.out_of(self.patience):
                steps = trainer.state.optimizer.steps
                epoch = trainer.epoch(data, batch_size, shuffle, advance)
                self._shrink(trainer.state.optimizer.steps - steps)
                with self._averaged():
                    if held_out is not None:
                        epoch.validation.update(self._validate(held_out))
                self._save()
                if on_epoch:
                    on_epoch(epoch)
        trainer.run.release_data()
        self._finish(first)
        return history[first:]

    def _deciding_when_to_stop(self) -> list[Objective]:
        if self.patience is None:
            if self.monitor is not None:
                raise ValueError("monitor decides early stopping, so it needs patience")
            return []
        if self.validation is None or operator.index(self.patience) < 1:
            raise ValueError("early stopping needs a validation set, and a patience of at least 1")
        if self.monitor is None:
            return [*self.model.trainer.costs]
        return [self.model.objectives.named(self.monitor)]

    def _note_settings(self, batch_size: int) -> None:
        """Keep what `nonlin train --resume` goes on with."""
        settings = self.model.trainer.state.settings
        settings.update(batch_size=batch_size, patience=self.patience)
        settings.update(monitor=self.monitor, average=self.average)
        if not isinstance(self.validation, Prepared):  # Then the caller has split the data.
            fraction = isinstance(self.validation, Real)
            settings["validation"] = float(self.validation) if fraction else None

    def _validate(self, held_out: Any) -> dict[str, float]:
        figures = evaluated(self.model, held_out, (), TEST_BATCH)
        if self._watched:
            if absent := [each.name for each in self._watched if each.name not in figures]:
                raise DataError(f"the validation data lacks the columns that {absent[0]!r} reads")
            score = sum(
                (-1) ** each.higher_is_better * figures[each.name] for each in self._watched
            )
            self.model.trainer.note_score(score)
        return figures

    def _shrink(self, steps: int) -> None:
        """Move the weights that have a `shrinkage` towards 0, as an L1 penalty would.

        Noise moves a weight by about the learning rate times the root of the number of steps. A
        share of that distance holds the weights of useless inputs at 0, and slows others little.
        """
        noise = self.model.trainer.state.optimizer.optimizer.learning_rate * steps**0.5
        for options in self.model.config["parameter"]:
            parameter = self.model.parameters[options["name"]]
            if (limit := noise * options.get("shrinkage", 0)) and not parameter.static:
                weights = parameter.snapshot()
                parameter.value = weights - np.clip(weights, -limit, limit)

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        """Fold the epoch's parameters into their moving average, and let that stand in for them.

        The first epochs have a larger share, so that the average soon forgets the start.
        """
        state, parameters = self.model.trainer.state, self.model.trainer.parameters
        if self.average is None:
            yield
            return
        latest = {parameter.name: parameter.snapshot() for parameter in parameters}
        share, earlier = max(self.average, 2 / (len(state.history) + 1)), state.average or latest
        state.average = {name: x + share * (latest[name] - x) for name, x in earlier.items()}
        self._set(state.average)
        try:
            yield
        finally:
            self._set(latest)

    def _set(self, values: Mapping[str, HostArray]) -> None:
        for name, value in values.items():
            self.model.parameters[name].value = value

    def _finish(self, first: int) -> None:
        """End on the best epoch's parameters, or else on their average."""
        trainer, state = self.model.trainer, self.model.trainer.state
        if self.average:
            self._set(state.average)
        if self._watched and state.best:
            if state.best.epoch != self._start or state.best_epoch is None:
                state.best_epoch = state.best.epoch
            trainer.restore_best()
        elif len(state.history) > first:
            state.best_epoch = None
        unsaved, state.best, state.average = self._watched or state.average, None, {}
        if unsaved:
            self._save()

    def _save(self) -> None:
        if self.checkpoint is not None:
            self.model.trainer.check_finite()
            write(self.checkpoint, snapshot(self.model))
