"""The forms in which an activation runs one of its programs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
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

    __slots__ = ("plans", "run")

    def __init__(self) -> None:
        self.plans: dict[np.dtype[Any], bytes] = {}
        self.run: Callable[..., Any] = lambda *_: None

    def learn(self, operation: Elementwise, values: Sequence[Any], inputs: Sequence[Any]) -> None:
        """`operation` must outlive this, since a plan holds only its kernel's address."""
        x = inputs[0]
        if type(x) is not np.ndarray or x.dtype in self.plans or not x.flags.forc:
            return
        if any(type(y) is not np.ndarray or Layout.of(y) != Layout.of(x) for y in inputs):
            return
        element = element_of(x.dtype)
        scalars = all(type(value) in (float, int) for value in values)
        if scalars and element and element.is_float and not element.swapped:
            self.plans.setdefault(x.dtype, plan_flat(operation.program, x.dtype, values).words)
            self.run = runtime().flat
