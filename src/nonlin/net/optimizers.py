"""Optimisers. Each is only settings and a formula, and the network keeps the state."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar

import numpy as np

from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program
from nonlin.net.devices import Array, Device, HostArray
from nonlin.net.kernels import kernel
from nonlin.net.parameter import Parameter

_STEPS_AHEAD = 256  # whose scalars are computed together, to spare short epochs that work


class Optimizer(ABC):
    """The base of the optimisers.

    `program` takes the summed gradient, the value, the `slots`, 1/samples and then the `scalars`.
    It gives the new value and the new slots.
    """

    name: ClassVar[str]
    learning_rate: float
    weight_decay: float

    @property
    @abstractmethod
    def slots(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def program(self) -> Program: ...

    @abstractmethod
    def scalars(self, step: Any, decay: float) -> tuple[Any, ...]:
        """Return the program's last arguments for a step, counted from 1, or an array of steps."""

    def _require(self, *names: str, below: float = math.inf) -> None:
        for name in names:
            value = getattr(self, name)
            if not 0 <= value < below:
                raise ValueError(f"{name} must be in [0, {below}), not {value!r}")
            object.__setattr__(self, name, float(value))


def _flushed(average: Expr) -> Expr:
    """Flush a tiny average to 0, before it decays into subnormals, which slow many CPUs down."""
    return ops.where(abs(average) < 1e-36, 0, average)


