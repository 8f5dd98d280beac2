"""A cost: one formula, from which its value and all its gradients follow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

import numpy as np

from nonlin.caching import cached_on_owner
from nonlin.expr import ops
from nonlin.expr.graph import Expr, lift
from nonlin.expr.program import Program
from nonlin.net.config import NodeOptions
from nonlin.net.devices import Array
from nonlin.net.kernels import kernel
from nonlin.net.layers.node import Port
from nonlin.net.layers.objective import Objective
from nonlin.net.signals import Frame, Signal

_WEIGHT, _COEFF = ops.input("(weight)"), ops.parameter("(coeff)")

traced_loss = cache(kernel)


class CostOptions(NodeOptions):
    coeff: float = 1.0


class Cost(Objective):
    """The base of the costs. A subclass writes `build`, and `loss` as a formula of the inputs.

    A loss for each element is summed along its row. The row weights and `coeff` are applied here.
    """

    Options: ClassVar[type[NodeOptions]] = CostOptions
    repeatable = True
    loss: ClassVar[Callable[..., Any]]

    def run_forward(self, frame: Frame) -> None:
        segments = self.common_segments(frame.inputs)
        costs = frame.buffer("output", (frame.inputs[0].rows, 1))
        operands = [self._operand(frame, i) for i in range(len(self.inputs))]
        frame.saved["operands"] = operands
        loss, arguments = self.loss_of(operands)
        self._run(_weighted(loss, self._narrow(loss, arguments)), arguments, operands, [costs])
        frame.outputs = {"output": Signal(costs, segments)}

    def run_backward(self, frame: Frame) -> Sequence[Array | None]:
        wanted = [i for i in range(len(self.options.inputs)) if self.inputs[i].needs_gradient]
        found = self.differentiate(frame, *self.loss_of(frame.saved["operands"]), wanted)
        return [found.get(i) for i in range(len(self.inputs))]

    def loss_of(self, operands: Sequence[Array]) -> tuple[Program, list[Any]]:
        """Return the program of the unweighted loss, and its arguments."""
        return traced_loss(type(self).loss), list(operands[: self.arity[0]])

    def differentiate(
        self, frame: Frame, loss: Program, arguments: Sequence[Any], wanted: Sequence[int]
    ) -> Mapping[int, Array]:
        """Return the gradient by each input in `wanted`, among which may be the weight."""
        operands = frame.saved["operands"]
        results = {i: frame.buffer(i, operands[i].shape) for i in wanted}
        positions = tuple(len(arguments) if i == self.arity[0] else i for i in wanted)
        if results:
            program = _gradients(loss, self._narrow(loss, arguments), positions)
            self._run(program, arguments, operands, list(results.values()))
        return results

    @property
    def tallied(self) -> Sequence[Port]:
        return [Port(self, "output")]

    def tally(self, frame: Frame) -> float:
        costs = self.device.to_host(frame.outputs["output"].values)
        return float(np.add.reduce(costs, None, np.float64))

    def result(self, tallies: Sequence[float], samples: int) -> float:
        return sum(tallies) / samples

    def _run(
        self,
        program: Program,
        arguments: Sequence[Any],
        operands: Sequence[Array],
        results: Sequence[Array],
    ) -> None:
        weight = operands[self.arity[0]] if self.weighted else 1.0
        run = self.device.run_rows if program.reads_rows else self.device.run
        run(program, [*arguments, weight, self.options.coeff], results)

    @staticmethod
    def _narrow(loss: Program, arguments: Sequence[Any]) -> frozenset[Expr]:
        """The leaves after the first that have one value for each row, if that matters."""
        pairs = zip(loss.arguments[1:], arguments[1:], strict=True) if loss.reads_rows else ()
        return frozenset(leaf for leaf, x in pairs if type(x) is float or x.shape[1] == 1)

    def _operand(self, frame: Frame, index: int) -> Array:
        values = frame.inputs[index].values
        if self.inputs[index].node.holds_ids:
            return self.device.from_host(values[:, None])
        return values


def _scaled(value: Expr) -> Expr:
    """A row without weight adds nothing, not even an infinity."""
    factor = _WEIGHT * _COEFF
    return ops.where(factor == 0, 0, factor * value)


def _with_weights(loss: Program, narrow: frozenset[Expr]) -> Program:
    """The loss with the weight and `coeff` as further arguments. A row loss is one for each row."""
    arguments = (*loss.arguments, _WEIGHT, _COEFF)
    if not loss.reads_rows:
        return replace(loss, arguments=arguments, nan_sources=())
    per_row = dict.fromkeys([*narrow, _WEIGHT, _COEFF], True)
    found = Program(loss.name, arguments, loss.source, row_arguments=per_row)
    if found.row_results:
        return found
    return replace(found, results=(ops.row_sum(loss.source[0]),), row_results={0: True})


@cached_on_owner
def _weighted(loss: Program, narrow: frozenset[Expr]) -> Program:
    plain = _with_weights(loss, narrow)
    return replace(plain, results=(_scaled(plain.source[0]),))


@cached_on_owner
def _gradients(loss: Program, narrow: frozenset[Expr], wanted: tuple[int, ...]) -> Program:
    plain, weight = _with_weights(loss, narrow), len(loss.arguments)
    own = [i for i in wanted if i != weight]
    found = dict(zip(own, map(_scaled, plain.gradients(own, {0: lift(1)})), strict=True))
    found[weight] = _COEFF * plain.source[0]
    return replace(
        plain,
        name=f"{plain.name}.backward",
        results=tuple(found[i] for i in wanted),
        gradient_of={j: i for j, i in enumerate(wanted) if i != weight},
        row_results={j: True for j, i in enumerate(wanted) if i == weight and plain.reads_rows},
    )
