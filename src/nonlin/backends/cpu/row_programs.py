"""What the row planners need to know of a program, and the variants that they make of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar, cast

from nonlin.caching import cached_on_owner
from nonlin.codegen.llvm.rows.prefix import limit_tests
from nonlin.expr import ops
from nonlin.expr.passes import Passes
from nonlin.expr.program import Program
from nonlin.expr.simplify import simplify
from nonlin.expr.walk import fold, ordered, rebuilt

T = TypeVar("T")


class Study:
    """A row program's facts and variants. They are found once, since each new shape needs them."""

    def __init__(self, program: Program) -> None:
        self._plain = replace(program, results=tuple(simplify(program.results)))
        self._derived: dict[Hashable, Any] = {}
        self.time_lost: dict[Hashable, float] = {}  # for want of each kernel that is specialised
        self.reducing = Passes.of(self._plain.results).reducing
        self.has_limit = bool(limit_tests(self._plain.results))
        self.uses_position = any(x is ops.POSITION for x in ordered(self._plain.results))

    @staticmethod
    @cached_on_owner
    def of(program: Program) -> Study:
        return Study(program)

    def derived(self, make: Callable[..., T], *options: Hashable) -> T:
        """Return `make(program, *options)`, made once, so that its kernels are compiled once."""
        key = (make, *options)
        if key not in self._derived:
            self._derived.setdefault(key, make(self._plain, *options))
        return cast(T, self._derived[key])


def summed_along_rows(program: Program, positions: tuple[int, ...]) -> Program:
    """Return the program with the results at `positions` summed along each row."""
    results = (ops.row_sum(x) if i in positions else x for i, x in enumerate(program.results))
    return replace(program, results=tuple(results))


def counting_length(program: Program) -> Program:
    """Return the program for rows of different lengths, each of which counts its own elements."""
    results = fold(program.results, rebuilt, {ops.LENGTH: ops.row_sum(1)})
    return replace(program, results=tuple(results))
