"""What costs and validation layers share: labels, row weights, and one number for a pass."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from nonlin.net.errors import ConfigError
from nonlin.net.layers.node import Node
from nonlin.net.signals import Frame

REFUSED_LABELS: dict[str, Callable[[Any], Any]] = {
    "at least 0": lambda labels: labels < 0,
    "from 0 to 1": lambda labels: (labels < 0) | (labels > 1),
    "0 or 1": lambda labels: (labels != 0) & (labels != 1),
}


class Judge(Node):
    """Its last input, if it is given, weighs the rows."""

    arity = (2, 3)
    label = 1  # which input it is
    labels: str | None = None  # a key of REFUSED_LABELS
    higher_is_better = False

    def connect(self) -> None:
        self.weighted = len(self.options.inputs) > self.arity[0]
        if self.weighted:
            self.expect(self.arity[0], size=1)
        if getattr(self.inputs[self.label].node.options, "encoding", None) not in (None, "labels"):
            raise ConfigError("its label must be numbers, ids, or have encoding = 'labels'")

    def expect_label(self, size: int) -> None:
        """Numbers of this size. Ids will do for one number."""
        source = self.inputs[self.label].node
        if size != 1 or not source.holds_ids:
            self.expect(self.label, size=size)

    def port(self, output: str) -> NoReturn:
        raise ConfigError(f"{self.name!r} is a {self.options.type}, which no layer can read")

    @abstractmethod
    def tally(self, frame: Frame) -> Any:
        """What `result` needs to know of one batch."""

    @abstractmethod
    def result(self, tallies: Sequence[Any], samples: int) -> float:
        """The number for a pass."""
