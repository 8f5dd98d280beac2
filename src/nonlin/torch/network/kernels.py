"""Launches a network and its backward pass on tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nonlin.backends.cpu.elementwise import plan_elementwise
from nonlin.backends.layout import Layout, Shape
from nonlin.engine.arrays import numpy_dtype
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program
from nonlin.interop.torch.host import layout_of, tensor_allocator
from nonlin.interop.torch.threads import omp_parallel
from nonlin.netkernel import Kernel, Trace
from nonlin.torch.fusion import Run
from nonlin.torch.network.backward import backward_of, reaching, worth_keeping
from nonlin.torch.network.steps import Network
from nonlin.torch.network.tracing import compiled

DTYPES = (torch.float32, torch.float64)

_MAX_WEIGHT_BYTES = 2**18
_X = ops.input("x")
_COPY = Program("copy", (_X,), (_X,))


def is_narrow(shape: Sequence[int], dtype: torch.dtype) -> bool:
    """Return whether a weight stays in cache, as it must if each block of rows reads all of it."""
    return bool(0 < math.prod(shape) * dtype.itemsize <= _MAX_WEIGHT_BYTES)


class NetworkKernels:
    """The `Kernels` of a network that computes in `dtype`.

    The kernel reads only contiguous arrays of that dtype. Any other tensor is copied first.
    """

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        self._network, self._dtype, self._floats = network, dtype, numpy_dtype("x", dtype)
        self.results = len(network.outputs)
        self._kernels: dict[Any, Kernel] = {}

    @cached_property
    def _kept(self) -> list[Expr]:
        return [] if self._network.grouped else worth_keeping(self._network)

    def forward(self, tensors: Sequence[Tensor], training: bool) -> Run:
        network, rows = self._network, self._row_axes(tensors)
        kept = self._kept if training else []
        if bool(kept) not in self._kernels:
            self._kernels[bool(kept)] = compiled(network, self._floats, keep=kept)
        panel = Trace(self._floats).panel.rows
        padded = math.prod(rows) + -math.prod(rows) % panel
        shapes = [
            *(
                rows + network.shapes[y] * (j not in network.squeezed)
                for j, y in enumerate(network.outputs)
            ),
            *((padded * network.shapes[x][0],) for x in kept),
        ]
        return self._launcher(self._kernels[bool(kept)], tensors, shapes, training)

    def backward(
        self, tensors: Sequence[Tensor], wanted: tuple[int, ...], given: tuple[int, ...]
    ) -> Run:
        network, rows = self._network, self._row_axes(tensors)
        leaves = [network.tensors[i] for i in wanted]
        if (wanted, given) not in self._kernels:
            derived = backward_of(network, leaves, self._kept, [network.outputs[j] for j in given])
            totals = [x for x in leaves if not network.is_matrix(x)]
            self._kernels[wanted, given] = compiled(derived, self._floats, totals, kept=self._kept)
        # The kernel gives the gradients of parameters first, and then those of matrices.
        order = sorted(range(len(wanted)), key=lambda k: network.is_matrix(leaves[k]))
        shapes = [self._whole(leaves[k], tensors[wanted[k]], rows) for k in order]
        launch = self._launcher(self._kernels[wanted, given], tensors, shapes, True)
        places = np.argsort(order).tolist()
        swapped = [k for k, leaf in enumerate(leaves) if leaf in network.swapped]

        def run(tensors: Sequence[Tensor], numbers: Sequence[Any]) -> list[Tensor]:
            """Autograd itself sums a gradient to its tensor's shape, and casts it."""
            gradients = [*map(launch(tensors, numbers).__getitem__, places)]
            for k in swapped:
                gradients[k] = gradients[k].mT
            return gradients

        return run

    def reads(self, result: int) -> set[int]:
        found = reaching(self._network, [self._network.outputs[result]])
        return {i for i, leaf in enumerate(self._network.tensors) if leaf in found}

    def _row_axes(self, tensors: Sequence[Tensor]) -> Shape:
        """Return the axes that count the rows, to which every tensor but a weight broadcasts."""
        network = self._network
        shapes = [
            x.shape[:-1] if len(network.shapes[leaf]) == 1 else (*x.shape[:-2], 1)
            for leaf, x in zip(network.tensors, tensors, strict=False)
            if network.grouped or len(network.shapes[leaf]) == 1
        ]
        return np.broadcast_shapes(*shapes)

    def _whole(self, leaf: Expr, x: Tensor, rows: Shape) -> Shape:
        """Return the shape that the tensor is broadcast to, which is that of its gradient."""
        network, own = self._network, self._network.shapes[leaf]
        if network.is_matrix(leaf):
            return rows + own
        if network.grouped:
            return rows[:-1] + (1, *own)[-2:]
        return own if len(own) == 2 else tuple(x.shape)

    def _launcher(
        self, kernel: Kernel, like: Sequence[Tensor], shapes: Sequence[Shape], training: bool
    ) -> Run:
        network, rows, floats = self._network, self._row_axes(like), self._floats
        launch = partial(kernel, math.prod(rows), group_rows=rows[-1] if network.grouped else 0)
        allocators = [tensor_allocator(Layout.packed(shape, floats), training) for shape in shapes]
        layouts = [layout_of("x", x) for x in like]
        wholes = [layout.shape for layout in layouts]
        for i, (leaf, x) in enumerate(zip(network.tensors, like, strict=False)):
            wholes[i] = wholes[i] if leaf in network.repeated else self._whole(leaf, x, rows)
            layouts[i] = _swapped(layouts[i]) if leaf in network.swapped else layouts[i]
        copies = [
            (i, _copier(layout, Layout.packed(whole, floats)))
            for i, (layout, whole) in enumerate(zip(layouts, wholes, strict=True))
            if not _lies_as(layout, Layout.packed(whole, floats))
        ]
        count = len(network.numbers)

        def run(tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Tensor]:
            results, seed = [new() for new in allocators], 0
            if copies:
                tensors = list(tensors)
                for i, copy in copies:
                    tensors[i] = copy(tensors[i])
            if numbers:
                tensors = [*[np.array([x], floats) for x in numbers[:count]], *tensors]
                seed = numbers[-1] if len(numbers) > count else 0
            launch(*tensors, *results, omp_parallel=omp_parallel(), seed=seed)
            return results

        return run


def _swapped(layout: Layout) -> Layout:
    shape, strides = ((*x[:-2], x[-1], x[-2]) for x in layout[:2])
    return Layout(shape, strides, layout.dtype)


def _lies_as(layout: Layout, packed: Layout) -> bool:
    same_strides = layout.broadcast(packed.shape) == packed.broadcast(packed.shape)
    return same_strides and layout.dtype == packed.dtype


def _copier(source: Layout, target: Layout) -> Callable[[Tensor], Tensor]:
    """Plan a copy that also broadcasts and casts, into memory that needs no fresh pages."""
    run = plan_elementwise(_COPY, 8 * target.dtype.itemsize, target.shape, [source], [target])
    new = tensor_allocator(target, True)

    def copy(x: Tensor) -> Tensor:
        run(omp_parallel(), x, y := new())
        return y

    return copy
