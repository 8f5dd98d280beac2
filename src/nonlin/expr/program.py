"""A program: what one kernel computes, for any device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nonlin.expr import ops
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr
from nonlin.expr.ops import chain


@dataclass(frozen=True, eq=False)
class Program:
    """Results as expressions of arguments, which broadcast against each other.

    The "input" leaves among the arguments decide the dtype and shape; "parameter" leaves do not.
    `gradient_of` maps a result's position to the argument whose shape it is summed to.
    `fixed` gives values to leaves that are compiled in, with the bits they would give as arguments.
    `well_conditioned` says that no step makes much more of an earlier one's error.
    `may_flush` says that any step's result may be 0 where it would be subnormal.
    """

    name: str
    arguments: tuple[Expr, ...]
    results: tuple[Expr, ...]
    gradient_of: Mapping[int, int] = field(default_factory=dict)
    fixed: Mapping[Expr, float] = field(default_factory=dict)
    well_conditioned: bool = False
    may_flush: bool = False

    def fixing(self, values: Sequence[float]) -> Program:
        """This program with its last arguments compiled in."""
        kept = len(self.arguments) - len(values)
        fixed = dict(zip(self.arguments[kept:], values, strict=True))
        return replace(self, arguments=self.arguments[:kept], fixed={**self.fixed, **fixed})


# No Python argument can have this name, so it meets none of a formula's own.
DY = ops.input("(dy)")

# Non-zero where an element counts. Unlike other inputs, it has no say in the result's dtype.
MASK = ops.input("(where)")

# The element's random word. A program that reads it takes no argument for it: it is run with a
# `RandomWords`, and each device draws the words in the way that suits it.
RANDOM = ops.input("(random)", "u32")


class RandomWords(NamedTuple):
    """The element at position p draws word `origin + Σ p·strides` of the stream for `seed`."""

    seed: int
    origin: int = 0
    strides: tuple[int, ...] | None = None  # None: C order over the result's shape


def forward(formula: Formula) -> Program:
    """Takes the inputs, then the parameters."""
    leaves = formula.signature.leaves
    value = formula.apply(leaves)
    return Program(formula.name, leaves, (value,), well_conditioned=formula.well_conditioned)


def backward(formula: Formula, wrt: Sequence[int]) -> Program:
    """Takes the inputs, dy, then the parameters. Gives a gradient for each leaf in `wrt`."""
    leaves, count = formula.signature.leaves, len(formula.signature.inputs)
    inputs = leaves[:count]
    return Program(
        f"{formula.name}.backward",
        (*inputs, DY, *leaves[count:]),
        tuple(ops.keep_nan(chain(DY, formula.slope(index, leaves)), inputs) for index in wrt),
        {result: index + (index >= count) for result, index in enumerate(wrt)},
    )


def backward_from_output(formula: Formula) -> Program:
    """Takes y, dy, then the parameters."""
    if formula.slope_from_output is None:
        raise ValueError(
            f"{formula.name} has no backward_from_output: use backward(x, dy), "
            "or give the formula a grad_from_output"
        )
    y, *parameters = formula.signature.leaves
    result = ops.keep_nan(chain(DY, formula.slope_from_output), [y])
    return Program(f"{formula.name}.backward_from_output", (y, DY, *parameters), (result,), {0: 0})


def argument_name(leaf: Expr) -> str:
    return str(leaf.attr).strip("()")
