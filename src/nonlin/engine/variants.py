"""A formula's program, compiled for any parameters and for the default ones."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

from nonlin.caching import cached_on_owner
from nonlin.expr.formula import Formula
from nonlin.expr.program import Program


class Variants:
    """A program whose last arguments are a formula's parameters, and its form for the defaults."""

    def __init__(self, formula: Formula, program: Program) -> None:
        self._signature, self._general = formula.signature, program

    @cached_property
    def _for_defaults(self) -> Program:
        defaults = [float(value) for value in self._signature.flatten({})]
        kept = len(self._general.arguments) - len(defaults)
        if not defaults or any(i >= kept for i in self._general.gradient_of.values()):
            return self._general
        return self._general.fixing(defaults)

    def select(self, parameters: Mapping[str, Any]) -> tuple[Program, Sequence[Any]]:
        """Return the program for these parameters, and the arguments that it takes for them."""
        if not parameters and self._for_defaults is not self._general:
            return self._for_defaults, ()
        return self._general, self._signature.flatten(parameters)


@cached_on_owner
def variants(formula: Formula, build: Callable[..., Program], *options: Hashable) -> Variants:
    """Build a formula's program once, so that new parameter values compile nothing."""
    return Variants(formula, build(formula, *options))
