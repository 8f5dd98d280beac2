"""What every program does on the host: promote, broadcast, check, allocate and launch."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.plan import allocator
from nonlin.backends.layout import Layout, Shape
from nonlin.engine import arrays
from nonlin.engine.arrays import FLOAT64, Array
from nonlin.engine.operation import Operation, remember
from nonlin.engine.ranges import check_numbers
from nonlin.expr.graph import Expr
from nonlin.expr.program import DY, MASK, Program, argument_name


class Launch(NamedTuple):
    """All that follows from the layouts of a call."""

    run: Callable[..., None]
    allocators: list[Callable[[], Array]]
    results: list[Layout]


class ProgramOperation(Operation):
    def __init__(self, program: Program) -> None:
        self.program = program
        self.names = [argument_name(leaf) for leaf in program.arguments]
        self._launches: dict[Hashable, Launch] = {}

    def __call__(self, *arguments: Any, out: Any = None) -> tuple[Any, ...]:
        check_numbers(self.program, arguments)
        return super().__call__(*arguments, out=out)

    def layouts(self, arguments: Sequence[Layout | None]) -> tuple[Layout, list[Layout]]:
        """The layout that the arguments broadcast to, and each result's."""
        return result_layouts(self.program, arguments)

    @property
    def variant(self) -> Hashable:
        """Whatever `_plan` depends on, besides the layouts."""
        return None

    @abstractmethod
    def _plan(
        self, whole: Layout, arguments: Sequence[Layout | None], results: Sequence[Layout]
    ) -> Callable[..., None]:
        """Gives `run(omp_parallel, *arguments, *results, *extra)`."""

    def _launch(
        self,
        arguments: Sequence[Any],
        outs: Sequence[Any],
        omp_parallel: int,
        extra: Sequence[Any] = (),
    ) -> tuple[Any, ...]:
        operands, plain = list(arguments), type(arguments[0]) is np.ndarray
        for i, x in enumerate(arguments):
            if type(x) is not np.ndarray and type(x) is not float:
                operands[i], plain = arrays.as_operand(self.names[i], x), False
        if outs:
            operands = _apart_from(outs, operands)
        run, allocators, _ = self.launch_for(operands, outs)
        results = [new() if out is None else out for new, out in zip_longest(allocators, outs)]
        run(omp_parallel, *operands, *results, *extra)
        if plain and all(result.ndim for result in results):
            return tuple(results)
        return tuple(
            result if any(result is out for out in outs) else self._like_input(i, result, arguments)
            for i, result in enumerate(results)
        )

    def launch_for(self, operands: Sequence[Any], outs: Sequence[Any]) -> Launch:
        layouts: list[Hashable] = [
            None if type(x) is float else (x.shape, x.strides, x.dtype) for x in operands
        ]
        if outs:
            layouts += [out is None or (out.shape, out.strides, out.dtype) for out in outs]
        key = (self.variant, *layouts)
        launches = self._launches
        return launches.get(key) or remember(launches, key, self._prepare(operands, outs))

    def _prepare(self, operands: Sequence[Any], outs: Sequence[Any]) -> Launch:
        layouts = [
            None if type(x) is float else Layout.of(arrays.as_array(name, x))
            for name, x in zip(self.names, operands, strict=True)
        ]
        return self.launch_of(layouts, outs)

    def launch_of(self, layouts: Sequence[Layout | None], outs: Sequence[Any] = ()) -> Launch:
        whole, results = self.layouts(layouts)
        allocators = [allocator(result) for result in results]
        if len(outs) > len(results):
            raise ValueError(f"out holds {len(outs)} arrays, for {len(results)} results")
        for i, out in enumerate(outs):
            if out is not None:
                arrays.check_out_layout(out, results[i].shape, results[i].dtype)
                results[i] = Layout.of(out)
        return Launch(self._plan(whole, layouts, results), allocators, results)

    def _like_input(self, position: int, result: Array, arguments: Sequence[Any]) -> Any:
        program = self.program
        if position in program.gradient_of:
            return arrays.like_input(result, [arguments[program.gradient_of[position]]])
        pairs = zip(program.arguments, arguments, strict=True)
        return arrays.like_input(result, [x for leaf, x in pairs if leaf.op == "input"])


def result_layouts(
    program: Program, layouts: Sequence[Layout | None]
) -> tuple[Layout, list[Layout]]:
    """The layout of a whole result, and of each result. A Python number has no layout."""
    given = {leaf: x for leaf, x in zip(program.arguments, layouts, strict=True) if x}
    inputs = {leaf: layout for leaf, layout in given.items() if leaf.op == "input"}
    dtype = arrays.float_dtype([x.dtype for leaf, x in inputs.items() if leaf is not MASK])
    shape = _common_shape({leaf: x.shape for leaf, x in inputs.items() if leaf is not DY})
    for leaf, layout in given.items():
        arrays.check_broadcasts(argument_name(leaf), layout.shape, shape)
    order = next((layout.order() for layout in inputs.values() if layout.shape == shape), None)
    whole = Layout.packed(shape, dtype, order)

    def gradient(argument: int) -> Layout:
        layout = layouts[argument] or Layout((), (), FLOAT64)
        is_input = program.arguments[argument].op == "input"
        own_dtype = dtype if is_input else arrays.float_dtype([layout.dtype])
        return Layout.packed(layout.shape, own_dtype, layout.order())

    positions, summed_to = range(len(program.results)), program.gradient_of
    return whole, [gradient(summed_to[i]) if i in summed_to else whole for i in positions]


def _common_shape(shapes: dict[Expr, Shape]) -> Shape:
    common: list[int] = []
    for extents in zip_longest(*(shape[::-1] for shape in shapes.values()), fillvalue=1):
        if len(stretched := set(extents) - {1}) > 1:
            listed = " and ".join(f"{argument_name(x)} {shape}" for x, shape in shapes.items())
            raise ValueError(f"the shapes of {listed} do not broadcast together")
        common.insert(0, stretched.pop() if stretched else 1)
    return tuple(common)


def _apart_from(outs: Sequence[Any], operands: list[Any]) -> list[Any]:
    """The operands, with a copy in place of any that writing `outs` would spoil."""
    given = [arrays.check_out_kind(out) for out in outs if out is not None]
    for i, out in enumerate(given):
        if any(arrays.overlap(out, other) for other in given[:i]):
            raise ValueError("the arrays in out overlap each other")
        operands = [arrays.unaffected_by(out, x) for x in operands]
    return operands
