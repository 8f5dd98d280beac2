"""A program as an exported function: its arguments and results, with names that are safe."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nonlin.codegen.text.names import distinct_identifiers, identifier
from nonlin.codegen.text.rewrites import lower_for
from nonlin.codegen.text.writer import Writer
from nonlin.engine.arrays import Array
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program
from nonlin.expr.reductions import reads_rows
from nonlin.expr.walk import ordered


class Argument(NamedTuple):
    name: str
    leaf: Expr
    is_array: bool
    """Whether it has a value for each element, and not one for the whole row."""


class Output(NamedTuple):
    name: str
    value: Expr
    is_array: bool
    accumulates: bool = False
    """Whether it is added to what its memory holds, as a parameter's gradient is over rows."""


@dataclass(frozen=True)
class Routine:
    """One pass of one function. It takes the inputs, the outputs, a length and the parameters."""

    name: str
    program: Program
    inputs: Sequence[Argument]
    outputs: Sequence[Output]
    parameters: Sequence[Argument]
    defaults: Mapping[Expr, float]
    """The value of each parameter leaf, whether it is an argument or fixed."""

    @classmethod
    def forward(
        cls, name: str, program: Program, defaults: Mapping[Expr, float], arrays: Set[Expr]
    ) -> Routine:
        """Name a forward pass's arguments. Those with `defaults` are parameters, and not inputs.

        `arrays` holds the arguments that have a value for each element.
        """
        names = _parameter_names(defaults)
        leaves = [leaf for leaf in program.arguments if leaf not in defaults]
        names |= dict(zip(leaves, _numbered("x", len(leaves)), strict=True))
        arguments = [Argument(names[leaf], leaf, leaf in arrays) for leaf in program.arguments]
        outputs = [
            Output(y, program.results[j], j not in program.row_results)
            for j, y in enumerate(_numbered("y", len(program.results)))
        ]
        inputs = [x for x in arguments if x.leaf not in defaults]
        return cls(
            name, program, inputs, outputs, [x for x in arguments if x.leaf in defaults], defaults
        )

    def backward(self, program: Program) -> Routine:
        """Return the backward pass, whose `program` also takes the gradient of each result."""
        own = {x.leaf: x for x in (*self.inputs, *self.parameters)}
        leaves = [leaf for leaf in program.arguments if leaf not in own]
        gradients = [
            Argument(f"d{y.name}", leaf, y.is_array)
            for leaf, y in zip(leaves, self.outputs, strict=True)
        ]
        outputs = []
        for position, term in enumerate(program.results):
            x = own[program.arguments[program.gradient_of[position]]]
            value = term if x.is_array else ops.row_sum(term)
            outputs.append(Output(f"d{x.name}", value, x.is_array, x.leaf in self.defaults))
        name, inputs = f"{self.name}_backward", [*self.inputs, *gradients]
        return Routine(name, program, inputs, outputs, self.parameters, self.defaults)

    @property
    def tensors(self) -> list[Argument | Output]:
        """The inputs, then the outputs."""
        return [*self.inputs, *self.outputs]

    @cached_property
    def is_elementwise(self) -> bool:
        """Whether each output is a function of one element of each input, and of numbers."""
        plain = not any(x.is_array for x in self.parameters)
        plain &= not any(y.accumulates for y in self.outputs)
        return plain and not self.reads_the_row

    @property
    def reads_the_row(self) -> bool:
        return reads_rows([y.value for y in self.outputs])

    def describe(self) -> str:
        """Return a line about the arguments, for the comment that opens a file."""
        inputs = [x for x in self.inputs if x.name[1:].isdigit()]
        notes = [f"{x.name} is {identifier(x.leaf.attr) or 'an input'}" for x in inputs]
        notes += [
            f"{x.name} ({'an array' if x.is_array else f'default {self.defaults[x.leaf]!r}'})"
            for x in self.parameters
        ]
        names = _parameter_names(self.defaults)
        notes += [
            f"{names[x]} is fixed at {v!r}" for x, v in self.program.fixed.items() if x in names
        ]
        notes += [f"{y.name} is one float" for y in self.outputs if not y.is_array]
        notes += [f"{y.name} is added to" for y in self.outputs if y.accumulates]
        return f"{self.name}: {', '.join(notes) or 'no parameters'}"

    def calls(self, inputs: Sequence[str], owner: str = "") -> list[str]:
        """Return a call for each output, at one element. `owner` precedes each parameter's name."""
        arguments = ", ".join([*inputs, *(owner + x.name for x in self.parameters)])
        return [f"{name}({arguments})" for name in self._functions]

    def write_functions(self, writer: Writer) -> None:
        """Write a function of one element for each output of an elementwise routine."""
        names, fixed = (
            {x.leaf: x.name for x in (*self.inputs, *self.parameters)},
            self.program.fixed,
        )
        for name, y in zip(self._functions, self.outputs, strict=True):
            roots = lower_for(writer.dialect, [y.value])
            used = dict.fromkeys(ordered(roots))
            with writer.function("float", name, dict.fromkeys(names.values(), "float")):
                if not writer.dialect.shader:
                    writer.line(*(f"(void){names[x]};" for x in names if x not in used))
                held = {
                    x: writer.let("float", writer.literal(fixed[x])) for x in used if x in fixed
                }
                (value,) = writer.compute(roots, names | held)
                writer.line(f"return {value};")

    @property
    def _functions(self) -> list[str]:
        several = len(self.outputs) > 1
        return [f"{self.name}_{y.name}" if several else self.name for y in self.outputs]


class Table(NamedTuple):
    """A function of int8 or uint8 codes. `entries` is indexed by a code's bits."""

    name: str
    entries: Array
    scales: str

    def describe(self) -> str:
        return f"{self.name}: {self.scales}"


def described(functions: Sequence[Routine | Table]) -> str:
    """Return an indented paragraph with a line for each function."""
    return "\n".join(f"  {function.describe()}" for function in functions)


def _numbered(letter: str, count: int) -> list[str]:
    return [letter] if count == 1 else [f"{letter}{i + 1}" for i in range(count)]


def _parameter_names(leaves: Collection[Expr]) -> dict[Expr, str]:
    """The prefix keeps a parameter clear of every keyword, macro and local name."""
    names = distinct_identifiers([leaf.attr for leaf in leaves])
    return {leaf: f"p_{name}" for leaf, name in zip(leaves, names, strict=True)}
