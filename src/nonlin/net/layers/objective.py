"""What costs and validation layers share: labels, row weights, and one number for a pass."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from nonlin.net.errors import ConfigError, choices
from nonlin.net.layers.node import Node, Port
from nonlin.net.signals import Frame

_OUTSIDE: dict[str, Callable[[Any], Any]] = {
    "at least 0": lambda x: x < 0,
    "from 0 to 1": lambda x: (x < 0) | (x > 1),
    "0 or 1": lambda x: (x != 0) & (x != 1),
}


class Limit(NamedTuple):
    """Which values of `source` an objective refuses, and why."""

    source: Node
    wrong: Callable[[Any], Any]
    why: str


class Objective(Node):
    """A cost or a validation layer. An optional last input weighs the rows."""

    arity = (2, 3)
    label = 1  # which input it is
    labels: str | None = None  # a key of _OUTSIDE
    higher_is_better = False

    def connect(self) -> None:
        self.weighted = len(self.options.inputs) > self.arity[0]
        if self.weighted:
            self.expect(self.arity[0], size=1)
        if getattr(self.inputs[self.label].node.options, "encoding", None) not in (None, "labels"):
            raise ConfigError("its label must be numbers, ids, or have encoding = 'labels'")

    def limits(self) -> list[Limit]:
        """Return the values of labels and weights that the data must not have."""
        labels = [self._limit("label", self.label, self.labels)] if self.labels else []
        weights = [self._limit("weight", self.arity[0], "at least 0")] if self.weighted else []
        return labels + weights

    def _limit(self, role: str, index: int, rule: str) -> Limit:
        why = f"is a {role} for {self.name!r}, so must be {rule}"
        return Limit(self.inputs[index].node, _OUTSIDE[rule], why)

    def expect_label(self, size: int) -> None:
        """Check that the label is numbers of this size. Ids will do for a size of 1."""
        source = self.inputs[self.label].node
        if size != 1 or not source.holds_ids:
            self.expect(self.label, size=size)

    def port(self, output: str) -> NoReturn:
        raise ConfigError(f"{self.name!r} is a {self.options.type}, which no layer can read")

    @property
    def tallied(self) -> Sequence[Port]:
        """The values that `tally` reads."""
        return self.inputs

    @abstractmethod
    def tally(self, frame: Frame) -> Any:
        """Return what `result` needs to know of one batch."""

    @abstractmethod
    def result(self, tallies: Sequence[Any], samples: int) -> float:
        """Return the figure for all of the data, from each batch's tally."""


class Objectives(dict[str, Objective]):
    """A network's costs and validation layers, by name."""

    def named(self, name: str) -> Objective:
        if name not in self:
            hint = choices(name, self)
            raise ConfigError(f"no cost or validation layer is called {name!r}; {hint}")
        return self[name]
