"""Layers that work row by row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from nonlin.net import kernels
from nonlin.net.config import Flag, Name
from nonlin.net.devices import Array
from nonlin.net.initialization import normal, uniform
from nonlin.net.layers.epilogue import LayerOptions
from nonlin.net.layers.layer import Layer
from nonlin.net.layers.registry import register_layer
from nonlin.net.signals import Frame, Signal


class FullyConnectedOptions(LayerOptions):
    bias: Flag | Name = True


@register_layer("fc")
class FullyConnected(Layer):
    """The sum of each input times its own weight matrix, Σ xᵢWᵢ, and by default a bias."""

    Options, arity = FullyConnectedOptions, (1, None)
    reads_sparse = repeatable = True

    def build(self) -> int:
        size, widths = self.required_size(), [self.expect(i) for i in range(len(self.inputs))]
        glorot = uniform(math.sqrt(6 / (sum(widths) + size)))
        self.weights = [self.weight(i, (width, size), glorot) for i, width in enumerate(widths)]
        return size

    def forward(self, frame: Frame, *inputs: Signal) -> Signal:
        device, segments = self.device, self.common_segments(inputs)
        total = frame.buffer("sum", (inputs[0].rows, self.size))
        device.matmul(inputs[0].values, self.weights[0].array, total)
        for i in range(1, len(inputs)):
            term = frame.buffer("term", total.shape)
            device.matmul(inputs[i].values, self.weights[i].array, term)
            device.run(kernels.add, (total, term), (total,))
        return Signal(total, segments)

    def backward(self, frame: Frame, gradient: Array, *inputs: Signal) -> Sequence[Array | None]:
        gradients: list[Array | None] = [None] * len(inputs)
        for i, weight in enumerate(self.weights):
            x = inputs[i].values
            if not weight.static:
                self.device.matmul(x.T, gradient, weight.next_term())
            if self.inputs[i].needs_gradient:
                gradients[i] = frame.buffer(i, x.shape)
                self.device.matmul(gradient, weight.array.T, gradients[i])
        return gradients


@register_layer("embedding")
class Embedding(Layer):
    """The rows of a table that ids pick. Only the rows that a batch used get a gradient."""

    repeatable = reads_ids_on_host = True

    def build(self) -> int:
        shape = (self.expect(0, ids=True), self.required_size())
        self.table = self.weight(0, shape, normal(0.05))
        return shape[1]

    def forward(self, frame: Frame, *inputs: Signal) -> Signal:
        (ids,) = inputs
        rows = frame.buffer("sum", (ids.rows, self.size))
        self.device.gather(self.table.array, ids.values, rows)
        return Signal(rows, ids.segments)

    def backward(self, frame: Frame, gradient: Array, *inputs: Signal) -> Sequence[Array | None]:
        if not self.table.static:
            self.table.add_rows(inputs[0].values, gradient)
        return ()


@register_layer("addto")
class AddTo(Layer):
    """The sum of inputs of one size."""

    arity, repeatable = (1, None), True

    def build(self) -> int:
        size = self.expect(0)
        for i in range(len(self.inputs)):
            self.expect(i, size=size)
        return size

    def forward(self, frame: Frame, *inputs: Signal) -> Signal:
        segments, total = self.common_segments(inputs), inputs[0].values
        for signal in inputs[1:]:
            terms, total = (total, signal.values), frame.buffer("sum", total.shape)
            self.device.run(kernels.add, terms, (total,))
        return Signal(total, segments)

    def backward(self, frame: Frame, gradient: Array, *inputs: Signal) -> Sequence[Array | None]:
        return [gradient] * len(inputs)


@register_layer("concat")
class Concat(Layer):
    """The inputs' columns, side by side."""

    arity, repeatable = (1, None), True

    def build(self) -> int:
        edges = list(accumulate(map(self.expect, range(len(self.inputs))), initial=0))
        self.spans = [slice(start, stop) for start, stop in pairwise(edges)]
        return edges[-1]

    def forward(self, frame: Frame, *inputs: Signal) -> Signal:
        segments = self.common_segments(inputs)
        joined = frame.buffer("sum", (inputs[0].rows, self.size))
        for signal, span in zip(inputs, self.spans, strict=True):
            self.device.copy(signal.values, joined[:, span])
        return Signal(joined, segments)

    def backward(self, frame: Frame, gradient: Array, *inputs: Signal) -> Sequence[Array | None]:
        return [gradient[:, span] for span in self.spans]


@register_layer("scaling")
class Scaling(Layer):
    """Each row of the second input times its weight in the first."""

    arity, repeatable = (2, 2), True

    def build(self) -> int:
        self.expect(0, size=1)
        return self.expect(1)

    def forward(self, frame: Frame, *inputs: Signal) -> Signal:
        (weight, x), segments = inputs, self.common_segments(inputs)
        product = frame.buffer("sum", x.values.shape)
        self.device.run(kernels.multiply, (weight.values, x.values), (product,))
        return Signal(product, segments)

    def backward(self, frame: Frame, gradient: Array, *inputs: Signal) -> Sequence[Array | None]:
        values = [signal.values for signal in inputs]
        gradients = [
            frame.buffer(i, values[i].shape) if port.needs_gradient else None
            for i, port in enumerate(self.inputs)
        ]
        for out, other in zip(gradients, reversed(values), strict=True):
            if out is not None:
                self.device.run(kernels.multiply, (gradient, other), (out,))
        return gradients
