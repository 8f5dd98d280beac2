"""One call of `Network.fit`: its epochs, with validation, early stopping and checkpoints."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nonlin.files import check_writable
from nonlin.net.checkpoint import as_json
from nonlin.net.data.batches import Dataset
from nonlin.net.errors import DataError
from nonlin.net.layers.objective import Objective
from nonlin.net.train.loop import progress_bar
from nonlin.net.train.state import Epoch
from nonlin.net.wiring import needed_for

if TYPE_CHECKING:
    from nonlin.net.network import Network


@dataclass
class Fitting:
    """Making one checks the options, and changes nothing."""

    model: Network
    epochs: int
    validation: Any
    patience: int | None
    monitor: str | None
    checkpoint: str | os.PathLike[str] | None

    def __post_init__(self) -> None:
        self.model.trainer.check_trainable()
        if operator.index(self.epochs) < 0:
            raise ValueError(f"epochs must be at least 0, not {self.epochs}")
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
        first, (data, held_out) = len(history), self._prepared(feed)
        with progress_bar(self.epochs * data.samples, progress) as advance:
            while len(history) < first + self.epochs and not trainer.out_of(self.patience):
                epoch = trainer.epoch(data, batch_size, shuffle, advance)
                if held_out is not None:
                    self._validate(epoch, held_out)
                self._save()
                if on_epoch:
                    on_epoch(epoch)
        trainer.run.release_data()
        if self._watched:
            trainer.restore_best()
            self._save()
        trainer.state.best = None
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

    def _prepared(self, feed: Any) -> tuple[Dataset, Dataset | None]:
        model, preparation = self.model, self.model.preparation
        evaluated = needed_for(model.layers, model.objectives.values())
        data = preparation.dataset(feed, model.trainer.layers, learning=True)
        preparation.learn_if_present(feed, evaluated)
        if self.validation is None:
            return data, None
        held_out = preparation.dataset(self.validation, evaluated, learning=True)
        if not held_out.samples:
            raise DataError("the validation data has no rows")
        return data, held_out

    def _validate(self, epoch: Epoch, held_out: Dataset) -> None:
        epoch.validation.update(figures := self.model.evaluate(held_out))
        if self._watched:
            score = sum((-1) ** j.higher_is_better * figures[j.name] for j in self._watched)
            self.model.trainer.note_score(score)

    def _save(self) -> None:
        if self.checkpoint is not None:
            self.model.trainer.check_finite()
            self.model.save(self.checkpoint)
