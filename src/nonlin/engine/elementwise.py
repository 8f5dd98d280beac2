"""The operation of an elementwise program."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from nonlin.backends.cpu.elementwise import plan_elementwise, plan_packed
from nonlin.backends.cpu.plan import allocator
from nonlin.backends.layout import Layout, packed_strides
from nonlin.caching import cached_on_owner
from nonlin.engine.operation import Launch, Operation
from nonlin.expr.program import DY, Program


class Elementwise(Operation):
    """Computes each result's element from the arguments' elements at the same position."""

    def _sibling(self, program: Program) -> Any:
        return elementwise(program)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves out the random words, which differ from one block of an array to the next."""
        return elementwise, (self.program,)

    def launch_of(self, layouts: Sequence[Layout | None], outs: Sequence[Any] = ()) -> Launch:
        """Plan a call, by a short cut if its arrays are all packed alike and so need no checks."""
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


@cached_on_owner
def elementwise(program: Program) -> Elementwise:
    """Return the program's own operation, so that all of its callers share their launches."""
    return Elementwise(program)
