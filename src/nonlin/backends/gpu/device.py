"""A GPU, which allocates memory, copies arrays, and runs programs on views of its memory."""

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
    """What the CUDA and WebGPU backends both provide."""

    name: str
    limits: Limits
    widest: int  # the bits of the widest floats that it computes in

    @abstractmethod
    def view_of(self, x: Any) -> View | None:
        """Return the view of `x`, or None if it is not one of this device's arrays."""

    def array_of(self, view: View) -> Any:
        """Return the array of a view that `allocate` or `upload` gave."""
        return view.memory.owner

    @abstractmethod
    def allocate(self, layout: Layout, temporary: bool = False) -> View:
        """Return memory for a packed `layout`. A `temporary` one serves only the current call."""

    @abstractmethod
    def upload(self, array: np.ndarray[Any, Any]) -> View:
        """Copy an array to the device."""

    @abstractmethod
    def download(self, view: View) -> np.ndarray[Any, Any]:
        """Wait for the work that has been launched, and copy a view to the host."""

    @abstractmethod
    def submit(
        self, launches: Sequence[Launch], memories: Sequence[Memory], numbers: Sequence[float]
    ) -> Again:
        """Start the launches in order, and do not wait for them."""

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
        """Launch a program, and do not wait. A row program needs its `axes` or its `segments`.

        Every array broadcasts to `shape`. A result with length 1 along `axes` has a value for each
        row, and a gradient that is smaller than `shape` is summed. A result may be an argument, but
        may not overlap one in any other way.
        """
        slots: dict[object, int] = {}
        views: list[View] = []  # the first that lies in each memory

        def placed(view: View) -> Placed:
            key = id(view.memory.space) if self.limits.shares_buffers else len(views)
            if key not in slots:
                slots[key] = len(views)
                views.append(view)
            return Placed(slots[key], view.start, view.layout)

        given = tuple([placed(x) if isinstance(x, View) else None for x in arguments])
        numbers = [0 if isinstance(x, View) else x for x in arguments]
        seed: Any = random and random.seed
        stored_seed = placed(seed) if isinstance(seed, View) else None
        if isinstance(seed, int):
            numbers += seed_words(seed)
        stream = random and random._replace(seed=0)
        call = Call(width, shape, axes, given, tuple(map(placed, results)), stream, stored_seed)
        if segments is None:
            in_place = any(x.is_at(y) for x in results for y in arguments if isinstance(y, View))
            plan = plan_call(program, call, self.limits, len(views), in_place)
        else:
            plan = plan_segments(program, call, segments, Plan(self.limits, len(views)))
        return self.execute(plan, views, numbers)

    def execute(self, plan: Plan, views: Sequence[View], numbers: Sequence[float]) -> Again:
        """Submit a plan's launches, on the memories of `views` and on new scratch memory."""
        scratch = [
            self.allocate(scratch_layout(x), temporary=True)
            if isinstance(x, int)
            else self.upload(x)
            for x in plan.scratch
        ]
        starting = [x.memory._replace(address=x.memory.address + x.start) for x in scratch]
        return self.submit(plan.launches, [*(x.memory for x in views), *starting], numbers)


def scratch_layout(size: Any) -> Layout:
    return Layout.packed((size,), _BYTE)


def seed_words(seed: int) -> tuple[int, int]:
    """Return a seed's low and high halves, which come last among a launch's numbers."""
    return seed % 2**32, (seed >> 32) % 2**32


def size_in_bytes(layout: Layout) -> int:
    return math.prod(layout.shape) * layout.dtype.itemsize
