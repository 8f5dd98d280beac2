"""The operation of an elementwise program."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from nonlin.backends.cpu.elementwise import plan_elementwise, plan_packed
from nonlin.backends.cpu.plan import allocator
from nonlin.backends.layout import Layout, packed_strides
from nonlin.engine.launching import Launch, ProgramOperation
from nonlin.expr.program import DY, RandomWords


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
        self, arguments: Sequence[Any], outs: Sequence[Any] = (), omp_parallel: int = 0
    ) -> tuple[Any, ...]:
        if random := self.random:
            return self._launch(arguments, outs, omp_parallel, (random.origin, random.seed))
        return self._launch(arguments, outs, omp_parallel)

    def launch_of(self, layouts: Sequence[Layout | None], outs: Sequence[Any] = ()) -> Launch:
        """Arrays that are all packed alike have nothing to promote, broadcast or merge."""
        x, program = layouts[0], self.program
        shaped = x and program.arguments[0].op == "input" and program.arguments[0] is not DY
        alike = shaped and all(y is None or y == x for y in layouts)
        sums = any(layouts[i] is None for i in program.gradient_of.values())
        if not (x and alike and x.is_packed_floats) or outs or sums or self.random:
            return super().launch_of(layouts, outs)
        count = len(program.results)
        arrays = [*map(bool, layouts), *[True] * count]
        run = plan_packed(program, x.dtype, arrays, math.prod(x.shape)).run
        return Launch(run, [allocator(x)] * count, [x] * count)

    def _plan(
        self, whole: Layout, arguments: Sequence[Layout | None], results: Sequence[Layout]
    ) -> Callable[..., None]:
        strides = (self.random.strides or packed_strides(whole.shape, 1)) if self.random else None
        width = whole.element.working_width
        return plan_elementwise(self.program, width, whole.shape, arguments, results, strides)
