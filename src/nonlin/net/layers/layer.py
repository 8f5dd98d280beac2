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
    """Subclass this for a new type: write `build`, `forward` and `backward`.

    Arrays are reached only through `self.device`. Neither inputs nor gradients may be written to.
    """

    Options: ClassVar[type[NodeOptions]] = LayerOptions

    @abstractmethod
    def forward(self, frame: Frame, *inputs: Signal) -> Signal:
        """The layer's own sum."""

    @abstractmethod
    def backward(self, frame: Frame, gradient: Array, *inputs: Signal) -> Sequence[Array | None]:
        """From the gradient of that sum, each input's, or None where none is needed."""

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
