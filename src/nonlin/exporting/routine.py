"""What is exported: a program, with names that are safe in every language."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonlin.codegen.text.rewrites import lower_for
from nonlin.codegen.text.writer import Scope, Writer
from nonlin.expr.graph import Expr
from nonlin.expr.passes import REDUCTIONS
from nonlin.expr.program import DY, Program
from nonlin.expr.walk import ordered

Array: TypeAlias = np.ndarray[Any, Any]


def identifier(text: str) -> str:
    """ASCII letters and digits, joined by single underscores. May be empty."""
    return "_".join(re.findall("[A-Za-z0-9]+", unicodedata.normalize("NFKD", text)))


@dataclass(frozen=True)
class Routine:
    name: str
    program: Program  # takes the inputs, then the parameters
    defaults: Mapping[Expr, float]

    @cached_property
    def is_elementwise(self) -> bool:
        return not any(expr.op in REDUCTIONS for expr in ordered(self.program.results))

    @cached_property
    def inputs(self) -> list[str]:
        leaves = [leaf for leaf in self.program.arguments if leaf.op == "input"]
        several = sum(leaf is not DY for leaf in leaves) > 1
        return ["dy" if x is DY else f"x{i + 1}" if several else "x" for i, x in enumerate(leaves)]

    @property
    def outputs(self) -> list[str]:
        return [f"d{x}" for x in self.inputs[:-1]] if "dy" in self.inputs else ["y"]

    @property
    def parameters(self) -> dict[str, float]:
        """Those that are arguments, with their defaults."""
        leaves = self.program.arguments[len(self.inputs) :]
        return {self._names[leaf]: self.defaults[leaf] for leaf in leaves}

    @cached_property
    def _names(self) -> dict[Expr, str]:
        """The prefix keeps a parameter clear of every keyword, macro and local name."""
        names = [identifier(leaf.attr) for leaf in self.defaults]
        if "" in names or len(set(names)) < len(names):
            names = [identifier(f"{i} {name}") for i, name in enumerate(names)]
        return {leaf: f"p_{name}" for leaf, name in zip(self.defaults, names, strict=True)}

    def describe(self) -> str:
        notes = [f"{name} (default {value!r})" for name, value in self.parameters.items()]
        notes += [f"{self._names[x]} is fixed at {v!r}" for x, v in self.program.fixed.items()]
        return f"{self.name}: {', '.join(notes) or 'no parameters'}"

    def calls(self, inputs: Sequence[str], owner: str = "") -> list[str]:
        """Each output for one element. `owner` goes before each parameter's name."""
        arguments = ", ".join([*inputs, *(owner + name for name in self.parameters)])
        return [f"{name}({arguments})" for name in self._functions]

    def write_functions(self, writer: Writer) -> None:
        """For each output, a function of one element."""
        names = [*self.inputs, *self.parameters]
        for name, result in zip(self._functions, self.program.results, strict=True):
            roots = lower_for(writer.dialect, [result])
            scope, used = dict(zip(self.program.arguments, names, strict=True)), set(ordered(roots))
            with writer.function("float", name, dict.fromkeys(names, "float")):
                if not writer.dialect.shader:
                    writer.line(*(f"(void){scope[x]};" for x in scope if x not in used))
                (value,) = writer.compute(roots, scope | self.constants(writer, roots))
                writer.line(f"return {value};")

    def constants(self, writer: Writer, roots: Sequence[Expr]) -> Scope:
        """The fixed parameters that `roots` read."""
        fixed = self.program.fixed
        return {
            x: writer.let("float", writer.literal(fixed[x])) for x in ordered(roots) if x in fixed
        }

    @property
    def _functions(self) -> list[str]:
        outputs = self.outputs
        return [self.name] if len(outputs) == 1 else [f"{self.name}_{y}" for y in outputs]


class Table(NamedTuple):
    """A function of int8 or uint8 codes. `entries` is indexed by a code's bits."""

    name: str
    entries: Array
    scales: str

    def describe(self) -> str:
        return f"{self.name}: {self.scales}"


def opening_comment(
    writer: Writer, paragraphs: Sequence[str], routines: Sequence[Routine | Table]
) -> None:
    """Paragraphs are wrapped, unless they are indented."""
    notes = "\n".join(f"  {routine.describe()}" for routine in routines)
    blocks = [p if p.startswith(" ") else textwrap.fill(p, 96) for p in (*paragraphs, notes) if p]
    writer.line(*(f"// {line}".rstrip() for line in "\n\n".join(blocks).split("\n")), "")
