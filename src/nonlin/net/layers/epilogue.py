"""What follows a layer's own sum: bias, activation and dropout, as one kernel each way."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from nonlin.expr import ops
from nonlin.expr.formula import Formula
from nonlin.expr.program import Program
from nonlin.formulas import block
from nonlin.net import kernels
from nonlin.net.config import Flag, Name, NodeOptions
from nonlin.net.devices import Array, HostArray
from nonlin.net.errors import ConfigError
from nonlin.net.inspect.statistics import log_clipping
from nonlin.net.layers.activations import is_plain
from nonlin.net.layers.node import Node
from nonlin.net.parameter import Parameter
from nonlin.net.seeds import derived_seed
from nonlin.net.signals import Frame, Signal

JOINING = ops.input("(gradient of pre_activation)")
_KEPT_SHARE = ops.parameter("(1 - p)")
_BACKWARD_ARRAYS = 6  # the sum, the bias, their gradients, and two gradients that come in


class LayerOptions(NodeOptions):
    activation: Any = "linear"
    bias: Flag | Name = False
    drop_rate: Annotated[float, Field(ge=0, le=1)] = 0.0
    dropout_scaling: Literal["train", "test"] = "train"
    error_clipping_threshold: Annotated[float, Field(ge=0)] = 0.0  # 0 for none
    log_error_clipping: Flag = False


class Epilogue(ABC):
    def __init__(self, layer: Node, activation: Any, bias: Parameter | None) -> None:
        self.options: LayerOptions = layer.options
        self.device, self.activation, self.bias = layer.device, activation, bias
        self.keeps_pre_activation = False
        self._trains_bias = bias is not None and not bias.static

    def forward(self, frame: Frame, total: Signal) -> None:
        frame.saved["sum"] = output = pre_activation = total.values
        if self._acts(frame):
            results = [output := frame.buffer("output", total.values.shape)]
            if self.keeps_pre_activation and self.bias:
                results.append(pre_activation := frame.buffer("pre_activation", output.shape))
            self._forward(frame, total, results)
        frame.outputs = {"output": Signal(output, total.segments)}
        if self.keeps_pre_activation:
            frame.outputs["pre_activation"] = Signal(pre_activation, total.segments)

    def backward(self, frame: Frame) -> Array | None:
        """The gradient of the layer's own sum, or None if no cost reads the layer."""
        incoming = frame.outputs["output"].gradient
        joining = frame.outputs["pre_activation"].gradient if self.keeps_pre_activation else None
        if incoming is None:
            return joining if joining is None else self._summed_to_bias(joining)
        clips = self.clips(frame)
        if clips and self.options.log_error_clipping:
            threshold = self.options.error_clipping_threshold
            log_clipping(self.options.name, self.device.to_host(incoming), threshold)
        if joining is None and not clips and not self._acts(frame):
            return incoming
        return self._backward(frame, incoming, joining, frame.buffer("gradient", incoming.shape))

    def clips(self, frame: Frame) -> bool:
        return self.options.error_clipping_threshold > 0 and frame.mode == "train"

    def _summed_to_bias(self, gradient: Array) -> Array:
        if self.bias and self._trains_bias:
            self.device.run(kernels.identity, (gradient,), (self.bias.next_term(),))
        return gradient

    def _acts(self, frame: Frame) -> bool:
        """Whether the output can differ from the sum."""
        return True

    @abstractmethod
    def _forward(self, frame: Frame, total: Signal, results: list[Array]) -> None:
        """Write the output and, if there is a second result, the sum with its bias."""

    @abstractmethod
    def _backward(self, frame: Frame, incoming: Array, joining: Array | None, out: Array) -> Array:
        """Write the sum's gradient to `out` and give it, and add the bias's."""


