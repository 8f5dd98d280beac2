"""A GPU: it allocates, copies, and runs programs on views of its memory."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nonlin.backends.gpu.launch import Launch
from nonlin.backends.gpu.plan import Plan
from nonlin.backends.gpu.planning import Call, Placed, plan_call
from nonlin.backends.gpu.programs import COPY
from nonlin.backends.gpu.scheduling import Limits
from nonlin.backends.gpu.segments import Segments, plan_segments
from nonlin.backends.gpu.view import Memory, View
from nonlin.backends.layout import Layout, Shape
from nonlin.expr.program import Program, RandomWords

Again: TypeAlias = Callable[[], object]  # makes the same launches on the same memory

_BYTE = np.dtype(np.uint8)


class Device(ABC):
    name: str
    limits: Limits
    widest: int  # the bits of the widest floats that it computes in

    @abstractmethod
    def view_of(self, x: Any) -> View | None:
        """None if `x` is not of the type that holds arrays on this device."""

    def array_of(self, view: View) -> Any:
        """The array of a view that `allocate` or `upload` gave."""
        return view.memory.owner

    @abstractmethod
    def allocate(self, layout: Layout) -> View:
        """Memory for a packed `layout`."""

    @abstractmethod
    def upload(self, array: np.ndarray[Any, Any]) -> View: ...

    @abstractmethod
    def download(self, view: View) -> np.ndarray[Any, Any]:
        """Waits for the work that has been launched."""

    @abstractmethod
    def submit(
        self, launches: Sequence[Launch], memories: Sequence[Memory], numbers: Sequence[float]
    ) -> Again:
        """Start these in order, and do not wait."""

    def copy(self, source: View, target: View) -> None:
        """Broadcast and convert `source` into a `target` of floats, which it does not overlap."""
        width = target.layout.element.working_width
        self.run(COPY, width, target.layout.shape, [source], [target])

    def run(
        self,
        program: Program,
        width: int,
        shape: Shape,
        arguments: Sequence[View | float],
        results: Sequence[View],
        *,
        axes: tuple[int, ...] | None = None,
        segments: Segments | None = None,
        random: RandomWords | None = None,
    ) -> Again:
        """Launch, and do not wait. A row program needs its `axes` or its `segments`.

        Everything broadcasts to `shape`, and an elementwise result that is smaller is summed to.
        A result may be an argument, but not overlap one in any other way.
        """
        slots: dict[object, int] = {}
        memories: list[Memory] = []

        def placed(view: View) -> Placed:
            key = id(view.memory.space) if self.limits.shares_buffers else len(memories)
            if key not in slots:
                slots[key] = len(memories)
                memories.append(view.memory)
            return Placed(slots[key], view.start, view.layout)

        given = tuple([placed(x) if isinstance(x, View) else None for x in arguments])
        numbers = [0 if isinstance(x, View) else x for x in arguments]
        seed: Any = random and random.seed
        stored_seed = placed(seed) if isinstance(seed, View) else None
        if isinstance(seed, int):
            numbers += [seed % 2**32, (seed >> 32) % 2**32]
        call = Call(
            width, shape, axes, given, tuple(map(placed, results)),
            random and random._replace(seed=0), stored_seed,
        )  # fmt: skip
        if segments is None:
            in_place = any(x.is_at(y) for x in results for y in arguments if isinstance(y, View))
            plan = plan_call(program, call, self.limits, len(memories), in_place)
        else:
            plan = plan_segments(program, call, segments, Plan(self.limits, len(memories)))
        return self.submit(plan.launches, [*memories, *map(self._scratch, plan.scratch)], numbers)

    def _scratch(self, wanted: int | np.ndarray[Any, Any]) -> Memory:
        if isinstance(wanted, int):
            return self.allocate(Layout.packed((wanted,), _BYTE)).memory
        return self.upload(wanted).memory


def size_in_bytes(layout: Layout) -> int:
    return math.prod(layout.shape) * layout.dtype.itemsize
