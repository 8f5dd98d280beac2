"""A program compiled for any parameters, and for the default ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from nonlin.engine.elementwise import Elementwise
from nonlin.expr.formula import Formula
from nonlin.expr.program import Program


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
