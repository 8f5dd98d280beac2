"""The built-in costs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from nonlin.expr import ops
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program
from nonlin.formulas.catalogue import FORMULAS
from nonlin.formulas.losses import cross_entropy
from nonlin.formulas.rows import Options, row_formula
from nonlin.net.devices import Array
from nonlin.net.errors import ConfigError
from nonlin.net.layers.activations import identity
from nonlin.net.layers.cost import Cost, traced_loss
from nonlin.net.layers.layer import Layer
from nonlin.net.layers.registry import register_layer
from nonlin.net.signals import Frame


@register_layer("square_error")
class SquareError(Cost):
    def build(self) -> int:
        self.expect_label(self.expect(0))
        return 1

    @staticmethod
    def loss(prediction: Expr, target: Expr) -> Expr:
        return (prediction - target) * (prediction - target)


@register_layer("rank-cost")
class RankCost(Cost):
    """The logistic loss of the difference between two scores."""

    arity, label, labels = (3, 4), 2, "from 0 to 1"

    def build(self) -> int:
        self.expect(0, size=1)
        self.expect(1, size=1)
        self.expect_label(1)
        return 1

    @staticmethod
    def loss(left: Expr, right: Expr, label: Expr) -> Expr:
        return _logistic_loss(left - right, label)


@register_layer("poisson-cost")
class PoissonCost(Cost):
    """Half the Poisson deviance of counts, from the logarithm of their predicted rate."""

    labels = "at least 0"

    def build(self) -> int:
        self.expect_label(self.expect(0))
        return 1

    @staticmethod
    def loss(log_rate: Expr, count: Expr) -> Expr:
        return ops.exp(log_rate) - count + ops.times(count, ops.log(count) - log_rate)


def _logistic_loss(logit: Expr, target: Expr) -> Expr:
    """softplus(logit) − target·logit, in a form that does not cancel."""
    return ops.times(1 - target, ops.softplus(logit)) + ops.times(target, ops.softplus(-logit))


def _softmax_loss(logits: Expr, label: Expr) -> Expr:
    return cross_entropy(smoothed=False)(logits, ops.squeeze(label))


def _scaled_softmax_loss(logits: Expr, label: Expr, scale: Expr) -> Expr:
    return _softmax_loss(logits * scale, label)


class _CrossEntropy(Cost):
    """A cost of probabilities, which stays finite if it can be computed from their logits.

    It then reads the logits as a last input. The gradient goes straight to them, unless their layer
    is to clip the gradient of its probabilities.
    """

    from_logits: ClassVar[Mapping[Formula, Callable[..., Expr]]]
    """For each activation that has one, the loss of its argument, the label and its parameters."""

    usual_activation: ClassVar[str]

    def connect(self) -> None:
        super().connect()
        source, output = self.inputs[0]
        self._source: Layer | None = None
        if not isinstance(source, Layer):
            return
        epilogue, activation = source.epilogue, source.epilogue.activation
        numbers = all(type(value) is float for value in epilogue.values.values())
        plain = numbers and not (source.options.drop_rate or activation.over_sequences)
        if output == "output" and plain and activation.formula in self.from_logits:
            self._source = source
            self.inputs.append(source.port("pre_activation"))
        else:
            self._check_range(source, output)

    def loss_of(self, operands: Sequence[Array]) -> tuple[Program, list[Any]]:
        if self._source is None:
            return super().loss_of(operands)
        epilogue = self._source.epilogue
        loss = traced_loss(self.from_logits[epilogue.activation.formula])
        return loss, [operands[-1], operands[1], *epilogue.values.values()]

    def run_backward(self, frame: Frame) -> Sequence[Array | None]:
        first, *others = super().run_backward(frame)
        if self._source is None or first is None:
            return [first, *others]
        if not self._source.epilogue.clips(frame):
            return [None, *others[:-1], first]
        by_probabilities = super().loss_of(frame.saved["operands"])
        return [self.differentiate(frame, *by_probabilities, [0])[0], *others]

    def _check_range(self, source: Layer, output: str) -> None:
        """A layer without parameters or an activation may be mixing probabilities."""
        activation = source.epilogue.activation
        if output != "output" or activation.formula is identity:
            wrong = bool(source.parameters)
        else:
            probed = activation.probe(source.size)
            wrong = bool(((probed < 0) | (probed > 1)).any())
        if wrong:
            raise ConfigError(
                f"it needs probabilities, but {source.name!r} can give values below 0 or above 1: "
                f'give that layer activation = "{self.usual_activation}"'
            )


@register_layer("binary-cross-entropy")
class BinaryCrossEntropy(_CrossEntropy):
    labels, usual_activation = "from 0 to 1", "sigmoid"
    from_logits: ClassVar = {FORMULAS["sigmoid"]: _logistic_loss}

    def build(self) -> int:
        self.expect_label(self.expect(0))
        return 1

    @staticmethod
    def loss(probability: Expr, target: Expr) -> Expr:
        """A term without weight gets no gradient, which would be 0/0 at a sure and right answer."""
        held = ops.stop_gradient(probability)
        positive, negative = (ops.where(target == unused, held, probability) for unused in (0, 1))
        return -ops.times(target, ops.log(positive)) - ops.times(1 - target, ops.log1p(-negative))


@register_layer("multi-class-cross-entropy")
class MultiClassCrossEntropy(_CrossEntropy):
    usual_activation = "softmax"
    from_logits: ClassVar = {
        row_formula("softmax"): _softmax_loss,
        row_formula("softmax", Options(scaled=True)): _scaled_softmax_loss,
    }

    def build(self) -> int:
        classes = self.expect(1, size=self.expect(0), ids=True)
        if classes > 2 / np.finfo(self.device.dtype).eps:  # Kernels compare labels as floats.
            raise ConfigError(f"{classes} classes need dtype='float64'")
        return 1

    @staticmethod
    def loss(probability: Expr, label: Expr) -> Expr:
        return ops.row_sum(ops.where(label == ops.POSITION, -ops.log(probability), 0))
