"""The operation of an elementwise program."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from nonlin.backends.cpu.elementwise import plan_elementwise
from nonlin.backends.layout import Layout, packed_strides
from nonlin.expr.program import RandomWords
from nonlin.functions.launching import ProgramOperation


class Elementwise(ProgramOperation):
    random: RandomWords | None = None

    def drawing(self, random: RandomWords) -> Elementwise:
        """This operation with the words that its program's `RANDOM` reads."""
        drawn = object.__new__(Elementwise)
        drawn.__dict__.update(self.__dict__, random=random)
        return drawn

    @property
    def variant(self) -> Hashable:
        return self.random and self.random.strides

    def on_host(
        self, arguments: Sequence[Any], outs: Sequence[Any] = (), host: int = 0
    ) -> tuple[Any, ...]:
        if random := self.random:
            return self._launch(arguments, outs, host, (random.origin, random.seed))
        return self._launch(arguments, outs, host)

    def _plan(
        self, whole: Layout, arguments: Sequence[Layout | None], results: Sequence[Layout]
    ) -> Callable[..., None]:
        strides = (self.random.strides or packed_strides(whole.shape, 1)) if self.random else None
        width = whole.element.working_width
        return plan_elementwise(self.program, width, whole.shape, arguments, results, strides)
