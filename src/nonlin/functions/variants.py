"""The forms in which an activation runs one of its programs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nonlin.backends.cpu.elementwise import plan_flat
from nonlin.backends.cpu.runtime import runtime
from nonlin.backends.layout import Layout
from nonlin.codegen.element import element_of
from nonlin.expr.formula import Formula
from nonlin.expr.program import Program
from nonlin.functions.elementwise import Elementwise
from nonlin.functions.operation import remember

Plans = dict[np.dtype[Any], bytes]


class Variants:
    """A program whose last arguments are a formula's parameters, and its form for the defaults.

    Every activation of the formula shares these, so new parameter values compile nothing.
    """

    def __init__(self, formula: Formula, program: Program) -> None:
        self.signature = formula.signature
        self.general = Elementwise(program)
        self._defaults = [float(value) for value in self.signature.flatten({})]

    @cached_property
    def _for_defaults(self) -> Elementwise:
        program = self.general.program
        kept = len(program.arguments) - len(self._defaults)
        if not self._defaults or any(i >= kept for i in program.gradient_of.values()):
            return self.general
        return Elementwise(program.fixing(self._defaults))

    def select(self, parameters: Mapping[str, Any]) -> tuple[Elementwise, Sequence[Any]]:
        """The operation for these parameters, and the arguments that it takes for them."""
        if not parameters and self._for_defaults is not self.general:
            return self._for_defaults, ()
        return self.general, self.signature.flatten(parameters)


class PlainCalls:
    """The short way for contiguous NumPy arrays: `run(plans, out, *inputs)` is all native code.

    It gives None for any other call, and for a dtype that it has not yet been taught.
    """

    __slots__ = ("_by_parameters", "plans", "run")

    def __init__(self) -> None:
        self.plans: Plans = {}  # for a call that gives no parameters
        self.run: Callable[..., Any] = lambda *_: None
        self._by_parameters: dict[Hashable, Plans] = {}

    def run_with(self, parameters: Mapping[str, Any], out: Any, *inputs: Any) -> Any:
        if not parameters:
            return self.run(self.plans, out, *inputs)
        plans = self._by_parameters.get(_key(parameters))
        return self.run(plans, out, *inputs) if plans else None

    def learn(
        self,
        operation: Elementwise,
        given: Mapping[str, Any],
        values: Sequence[Any],
        inputs: Sequence[Any],
    ) -> None:
        """`operation` must outlive this, since a plan holds only its kernel's address."""
        x = inputs[0]
        if type(x) is not np.ndarray or not x.flags.forc or not _are_numbers(values):
            return
        plans = self._by_parameters.get(_key(given)) if given else self.plans
        if plans is None:  # values that change with each call are not worth a plan
            if key := _key(given):
                remember(self._by_parameters, key, {})
            return
        element = element_of(x.dtype)
        if x.dtype in plans or not element or not element.is_float or element.swapped:
            return
        if all(type(y) is np.ndarray and Layout.of(y) == Layout.of(x) for y in inputs):
            plans.setdefault(x.dtype, plan_flat(operation.program, x.dtype, values).words)
            self.run = runtime().flat


def _are_numbers(values: Iterable[Any]) -> bool:
    return {float, int}.issuperset(map(type, values))


def _key(parameters: Mapping[str, Any]) -> Hashable:
    return tuple(parameters.items()) if _are_numbers(parameters.values()) else None
