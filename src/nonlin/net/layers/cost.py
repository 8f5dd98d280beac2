"""A cost: one formula, from which its value and all its gradients follow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np

from nonlin.expr import ops
from nonlin.expr.derivatives import derivative
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program
from nonlin.net.config import NodeOptions
from nonlin.net.devices import Array
from nonlin.net.kernels import kernel
from nonlin.net.layers.node import Port
from nonlin.net.layers.objective import Objective
from nonlin.net.signals import Frame, Signal

WEIGHT, COEFF = ops.input("(weight)"), ops.parameter("(coeff)")


class CostOptions(NodeOptions):
    coeff: float = 1.0


class Cost(Objective):
    """Subclass this for a new cost: write `build`, and `loss` as a NumPy formula of the inputs.

    The loss is summed along each row. The row weights and `coeff` are applied here.
    """

    Options: ClassVar[type[NodeOptions]] = CostOptions
    repeatable = True
    loss: ClassVar[Callable[..., Any]]

    def run_forward(self, frame: Frame) -> None:
        segments = self.common_segments(frame.inputs)
        costs = frame.buffer("output", (frame.inputs[0].rows, 1))
        frame.saved["operands"] = operands = [
            self._operand(frame, i) for i in range(len(self.inputs))
        ]
        self.write_costs(frame, operands, costs)
        frame.outputs = {"output": Signal(costs, segments)}

    def run_backward(self, frame: Frame) -> Sequence[Array | None]:
        return self.gradients(frame, frame.saved["operands"])

    def write_costs(self, frame: Frame, operands: list[Array], out: Array) -> None:
        self.device.run(value_program(type(self).loss), self.arguments(operands), (out,))

    def gradients(self, frame: Frame, operands: list[Array]) -> Sequence[Array | None]:
        return self.differentiate(frame, type(self).loss, self.arguments(operands))

    def arguments(self, operands: Sequence[Array]) -> list[Any]:
        """What the loss takes, then the weight and `coeff`."""
        count = self.arity[0]
        return [*operands[:count], operands[count] if self.weighted else 1.0, self.options.coeff]

    def differentiate(
        self, frame: Frame, loss: Callable[..., Any], arguments: Sequence[Any]
    ) -> list[Array | None]:
        """By each input that the config gives and that needs it."""
        count = len(self.options.inputs)
        wanted = tuple(i for i in range(count) if self.inputs[i].needs_gradient)
        results = {i: frame.buffer(i, arguments[i].shape) for i in wanted}
        self.device.run(_gradient_program(loss, wanted), arguments, list(results.values()))
        return [results.get(i) for i in range(count)]

    @property
    def tallied(self) -> Sequence[Port]:
        return [Port(self, "output")]

    def tally(self, frame: Frame) -> float:
        costs = self.device.to_host(frame.outputs["output"].values)
        return float(np.add.reduce(costs, None, np.float64))

    def result(self, tallies: Sequence[float], samples: int) -> float:
        return sum(tallies) / samples

    def _operand(self, frame: Frame, index: int) -> Array:
        values = frame.inputs[index].values
        return (
            self.device.from_host(values[:, None]) if self.inputs[index].node.holds_ids else values
        )


def weighed(value: Expr) -> Expr:
    """A row without weight adds nothing, not even an infinity."""
    factor = WEIGHT * COEFF
    return ops.where(factor == 0, 0, factor * value)


@cache
def value_program(loss: Callable[..., Any]) -> Program:
    plain = kernel(loss)
    return Program(plain.name, (*plain.arguments, WEIGHT, COEFF), (weighed(plain.results[0]),))


@cache
def _gradient_program(loss: Callable[..., Any], wanted: tuple[int, ...]) -> Program:
    plain = kernel(loss)
    (value,) = plain.results
    slopes = [*(weighed(derivative(value, leaf)) for leaf in plain.arguments), COEFF * value]
    arguments = (*plain.arguments, WEIGHT, COEFF)
    return Program(f"{plain.name}.backward", arguments, tuple(slopes[i] for i in wanted))
