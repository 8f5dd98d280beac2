"""An operation is a program together with how it walks its arrays: by element, row or segment.

Every public function builds one and calls it. Adapters for other libraries see nothing else.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, Self

import numpy as np

from nonlin.backends.cache import LaunchCache
from nonlin.backends.cpu.plan import allocator
from nonlin.backends.layout import Layout
from nonlin.engine import arrays
from nonlin.engine.arrays import Array
from nonlin.engine.dispatch import adapter_for
from nonlin.engine.ranges import check_numbers
from nonlin.engine.shapes import check_outs, describe, missing_axes
from nonlin.expr.program import Program, RandomWords, argument_name


class Launch(NamedTuple):
    """All that follows from the layouts of a call on the CPU."""

    run: Callable[..., None]
    allocators: list[Callable[[], Array]]
    results: list[Layout]


class Operation(ABC):
    """Runs a program on arrays of any library, and on NumPy's by itself."""

    axes: tuple[int, ...] | None = None
    """The axes along which a row runs, if rows run along axes."""

    by: str | None = None
    """How a further, last argument divides axis 0 into rows, if it does: "offsets" or "index"."""

    random: RandomWords | None = None
    """The words that the program's `RANDOM` reads."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.names = [argument_name(leaf) for leaf in program.arguments]
        self.launches: LaunchCache[Any] = LaunchCache()
        count, rows = len(program.arguments), program.row_arguments
        squeezed = {i for i, leaf in enumerate(program.arguments) if not rows.get(leaf, True)}
        squeezed |= {count + j for j, i in program.gradient_of.items() if i in squeezed}
        squeezed |= {count + j for j, keepdims in program.row_results.items() if not keepdims}
        self.squeezed = frozenset(squeezed)
        """The places in (*arguments, *results) of the arrays that lack the row's axes."""

    def __call__(self, *arguments: Any, out: Any = None) -> tuple[Any, ...]:
        """Return the results. `out` is an array for the first, or an array or None for each."""
        check_numbers(self.program, arguments)
        outs = as_outs(out)
        if adapter := adapter_for((*arguments, *outs)):
            return tuple(adapter.apply(self, arguments, outs))
        return self.on_host(arguments, outs)

    @abstractmethod
    def _sibling(self, program: Program) -> Self:
        """Return the operation that walks arrays as this one does, for another program."""

    @abstractmethod
    def _plan(
        self, whole: Layout, arguments: Sequence[Layout | None], results: Sequence[Layout]
    ) -> Callable[..., None]:
        """Return `run(omp_parallel, *arguments, *results, *extra)`."""

    def running(self, program: Program) -> Self:
        """Return the operation of a derived program, with the same rows and random words."""
        sibling = self._sibling(program)
        return sibling.drawing(self.random) if self.random else sibling

    def drawing(self, random: RandomWords) -> Self:
        """Return this operation with other random words. The two share their launches."""
        return self._with(random=random)

    def _with(self, **changes: Any) -> Self:
        """Return a copy that shares this operation's launches, and nothing else that is cached."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, _derived={}, **changes)
        return other

    @property
    def variant(self) -> Hashable:
        """Whatever a plan depends on, besides the layouts."""
        return self.random and self.random.strides

    def layouts(self, arguments: Sequence[Layout | None]) -> tuple[Layout, list[Layout]]:
        """Lay out the whole and each result, in the memory order of the arguments."""
        program, (whole, results) = self.program, describe(self, arguments)
        inputs = (
            x for leaf, x in zip(program.arguments, arguments, strict=True) if leaf.op == "input"
        )
        order = next((x.order() for x in inputs if x and x.shape == whole.shape), None)

        def order_of(j: int) -> Sequence[int] | None:
            if j in program.gradient_of:
                return (like := arguments[program.gradient_of[j]]) and like.order()
            if program.row_results.get(j, True) or not order:
                return order
            kept = sorted(set(order) - set(self.axes or ()))
            return [kept.index(axis) for axis in order if axis in kept]

        packed = [Layout.packed(*result, order_of(j)) for j, result in enumerate(results)]
        return Layout.packed(*whole, order), packed

    def with_row_axes(self, position: int, layout: Layout, whole: Layout) -> Layout:
        """Return how a kernel sees the array at `position` in (*arguments, *results)."""
        if position not in self.squeezed:
            return layout
        return layout.expanded(missing_axes(len(layout.shape), self.axes or (), len(whole.shape)))

    def on_host(
        self, arguments: Sequence[Any], outs: Sequence[Any] = (), omp_parallel: int = 0
    ) -> tuple[Any, ...]:
        """Run on NumPy arrays and numbers. `omp_parallel` is 0, or a `GOMP_parallel` to borrow."""
        extra = (self.random.origin, self.random.seed) if self.random else ()
        return self._launch(arguments, outs, omp_parallel, extra)

    def _launch(
        self, arguments: Sequence[Any], outs: Sequence[Any], omp_parallel: int, extra: Sequence[Any]
    ) -> tuple[Any, ...]:
        operands, plain = list(arguments), type(arguments[0]) is np.ndarray
        for i, x in enumerate(arguments):
            if type(x) is not np.ndarray and type(x) is not float:
                operands[i], plain = arrays.as_operand(self.names[i], x), False
        if outs:
            operands = arrays.apart_from(outs, operands)
        run, allocators, _ = self.launch_for(operands, outs)
        results = [new() if out is None else out for new, out in zip_longest(allocators, outs)]
        run(omp_parallel, *operands, *results, *extra)
        if plain and all(result.ndim for result in results):
            return tuple(results)
        return tuple(
            result if any(result is out for out in outs) else self._like_input(j, result, arguments)
            for j, result in enumerate(results)
        )

    def launch_for(self, operands: Sequence[Any], outs: Sequence[Any]) -> Launch:
        """Return the launch for floats and NumPy arrays, from the cache if it is there."""
        layouts: list[Hashable] = [
            None if type(x) is float else (x.shape, x.strides, x.dtype) for x in operands
        ]
        if outs:
            layouts += [out is None or (out.shape, out.strides, out.dtype) for out in outs]
        key = (self.variant, *layouts)
        found: Launch | None = self.launches.get(key)
        if found is None:
            pairs = zip(self.names, operands, strict=True)
            given = [
                None if type(x) is float else Layout.of(arrays.as_array(name, x))
                for name, x in pairs
            ]
            self.launches.put(key, found := self.launch_of(given, outs))
        return found

    def launch_of(self, layouts: Sequence[Layout | None], outs: Sequence[Any] = ()) -> Launch:
        """Check a call's layouts, and plan it. A number's layout is None."""
        whole, results = self.layouts(layouts)
        allocators = [allocator(result) for result in results]
        check_outs(outs, results)
        for j, out in enumerate(outs):
            if out is not None:
                arrays.check_no_self_overlap(out)
                results[j] = Layout.of(out)
        seen: list[Any] = [*layouts, *results]
        for i in self.squeezed:
            seen[i] = seen[i] and self.with_row_axes(i, seen[i], whole)
        run = self._plan(whole, seen[: len(layouts)], seen[len(layouts) :])
        return Launch(run, allocators, results)

    def _like_input(self, position: int, result: Array, arguments: Sequence[Any]) -> Any:
        program = self.program
        if position in program.row_results:
            return arrays.like_input(result, [])
        if position in program.gradient_of:
            return arrays.like_input(result, [arguments[program.gradient_of[position]]])
        pairs = zip(program.arguments, arguments, strict=True)
        return arrays.like_input(result, [x for leaf, x in pairs if leaf.op == "input"])


def as_outs(out: Any) -> tuple[Any, ...]:
    return out if isinstance(out, tuple) else () if out is None else (out,)
