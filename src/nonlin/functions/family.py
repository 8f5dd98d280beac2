"""What stands behind an activation: one formula, or a family from which each call picks one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nonlin.engine.cached_call import Step
from nonlin.expr.formula import Formula
from nonlin.expr.signature import Signature


class Member(NamedTuple):
    """The formula that serves one call, and that formula's arguments."""

    formula: Formula
    inputs: Sequence[Any]

    parameters: Mapping[str, Any]
    """Values for some of the formula's parameters. The others keep their defaults."""

    repeatable: bool = True
    """Whether the call may be cached, which it may not if an array's values were checked."""


class Family(ABC):
    """Formulas that users know as one function. Options such as softmax's `causal` choose one."""

    signature: Signature
    """What users may pass. It has `axis` among its parameters if the formulas work along rows."""

    doc: str

    passes_floats_on = True
    """Whether a float that reaches the kernel decides nothing else, so any value may be cached."""

    @property
    def defaults(self) -> Mapping[str, Any]:
        """The options that `Activation.defaults` lists."""
        return self.signature.defaults

    @abstractmethod
    def select(self, inputs: Sequence[Any], options: Mapping[str, Any]) -> Member:
        """Check the options that a call gives, and pick its formula.

        The inputs are arrays or a formula's symbols. There are none when only the formula is
        wanted, as by an exporter.
        """

    def select_for_any_shape(self, options: Mapping[str, Any]) -> Member:
        """Check options that are to become defaults, as far as that needs no array."""
        return self.select((), options)

    def guards(self, member: Member, axes: tuple[int, ...]) -> Sequence[Step]:
        """Return the steps that repeat `select`'s checks of array values in a cached call."""
        return ()

    def constants(self, member: Member) -> Sequence[Any]:
        """Return the arrays that `select` made from shapes alone, which a cached call may keep."""
        return ()


class Single(Family):
    """A family of one formula."""

    def __init__(self, formula: Formula, axis: int = -1) -> None:
        self.formula, self.doc = formula, formula.doc
        self.signature = (
            with_axis(formula.signature, axis) if formula.reads_rows else formula.signature
        )

    def select(self, inputs: Sequence[Any], options: Mapping[str, Any]) -> Member:
        return Member(self.formula, inputs, own_parameters(self.formula, options))


def with_axis(signature: Signature, axis: int) -> Signature:
    return replace(signature, defaults={**signature.defaults, "axis": axis})


def own_parameters(formula: Formula, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Keep the options that are parameters of `formula`."""
    own = formula.signature.defaults
    return options and {name: value for name, value in options.items() if name in own}
