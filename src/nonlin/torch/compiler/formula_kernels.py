"""Runs a formula region as one elementwise or row kernel forward, and one backward."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.fx import Node

from nonlin.backends.cpu.elementwise import plan_elementwise
from nonlin.backends.cpu.rows import plan_rows
from nonlin.backends.layout import Layout, Shape, packed_strides
from nonlin.engine.arrays import numpy_dtype
from nonlin.expr import ops
from nonlin.expr.autodiff import vjp
from nonlin.expr.graph import Expr
from nonlin.expr.program import RANDOM, Program
from nonlin.expr.walk import ordered
from nonlin.interop.torch.host import layout_of, tensor_allocator
from nonlin.interop.torch.threads import omp_parallel
from nonlin.torch.compiler import formulas, nodes
from nonlin.torch.compiler.calls import Call, as_operand
from nonlin.torch.compiler.grouping import Region
from nonlin.torch.compiler.nodes import example, same_shape, shape_of
from nonlin.torch.fusion import Run
from nonlin.torch.programs import differentiable_leaves, shared_program


class _Result(NamedTuple):
    dtype: np.dtype[Any]
    order: list[int]  # of the axes in PyTorch's result, on which a later `view` may depend
    per_row: bool
    squeezed: bool


class FormulaKernels:
    """The `Kernels` of a region. They take its `tensors`, then its `numbers`, then any seed."""

    def __init__(
        self,
        region: Region,
        calls: Mapping[Node, Call],
        tensors: Sequence[Node],
        numbers: Sequence[Node],
    ) -> None:
        shape, self._axes, self._width, self._stream, *_ = region.frame
        self._tensors = [_leaf(node, shape, self._axes) for node in tensors]
        self._numbers = [ops.parameter(node.name) for node in numbers]
        leaves = zip((*tensors, *numbers), (*self._tensors, *self._numbers), strict=True)
        values = {node: as_operand(node, leaf) for node, leaf in leaves}
        self._roots = formulas.evaluate(region, calls, values)
        self._results = [_result(node, shape) for node in region.outputs]
        self.results = len(self._results)
        self._programs: dict[Program, None] = {}  # keeps them, and so their kernels

    def forward(self, tensors: Sequence[Tensor], training: bool) -> Run:
        whole = _broadcast(tensors)
        results = [self._layout(result, whole) for result in self._results]
        planned = [
            layout.expanded(self._axes) if result.squeezed else layout
            for result, layout in zip(self._results, results, strict=True)
        ]
        program = shared_program([*self._tensors, *self._numbers], self._roots)
        arguments = [layout_of("x", x) for x in tensors]
        return self._launcher(program, whole, arguments, planned, results, training)

    def backward(
        self, tensors: Sequence[Tensor], wanted: tuple[int, ...], given: tuple[int, ...]
    ) -> Run:
        count, results = len(self._tensors), [self._results[j] for j in given]
        arguments = [layout_of("x", x) for x in tensors]
        for k, result in enumerate(results, count):
            arguments[k] = arguments[k].expanded(self._axes) if result.squeezed else arguments[k]
        cotangents = [
            (ops.parameter if result.per_row else ops.input)(f"(dy {j})")
            for j, result in enumerate(results)
        ]
        leaves = [*self._tensors, *cotangents, *self._numbers]
        gradients = vjp(
            [self._roots[j] for j in given],
            cotangents,
            [leaves[i] for i in wanted],
            {leaf for leaf in leaves if leaf.op == "parameter"},
            [j for j, result in enumerate(results) if result.per_row],
        )
        # A sum gives all its terms one gradient, which is then computed once.
        keys = [(id(dx), arguments[i]) for dx, i in zip(gradients, wanted, strict=True)]
        first = [k for k, key in enumerate(keys) if keys.index(key) == k]
        places = [first.index(keys.index(key)) for key in keys]
        summed = {j: wanted[k] for j, k in enumerate(first)}
        program = shared_program(leaves, [gradients[k] for k in first], summed)
        own = [arguments[i] for i in summed.values()]
        layouts = [Layout.packed(x.shape, x.dtype, x.order()) for x in own]
        run = self._launcher(
            program, _broadcast(tensors[:count]), arguments, layouts, layouts, True
        )
        if len(first) == len(keys):
            return run
        return lambda tensors, numbers: [*map(run(tensors, numbers).__getitem__, places)]

    def reads(self, result: int) -> set[int]:
        found = differentiable_leaves([self._roots[result]])
        return {i for i, leaf in enumerate(self._tensors) if leaf in found}

    def _layout(self, result: _Result, whole: Shape) -> Layout:
        kept = [i for i in range(len(whole)) if not (result.squeezed and i in self._axes)]
        shape = tuple(1 if result.per_row and i in self._axes else whole[i] for i in kept)
        return Layout.packed(shape, result.dtype, result.order)

    def _launcher(
        self,
        program: Program,
        whole: Shape,
        tensors: Sequence[Layout],
        planned: Sequence[Layout],
        results: Sequence[Layout],
        training: bool,
    ) -> Run:
        self._programs[program] = None
        count, stream = len(self._numbers), self._stream or 0
        arguments = [*tensors, *[None] * count]
        draws = RANDOM in set(ordered(program.results))
        if program.reads_rows:
            launch = plan_rows(program, self._width, whole, self._axes, arguments, planned)
        else:
            indices = packed_strides(whole, 1) if draws else None
            launch = plan_elementwise(program, self._width, whole, arguments, planned, indices)
        allocators = [tensor_allocator(layout, training) for layout in results]

        def run(tensors: Sequence[Tensor], numbers: Sequence[Any]) -> list[Tensor]:
            results = [new() for new in allocators]
            if not numbers:
                launch(omp_parallel(), *tensors, *results)
            else:
                words = (0, numbers[-1] + stream) if draws else ()
                launch(omp_parallel(), *tensors, *map(float, numbers[:count]), *results, *words)
            return results

        return run


def _leaf(node: Node, whole: nodes.Shape, axes: Sequence[int]) -> Expr:
    """A tensor is an input if it varies along the rows, or without rows if it is not broadcast."""
    shape = (1,) * (len(whole) - len(shape_of(node))) + shape_of(node)
    varies = (
        any(not same_shape([shape[i]], [1]) for i in axes) if axes else same_shape(shape, whole)
    )
    return ops.input(node.name) if varies else ops.parameter(node.name)


def _result(node: Node, whole: nodes.Shape) -> _Result:
    x = example(node)
    dtype = numpy_dtype(node.name, x.dtype)
    return _Result(
        dtype, nodes.axis_order(node), not same_shape(x.shape, whole), x.ndim < len(whole)
    )


def _broadcast(tensors: Sequence[Tensor]) -> Shape:
    return np.broadcast_shapes(*(tuple(x.shape) for x in tensors))
