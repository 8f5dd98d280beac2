"""Runs an elementwise program: promotes, broadcasts, checks, allocates and launches."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.elementwise import plan_elementwise
from nonlin.backends.cpu.plan import allocator
from nonlin.backends.layout import Layout, Shape, packed_strides
from nonlin.expr.graph import Expr
from nonlin.expr.program import DY, Program, RandomWords
from nonlin.functions import arrays
from nonlin.functions.arrays import FLOAT64, Array
from nonlin.functions.operation import Operation, remember


class _Launch(NamedTuple):
    """All that follows from the layouts of a call."""

    run: Callable[..., None]
    allocators: list[Callable[[], Array]]


class Elementwise(Operation):
    def __init__(self, program: Program) -> None:
        self.program = program
        self.random: RandomWords | None = None
        self._names = [argument_name(leaf) for leaf in program.arguments]
        self._launches: dict[Hashable, _Launch] = {}

    def drawing(self, random: RandomWords) -> Elementwise:
        """This operation with the words that its program's `RANDOM` reads."""
        drawn = object.__new__(Elementwise)
        drawn.__dict__.update(self.__dict__, random=random)
        return drawn

    def on_host(
        self, arguments: Sequence[Any], outs: Sequence[Any] = (), host: int = 0
    ) -> tuple[Any, ...]:
        operands, key, plain = list(arguments), [], True
        for i, x in enumerate(arguments):
            if type(x) is not np.ndarray and type(x) is not float:
                operands[i] = x = arrays.as_operand(self._names[i], x)
                plain = False
            key.append(None if type(x) is float else (x.shape, x.strides, x.dtype))
        for out in outs:
            key.append(out is None or (arrays.check_out_kind(out).shape, out.strides, out.dtype))
        random = self.random
        signature = (*key, random and random.strides)
        launch = self._launches.get(signature) or remember(
            self._launches, signature, self._prepare(operands, outs)
        )
        if outs:
            results = _use_outs(outs, operands, launch.allocators)
        else:
            results = [allocate() for allocate in launch.allocators]
        words = (random.origin, random.seed) if random else ()
        launch.run(host, *operands, *results, *words)
        if plain and type(arguments[0]) is np.ndarray:
            return tuple(results)
        return tuple(
            result if any(result is out for out in outs) else self._like_input(i, result, arguments)
            for i, result in enumerate(results)
        )

    def _like_input(self, position: int, result: Array, arguments: Sequence[Any]) -> Any:
        program = self.program
        if position in program.gradient_of:
            return arrays.like_input(result, [arguments[program.gradient_of[position]]])
        pairs = zip(program.arguments, arguments, strict=True)
        return arrays.like_input(result, [x for leaf, x in pairs if leaf.op == "input"])

    def _prepare(self, operands: Sequence[Any], outs: Sequence[Any]) -> _Launch:
        layouts = [
            None if type(x) is float else Layout.of(arrays.as_array(name, x))
            for name, x in zip(self._names, operands, strict=True)
        ]
        whole, results = result_layouts(self.program, layouts)
        allocators = [allocator(result) for result in results]
        if len(outs) > len(results):
            raise ValueError(f"out holds {len(outs)} arrays, for {len(results)} results")
        for i, out in enumerate(outs):
            if out is not None:
                arrays.check_out_layout(out, results[i].shape, results[i].dtype)
                results[i] = Layout.of(out)
        index_strides = None
        if self.random:
            index_strides = self.random.strides or packed_strides(whole.shape, 1)
        width = whole.element.working_width
        run = plan_elementwise(self.program, width, whole.shape, layouts, results, index_strides)
        return _Launch(run, allocators)


def argument_name(leaf: Expr) -> str:
    return str(leaf.attr).strip("()")


def result_layouts(
    program: Program, layouts: Sequence[Layout | None]
) -> tuple[Layout, list[Layout]]:
    """The layout of a whole result, and of each result. A Python number has no layout."""
    given = {leaf: x for leaf, x in zip(program.arguments, layouts, strict=True) if x}
    inputs = {leaf: layout for leaf, layout in given.items() if leaf.op == "input"}
    dtype = arrays.float_dtype([layout.dtype for layout in inputs.values()])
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
    if len(set(shapes.values())) == 1:
        return next(iter(shapes.values()))
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = " and ".join(f"{argument_name(leaf)} {shape}" for leaf, shape in shapes.items())
        raise ValueError(f"the shapes of {listed} do not broadcast together") from None


def _use_outs(
    outs: Sequence[Any], operands: list[Any], allocators: Sequence[Callable[[], Array]]
) -> list[Array]:
    """The results. Replaces any of `operands` that writing them would spoil with a copy."""
    given = [out for out in outs if out is not None]
    for i, out in enumerate(given):
        if any(arrays.overlap(out, other) for other in given[:i]):
            raise ValueError("the arrays in out overlap each other")
        operands[:] = [arrays.unaffected_by(out, x) for x in operands]
    return [
        outs[i] if i < len(outs) and outs[i] is not None else allocate()
        for i, allocate in enumerate(allocators)
    ]