@kernel
def _adam(
    total: Expr,
    value: Expr,
    mean: Expr,
    square: Expr,
    per_sample: Expr,
    penalty: Expr,
    kept: Expr,
    rate: Expr,
    epsilon: Expr,
    mean_rate: Expr,
    square_rate: Expr,
) -> tuple[Expr, ...]:
    gradient = total * per_sample + penalty * value
    mean = _flushed(mean + mean_rate * (gradient - mean))
    square = _flushed(square + square_rate * (gradient * gradient - square))
    return kept * value - rate * mean / (ops.sqrt(square) + epsilon), mean, square


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam, with the weight decay of AdamW.

    `weight_decay` shrinks the weights directly. With `decoupled=False` it is an L2 penalty instead,
    and joins the gradient.
    """

    learning_rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    decoupled: bool = True

    name: ClassVar[str] = "adam"
    slots: ClassVar[tuple[str, ...]] = ("mean", "square")
    program: ClassVar[Program] = _adam

    def __post_init__(self) -> None:
        self._require("learning_rate", "epsilon", "weight_decay")
        self._require("beta1", "beta2", below=1)
        if not self.epsilon:
            raise ValueError("epsilon must be above 0")

    def scalars(self, step: Any, decay: float) -> tuple[Any, ...]:
        root = np.sqrt(1 - self.beta2**step)
        rate = self.learning_rate * root / (1 - self.beta1**step)
        decays = (0.0, 1 - self.learning_rate * decay) if self.decoupled else (decay, 1.0)
        return *decays, rate, self.epsilon * root, 1 - self.beta1, 1 - self.beta2


@kernel
def _plain_sgd(total: Expr, value: Expr, per_sample: Expr, penalty: Expr, rate: Expr) -> Expr:
    return value - rate * (total * per_sample + penalty * value)


@cache
def _momentum_sgd(nesterov: bool) -> Program:
    @kernel
    def sgd(
        total: Expr,
        value: Expr,
        velocity: Expr,
        per_sample: Expr,
        penalty: Expr,
        rate: Expr,
        momentum: Expr,
    ) -> tuple[Expr, ...]:
        gradient = total * per_sample + penalty * value
        velocity = _flushed(momentum * velocity + gradient)
        return value - rate * (gradient + momentum * velocity if nesterov else velocity), velocity

    return sgd


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum. `weight_decay` is an L2 penalty."""

    learning_rate: float = 1e-2
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0

    name: ClassVar[str] = "sgd"

    def __post_init__(self) -> None:
        self._require("learning_rate", "weight_decay")
        self._require("momentum", below=1)

    @property
    def slots(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    @property
    def program(self) -> Program:
        return _momentum_sgd(self.nesterov) if self.momentum else _plain_sgd

    def scalars(self, step: Any, decay: float) -> tuple[Any, ...]:
        return (decay, self.learning_rate, self.momentum)[: 2 + len(self.slots)]


OPTIMIZERS: dict[str, type[Optimizer]] = {kind.name: kind for kind in (Adam, SGD)}


@dataclass
class OptimizerState:
    """An optimiser with its count of steps, and its slots for each parameter."""

    optimizer: Optimizer = field(default_factory=Adam)
    steps: int = 0
    slots: dict[str, Sequence[Array]] = field(default_factory=dict)
    _scalars: dict[tuple[Device, bool], tuple[Array, list[Array]]] = field(default_factory=dict)
    _ahead: tuple[Optimizer | None, int, Any] = (None, 0, None)  # `settings`, from some step on

    def use(self, optimizer: Optimizer | None) -> None:
        """Switch to `optimizer`. The state is kept if only the settings differ."""
        if optimizer is None or optimizer is self.optimizer:
            return
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be net.Adam(...) or net.SGD(...), not {optimizer!r}")
        if optimizer.slots != self.optimizer.slots:
            self.steps, self.slots, self._scalars = 0, {}, {}
        self.optimizer = optimizer

    def advance(self) -> None:
        """Count a step, and put its scalars where the programs read them."""
        self.steps += 1
        for (device, decays), (array, _) in self._scalars.items():
            device.upload(self._scalars_now(device, decays), array)

    def update(self, parameters: Iterable[Parameter]) -> None:
        """Apply one step to each parameter that has a gradient."""
        program = self.optimizer.program
        for parameter in parameters:
            if parameter.has_gradient:
                arrays = (parameter.writable(), *self.slots_of(parameter))
                rest = (1 / parameter.samples, *self._scalars_for(parameter))
                if parameter.only_rows:
                    _update_rows(parameter, program, arrays, rest)
                else:
                    gradient = parameter.dense_gradient()
                    parameter.device.run(program, (gradient, *arrays, *rest), arrays)

    def settings(self, steps: int, samples: int, last_samples: int) -> HostArray:
        """Return the last arguments of the program for the next steps, a row for each step.

        The first table is for the parameters without decay, and the second for those with it.
        """
        optimizer, first, known = self._ahead
        if optimizer != self.optimizer or not 0 <= self.steps - first <= known.shape[1] - steps:
            optimizer, first = self.optimizer, self.steps
            numbers = np.arange(first + 1.0, first + max(steps, _STEPS_AHEAD) + 1)
            columns = [(0, *optimizer.scalars(numbers, d)) for d in (0.0, optimizer.weight_decay)]
            known = np.empty((2, len(numbers), len(columns[0])))
            for table, scalars in zip(known, columns, strict=True):
                for column, scalar in enumerate(scalars):
                    table[:, column] = scalar
            if steps < _STEPS_AHEAD:
                self._ahead = optimizer, first, known
        tables: HostArray = known[:, self.steps - first :][:, :steps].copy()
        tables[:, :, 0], tables[:, -1, 0] = 1 / samples, 1 / last_samples
        return tables

    def _scalars_now(self, device: Device, decays: bool) -> HostArray:
        decay = self.optimizer.weight_decay * decays
        return np.array(self.optimizer.scalars(self.steps, decay), device.dtype)

    def _scalars_for(self, parameter: Parameter) -> Sequence[Array]:
        """Return the scalars as arrays, so that a recorded step reads their current values."""
        key = (parameter.device, parameter.decay)
        if key not in self._scalars:
            values = self._scalars_now(*key)
            parameter.device.upload(values, array := parameter.device.zeros(values.shape))
            self._scalars[key] = array, [array[i : i + 1] for i in range(array.shape[0])]
        return self._scalars[key][1]

    def slots_of(self, parameter: Parameter) -> Sequence[Array]:
        """Return a parameter's slots, such as Adam's two averages, which start at 0."""
        if parameter.name not in self.slots:
            zeros = [parameter.device.zeros(parameter.shape) for _ in self.optimizer.slots]
            self.slots[parameter.name] = zeros
        return self.slots[parameter.name]


def _update_rows(
    parameter: Parameter, program: Program, arrays: Sequence[Array], scalars: Sequence[Any]
) -> None:
    device, (ids, gradient) = parameter.device, parameter.row_gradient()
    parts = [device.zeros(gradient.shape) for _ in arrays]
    for array, part in zip(arrays, parts, strict=True):
        device.gather(array, ids, part)
    device.run(program, (gradient, *parts, *scalars), parts)
    for array, part in zip(arrays, parts, strict=True):
        device.scatter(part, ids, array)
