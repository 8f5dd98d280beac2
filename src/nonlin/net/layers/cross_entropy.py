"""The two cross-entropies."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.ops import where
from nonlin.expr.program import Program
from nonlin.expr.walk import substitute
from nonlin.formulas.rows import SCALE, X, row_formula
from nonlin.net.devices import Array
from nonlin.net.errors import ConfigError
from nonlin.net.layers.activations import is_plain
from nonlin.net.layers.cost import COEFF, WEIGHT, Cost, value_program, weighed
from nonlin.net.layers.costs import logistic_loss
from nonlin.net.layers.layer import Layer
from nonlin.net.layers.registry import register_layer
from nonlin.net.layers.softmax import SoftmaxEpilogue
from nonlin.net.signals import Frame

_P, _LABEL, _CLASS = ops.input("probability"), ops.input("label"), ops.input("class")


def _over(a: Expr, b: Expr) -> Expr:
    return where(a == 0, 0, a / b)


_BY_PROBABILITY = Program(
    "binary cross-entropy.backward",
    (_P, _LABEL, WEIGHT, COEFF),
    (weighed(_over(1 - _LABEL, 1 - _P) - _over(_LABEL, _P)),),
)

_IS_LABEL = _CLASS == _LABEL
_LOG_SOFTMAX = substitute(row_formula("log_softmax").body, {X: X * SCALE})


def _program(name: str, first: Expr, result: Expr) -> Program:
    return Program(name, (first, _LABEL, WEIGHT, COEFF, _CLASS, SCALE), (result,))


_FROM_LOGITS = _program(
    "cross-entropy", X, ops.row_sum(where(_IS_LABEL, weighed(-_LOG_SOFTMAX), 0))
)
_FROM_PROBABILITIES = _program(
    "cross-entropy", _P, ops.row_sum(where(_IS_LABEL, weighed(-ops.log(_P)), 0))
)
_TO_LOGITS = _program("cross-entropy.backward", _P, weighed(SCALE * (_P - _IS_LABEL)))
_TO_PROBABILITIES = _program("cross-entropy.backward", _P, where(_IS_LABEL, weighed(-1 / _P), 0))


class _CrossEntropy(Cost):
    """After the matching activation it reads the logits too, as a last input, and stays finite.

    The gradient goes straight to them, unless their layer is to clip that of its probabilities.
    """

    def connect(self) -> None:
        super().connect()
        source, output = self.inputs[0]
        self.source: Any = None
        if isinstance(source, Layer) and output == "output" and self.undoes(source):
            self.source = source.epilogue
            self.inputs.append(source.port("pre_activation"))

    @abstractmethod
    def undoes(self, source: Layer) -> bool:
        """Whether that layer's activation is the one whose logarithm this takes."""

    def bypasses(self, frame: Frame) -> bool:
        return self.source is not None and not self.source.clips(frame)


@register_layer("binary-cross-entropy")
class BinaryCrossEntropy(_CrossEntropy):
    labels = "from 0 to 1"

    def build(self) -> int:
        self.expect_label(self.expect(0))
        return 1

    def undoes(self, source: Layer) -> bool:
        return is_plain(source.epilogue.activation, "sigmoid") and not source.options.drop_rate

    @staticmethod
    def loss(probability: Expr, target: Expr) -> Expr:
        logs = ops.log(probability), ops.log1p(-probability)
        return -ops.times(target, logs[0]) - ops.times(1 - target, logs[1])

    def write_costs(self, frame: Frame, operands: list[Array], out: Array) -> None:
        if self.source is None:
            super().write_costs(frame, operands, out)
        else:
            self.device.run(value_program(logistic_loss), self._on_logits(operands), (out,))

    def gradients(self, frame: Frame, operands: list[Array]) -> Sequence[Array | None]:
        if self.source is None:
            gradients = super().gradients(frame, operands)
        else:
            gradients = self.differentiate(frame, logistic_loss, self._on_logits(operands))
        if self.bypasses(frame):
            return [None, *gradients[1:], gradients[0]]
        if gradients[0] is not None:  # the symbolic slope is 0/0 at a sure and right answer
            self.device.run(_BY_PROBABILITY, self.arguments(operands), gradients[:1])
        return gradients

    def _on_logits(self, operands: list[Array]) -> list[Any]:
        return [operands[-1], *self.arguments(operands)[1:]]


@register_layer("multi-class-cross-entropy")
class MultiClassCrossEntropy(_CrossEntropy):
    """Kernels find the label's column by comparing it with a row of class numbers."""

    def build(self) -> int:
        classes = self.expect(1, size=self.expect(0), ids=True)
        if classes > 2 / np.finfo(self.device.dtype).eps:
            raise ConfigError(f"{classes} classes need dtype='float64'")
        self._classes = self.device.from_host(np.arange(classes)[None])
        return 1

    def undoes(self, source: Layer) -> bool:
        epilogue = source.epilogue
        return isinstance(epilogue, SoftmaxEpilogue) and epilogue.activation.name == "softmax"

    def arguments(self, operands: Sequence[Array]) -> list[Any]:
        return [
            *super().arguments(operands),
            self._classes,
            self.source.scale if self.source else 1.0,
        ]

    def write_costs(self, frame: Frame, operands: list[Array], out: Array) -> None:
        self._write_costs(operands, self.arguments(operands), out)

    def _write_costs(self, operands: list[Array], arguments: list[Any], out: Array) -> None:
        if self.source is None:
            self.device.run_rows(_FROM_PROBABILITIES, arguments, (out,))
        else:
            self.device.run_rows(_FROM_LOGITS, (operands[-1], *arguments[1:]), (out,))

    def gradients(self, frame: Frame, operands: list[Array]) -> Sequence[Array | None]:
        gradients: list[Array | None] = [None] * len(operands)
        arguments, bypasses = self.arguments(operands), self.bypasses(frame)
        if self.inputs[0].needs_gradient:
            out = gradients[-1 if bypasses else 0] = frame.buffer(0, operands[0].shape)
            self.device.run(_TO_LOGITS if bypasses else _TO_PROBABILITIES, arguments, (out,))
        if self.weighted and self.inputs[2].needs_gradient:
            arguments[2], gradients[2] = 1.0, frame.buffer(2, operands[2].shape)
            self._write_costs(operands, arguments, gradients[2])
        return gradients
