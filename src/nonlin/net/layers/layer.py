"""A layer: its own sum, then bias, activation and dropout."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from nonlin.net.config import NodeOptions
from nonlin.net.devices import Array
from nonlin.net.initialization import zeros
from nonlin.net.layers.activations import LayerActivation
from nonlin.net.layers.epilogue import Epilogue, LayerOptions
from nonlin.net.layers.node import Node, Port
from nonlin.net.signals import Frame, Signal


class Layer(Node):
    """The base of the layer types. A subclass writes `build`, `forward` and `backward`.

    The base class adds the bias, the activation and dropout. A layer reaches arrays only through
    `self.device`, and writes to neither its inputs nor the gradient that it is given.
    """

    Options: ClassVar[type[NodeOptions]] = LayerOptions

    @abstractmethod
    def forward(self, frame: Frame, *inputs: Signal) -> Signal:
        """Return the layer's own sum, before bias and activation."""

    @abstractmethod
    def backward(self, frame: Frame, gradient: Array, *inputs: Signal) -> Sequence[Array | None]:
        """Return each input's gradient from that of the sum, or None where none is needed."""

    def connect(self) -> None:
        bias = self.options.bias
        name = bias if isinstance(bias, str) else f"{self.name}.bias"
        parameter = self.parameter(name, (self.size,), zeros) if bias else None
        self.epilogue = Epilogue(self, LayerActivation.of(self.options.activation), parameter)

    def port(self, output: str) -> Port:
        if output != "pre_activation":
            return super().port(output)
        self.epilogue.keeps_pre_activation = True
        return Port(self, output)

    def run_forward(self, frame: Frame) -> None:
        self.epilogue.forward(frame, self.forward(frame, *frame.inputs))

    def run_backward(self, frame: Frame) -> Sequence[Array | None]:
        gradient = self.epilogue.backward(frame)
        return () if gradient is None else self.backward(frame, gradient, *frame.inputs)
