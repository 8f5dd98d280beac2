"""Runs layers one by one over a batch, forward and then backward."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from nonlin.net.data.batches import Batch, Fed
from nonlin.net.errors import DataError, blame
from nonlin.net.layers.logs import log_output, stored_values
from nonlin.net.layers.node import Node
from nonlin.net.optimizers import OptimizerState
from nonlin.net.parameter import Parameter
from nonlin.net.signals import Frame, Mode


def run_layer(layer: Node, frame: Frame) -> None:
    for signal in frame.inputs:
        if signal.sparse and not layer.reads_sparse:
            raise DataError("it cannot read sparse rows: only fc can")
    layer.run_forward(frame)
    if layer.options.show_layer_stat:
        log_output(layer, frame)


class Pass:
    """Each layer's frame, for one thread. The buffers in the frames last from batch to batch."""

    def __init__(self) -> None:
        self.frames: dict[Node, Frame] = {}
        self.layers: Sequence[Node] = ()
        self.awaits_backward = False

    def forward(self, layers: Sequence[Node], batch: Batch, mode: Mode, draw: int = 0) -> None:
        self.layers, self.awaits_backward, frames = layers, False, self.frames
        for layer in layers:
            frame = frames.get(layer) or frames.setdefault(layer, Frame(layer.device))
            frame.mode, frame.draw, frame.fed = mode, draw, batch.get(layer.name)
            frame.inputs = [frames[node].outputs[output] for node, output in layer.inputs]
            try:
                run_layer(layer, frame)
            except BaseException as error:
                blame(error, layer.name)
                raise
        self.awaits_backward = mode != "test"

    def backward(self, parameters: Iterable[Parameter], samples: int) -> None:
        self.awaits_backward = False
        for parameter in parameters:
            parameter.start_gradient(samples or 1)
        self._backward()

    def _backward(self) -> None:
        frames = self.frames
        for layer in reversed(self.layers):
            if layer.needs_gradient:
                try:
                    gradients = layer.run_backward(frames[layer])
                except BaseException as error:
                    blame(error, layer.name)
                    raise
                for (node, output), gradient in zip(layer.inputs, gradients, strict=False):
                    if gradient is not None and node.needs_gradient:
                        frames[node].add_gradient(output, gradient)

    def update(self, optimizer: OptimizerState, parameters: Iterable[Parameter]) -> None:
        optimizer.update(parameters)

    def release_data(self) -> None:
        """Let go of the user's arrays, of which a batch may be a view, and keep the buffers."""
        self.awaits_backward = False
        for frame in self.frames.values():
            frame.fed, frame.inputs, frame.outputs, frame.saved = None, [], {}, {}


def first_fault(run: Pass) -> str:
    """Say which layer first gave a NaN or, if none did, an infinity."""
    for what, test in (("a NaN", np.isnan), ("an infinity", np.isinf)):
        for layer in run.layers:
            outputs = run.frames[layer].outputs.values()
            if any(test(stored_values(layer, signal)).any() for signal in outputs):
                return f"layer {layer.name!r} is the first to give {what}{_cause(layer)}"
    return "its sum overflowed"


def _cause(layer: Node) -> str:
    for parameter in layer.parameters:
        if not np.isfinite(layer.device.to_host(parameter.array)).all():
            return f", and its parameter {parameter.name!r} is no longer finite"
    return ""


def copied_output(layer: Node, frame: Frame) -> Fed:
    """Copy an output to the host, where no later batch overwrites it."""
    signal = frame.outputs["output"]
    values = signal.values if layer.holds_ids else layer.device.to_host(signal.values)
    return Fed(values.copy(), signal.segments, signal.sparse)