class ElementwiseEpilogue(Epilogue):
    def __init__(self, layer: Node, activation: Any, bias: Parameter | None) -> None:
        super().__init__(layer, activation, bias)
        p, scaled = self.options.drop_rate, self.options.dropout_scaling == "train"
        self._rate = block.dropout_arguments(p, scaled) if p else ()
        self._kept_share = (1.0 - p,) if p and not scaled else ()
        self._key = derived_seed(layer.seed, "dropout", layer.name)
        self._linear = is_plain(activation, "linear") and not bias
        self._programs: dict[Hashable, tuple[Program, list[Any]]] = {}
        self._constants = [
            self._constant(value, layer.size)
            for value in activation.formula.signature.flatten(activation.defaults)
        ]
        lists = sum(type(constant) is not float for constant in self._constants)
        if lists > (most := self.device.max_arrays - _BACKWARD_ARRAYS):
            raise ConfigError(
                f"on {self.device.name!r}, at most {most} parameters of its activation can have a "
                f"value for each unit, not {lists}"
            )

    def value_and_slope(self, frame: Frame) -> list[HostArray]:
        total = frame.saved["sum"]
        results = [frame.buffer(name, total.shape) for name in ("value", "slope")]
        program, constants = self._program(_with_slope, bool(self.bias))
        self.device.run(program, (total, *self._biases(), *constants), results)
        return [self.device.to_host(result) for result in results]

    def _acts(self, frame: Frame) -> bool:
        return not self._linear or bool(self._kept_share if frame.mode == "test" else self._rate)

    def _forward(self, frame: Frame, total: Signal, results: list[Array]) -> None:
        share, rate = (self._kept_share, ()) if frame.mode == "test" else ((), self._rate)
        biases = self._biases()
        program, constants = self._program(
            _forward, len(biases), len(rate), len(share), len(results)
        )
        arguments = (*share, total.values, *biases, *rate, *constants)
        self.device.run(program, arguments, results, self._seed(frame) if rate else None)

    def _backward(self, frame: Frame, incoming: Array, joining: Array | None, out: Array) -> Array:
        rate, biases, joined = self._rate, self._biases(), () if joining is None else (joining,)
        clip = (self.options.error_clipping_threshold,) if self.clips(frame) else ()
        results = (out, self.bias.next_term()) if self.bias and self._trains_bias else (out,)
        program, constants = self._program(
            _backward, len(biases), len(rate), len(clip), len(joined), len(results)
        )
        arguments = (*joined, frame.saved["sum"], incoming, *biases, *rate, *clip, *constants)
        self.device.run(program, arguments, results, self._seed(frame) if rate else None)
        return out

    def _biases(self) -> tuple[Array, ...]:
        return (self.bias.array,) if self.bias else ()

    def _seed(self, frame: Frame) -> int:
        return (self._key + frame.draw) % 2**64

    def _program(self, *key: Any) -> tuple[Program, list[Any]]:
        """For a builder and its options. Layers with one activation share their programs."""
        found = self._programs.get(key)
        if found is None:
            operation, values = self.activation.operation({}, *key)
            found = self._programs[key] = operation.program, self._constants if values else []
        return found

    def _constant(self, value: Any, size: int) -> Any:
        array = np.array(value, np.float64)
        if array.shape not in ((), (1,), (size,)) or np.isnan(array).any():
            raise ConfigError(
                f"each parameter of its activation must be a number, or {size} of them"
            )
        return self.device.from_host(array) if array.ndim else float(array)


def _forward(formula: Formula, bias: int, dropout: int, damped: int, results: int) -> Program:
    fused = block.forward(formula, block.Parts(bool(bias), bool(dropout), clip=False))
    output = fused.results[0] * _KEPT_SHARE if damped else fused.results[0]
    both = (output, fused.arguments[0] + block.BIAS)
    return Program(fused.name, (*[_KEPT_SHARE] * damped, *fused.arguments), both[:results])


def _backward(
    formula: Formula, bias: int, dropout: int, clip: int, joined: int, results: int
) -> Program:
    """The second result is the same as the first, and is summed to the bias."""
    fused = block.backward(formula, block.Parts(bool(bias), bool(dropout), bool(clip)), (0,))
    gradient = fused.results[0] + JOINING if joined else fused.results[0]
    return Program(fused.name, (*[JOINING] * joined, *fused.arguments), (gradient,) * results)


def _with_slope(formula: Formula, bias: bool) -> Program:
    x, *parameters = formula.signature.leaves
    at = [x + block.BIAS if bias else x, *parameters]
    results = (formula.apply(at), formula.slope(0, at))
    return Program(formula.name, (x, *[block.BIAS] * bias, *parameters), results)
