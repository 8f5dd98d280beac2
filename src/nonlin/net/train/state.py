"""The state that lets a run go on exactly where it stopped."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nonlin.net.devices import HostArray
from nonlin.net.optimizers import OptimizerState


class Epoch(NamedTuple):
    """One epoch's record: each cost per sample during training, and the validation figures."""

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
    """All that a checkpoint holds of a run, besides the parameters."""

    optimizer: OptimizerState = field(default_factory=OptimizerState)
    draws: int = 0  # of dropout masks
    history: list[Epoch] = field(default_factory=list)
    best: Best | None = None
    best_epoch: int | None = None  # whose parameters early stopping has gone back to
    settings: dict[str, Any] = field(default_factory=dict)  # of the last fit
    average: dict[str, HostArray] = field(default_factory=dict)  # of the parameters, during a fit

    def next_draw(self) -> int:
        self.draws += 1
        return self.draws

    def count(self, steps: int) -> None:
        """Count whole steps, each with its own dropout masks."""
        self.draws += steps
        self.optimizer.steps += steps
