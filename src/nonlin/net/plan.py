"""A run of training as a config's `[train]` describes it, for `nonlin train` and `fit_table`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from numbers import Real
from typing import Any

from nonlin.net.config import TrainOptions, validated
from nonlin.net.errors import ConfigError
from nonlin.net.fitting import prepared
from nonlin.net.network import Network
from nonlin.net.optimizers import OPTIMIZERS, Optimizer

_OF_THE_OPTIMIZER = ("learning_rate", "momentum", "weight_decay")


class Plan:
    """The settings and the prepared data of one run.

    What is `given` comes first. A network that has been trained then keeps the settings of its last
    run, and the rest comes from the config. `epochs` counts the earlier ones too.
    """

    def __init__(self, model: Network, feed: Any, given: Mapping[str, Any]) -> None:
        feed, given = model.sized_by(feed), dict(given)
        self._model, state = model, model.trainer.state
        is_feed = not isinstance(given.get("validation"), Real | None)
        other_data = given.pop("validation") if is_feed else None
        written = model.config.get("train", {})
        if model.history:
            kept = {k: x for k, x in written.items() if k not in ("optimizer", *_OF_THE_OPTIMIZER)}
            written = kept | state.settings
        self.options = options = validated(TrainOptions, {**written, **given}, "[train]")
        self._optimizer = _optimizer(state.optimizer.optimizer, options)
        validation = other_data if is_feed else options.validation
        self.epochs_left = max(options.epochs - len(model.history), 0)
        self.lacks_validation = bool(model.history and options.patience and validation is None)
        self.data, self._held_out = prepared(model, feed, validation)
        self._fraction = None if is_feed else options.validation

    def run(self, **others: Any) -> None:
        """Train. The `others` go to `Network.fit`."""
        options = self.options
        self._model.trainer.state.settings["validation"] = self._fraction
        self._model.fit(
            self.data,
            self.epochs_left,
            options.batch_size,
            self._optimizer,
            validation=self._held_out,
            patience=options.patience,
            monitor=options.monitor,
            average=options.average,
            **others,
        )

    def summary(self) -> str:
        """Say which epoch the network ended on, and how it does on the held-out rows."""
        model, lines = self._model, []
        if best := model.trainer.state.best_epoch:
            lines.append(f"Kept the best epoch, {best} of {len(model.history)}.")
        if self._held_out is not None and (scores := model.score(self._held_out)):
            lines.append(f"On the {self._held_out.samples:,} validation rows:\n{scores}")
        return " ".join(lines)


def _optimizer(last: Any, options: TrainOptions) -> Optimizer:
    """What the options leave out stays as the network has it."""
    method: Any = (
        last if options.optimizer in (None, last.name) else OPTIMIZERS[options.optimizer or ""]()
    )
    given = options.model_dump(include=set(_OF_THE_OPTIMIZER), exclude_none=True)
    for key in given.keys() - {field.name for field in dataclasses.fields(method)}:
        raise ConfigError(f"{method.name} has no {key}")
    return dataclasses.replace(method, **given)  # type: ignore[no-any-return]
