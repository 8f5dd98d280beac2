"""The step that runs any program, elementwise or along rows, on a block."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, Literal, TypeAlias

from nonlin.approx.lowering import lower_both_ways
from nonlin.caching import cached_on_owner
from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.memory import scalar
from nonlin.codegen.llvm.vectors import Scope
from nonlin.expr import ops
from nonlin.expr.graph import Expr, lift
from nonlin.expr.passes import Pass, Passes
from nonlin.expr.program import RANDOM, Program
from nonlin.expr.reductions import REDUCTIONS, has_reductions
from nonlin.expr.walk import ordered
from nonlin.netkernel.operands import Rows, Shared
from nonlin.netkernel.steps import VECTORS, Code, Panel, Step, StepWriter

# What an operand has a value for. A "sum" is a result that is summed along each row.
Kind: TypeAlias = Literal["element", "row", "column", "scalar", "number", "sum"]
Argument: TypeAlias = Rows | Shared | float

_LEFT, _RIGHT = ops.input("(left)"), ops.input("(right)")


def run(
    panel: Panel,
    program: Program,
    arguments: Sequence[Argument],
    results: Sequence[tuple[int, Kind, Rows]],
    columns: int,
) -> Iterator[Step]:
    """Each of `results` is a position among the program's, its kind and its place.

    An argument beyond those of the program holds the random words.
    """
    kinds = tuple(kind_of(argument, columns) for argument in arguments)
    code = _compiled(program, panel, kinds, tuple(result[:2] for result in results))
    yield Step(code, [columns, *map(_word, arguments), *(result[2] for result in results)])


@cached_on_owner
def _compiled(program: Program, panel: Panel, *kinds: Any) -> Code:
    return _ProgramWriter(panel, program, *kinds).compiled()


def kind_of(argument: Argument, columns: int) -> Kind:
    if isinstance(argument, Rows):
        return "element" if argument.columns == columns else "row"
    if isinstance(argument, Shared):
        return "scalar" if argument.size == 1 else "column"
    return "number"


def _word(argument: Argument) -> int | Rows:
    if isinstance(argument, Rows):
        return argument
    if isinstance(argument, Shared):
        return argument.slot
    return int(struct.unpack("Q", struct.pack("d", argument))[0])


class _ProgramWriter(StepWriter):
    def __init__(
        self,
        panel: Panel,
        program: Program,
        kinds: Sequence[Kind],
        results: Sequence[tuple[int, Kind]],
    ) -> None:
        super().__init__(panel)
        vectors, (self._columns,) = self.vectors, self.take(1)
        leaves = (*program.arguments, RANDOM)
        self._arguments = list(zip(leaves, kinds, self.take(len(kinds)), strict=False))
        self._results = list(zip([k for _, k in results], self.take(len(results)), strict=True))
        roots = [program.results[i] for i, _ in results]
        roots = [
            ops.row_sum(root) if kind == "sum" else lift(root)
            for root, (_, kind) in zip(roots, results, strict=True)
        ]
        lowered = lower_both_ways(roots, panel.isa.target(panel.width))
        varying = {leaf for leaf, kind, _ in self._arguments if kind in ("element", "column")}
        self._shared = {
            leaf: self.operand(word)
            for leaf, kind, word in self._arguments
            if kind in ("column", "scalar")
        }
        constants = self._constants(program)
        vectors.hoist(lowered.general, constants)
        with self.panels() as (self._start, _, _):
            scopes = [constants | self._row_values(v) for v in range(self._count)]
            for each in Passes.of(lowered.general, varying).reducing:
                self._reduce(each, self._hoisted(lowered.general, scopes))
            self._hoisted(lowered.general, scopes)
            if any(kind == "element" for kind, _ in self._results):
                quick = not (panel.single or has_reductions(roots))
                first = self._while_usual(lowered.usual, lowered.conditions, scopes) if quick else 0
                with self.function.loop(first, self._columns, self._stride) as column:
                    self._write_columns(lowered.general, [column], [self._at(column, scopes)])
            self._write_rows(lowered.general, scopes)

    @property
    def _count(self) -> int:
        """The vectors that one turn of a loop along the row takes."""
        return 1 if self.panel.single else VECTORS

    @property
    def _stride(self) -> int:
        """The columns that it takes."""
        return self.panel.lanes if self.panel.single else 1

    def _mask(self, column: Value) -> Value | None:
        return self.vectors.first(self._columns - column) if self.panel.single else None

    def _as_floats(self, number: Value) -> Value:
        return self.vectors.splat(number.cast("sitofp", self.vectors.float))

    def _constants(self, program: Program) -> Scope:
        vectors = self.vectors
        scope = {leaf: vectors.constant(v, vectors.float) for leaf, v in program.fixed.items()}
        scope[ops.LENGTH] = self._as_floats(self._columns)
        for leaf, kind, word in self._arguments:
            if kind == "number":
                scope[leaf] = scalar(vectors, word)
            elif kind == "scalar":
                scope[leaf] = self.broadcast(self._shared[leaf])
        return scope

    def _row_values(self, vector: int) -> Scope:
        read = self.broadcast if self.panel.single else self.load
        return {
            leaf: read(self.in_panel(self._start + word, 0, vector))
            for leaf, kind, word in self._arguments
            if kind == "row"
        }

    def _hoisted(self, roots: Sequence[Expr], scopes: list[Scope]) -> list[Scope]:
        for scope in scopes:
            self.vectors.hoist(roots, scope)
        return scopes

    def _at(self, column: Value, scopes: Sequence[Scope]) -> list[Scope]:
        """Copies of `scopes` that also hold the arguments' values in a column."""
        vectors, mask = self.vectors, self._mask(column)
        common = {ops.POSITION: self._as_floats(column)}
        if mask:
            lanes = vectors.listed(range(vectors.lanes), vectors.float)
            common[ops.POSITION] = common[ops.POSITION].binary("fadd", lanes)
        for leaf, kind, _ in self._arguments:
            if kind == "column":
                place = self._shared[leaf] + column * self.panel.size
                common[leaf] = self.load(place, mask) if mask else self.broadcast(place)
        found = [scope | common for scope in scopes]
        for v, scope in enumerate(found):
            for leaf, kind, word in self._arguments:
                if kind == "element":
                    scope[leaf] = self.load(self.in_panel(self._start + word, column, v), mask)
            if RANDOM in scope:
                bits = scope[RANDOM].cast("bitcast", vectors.type(f"i{vectors.width}"))
                scope[RANDOM] = bits.cast("trunc", vectors.type("i32"))
        return found

    def _reduce(self, each: Pass, scopes: list[Scope]) -> None:
        f, vectors = self.function, self.vectors
        totals = {
            (expr, v): f.variable(vectors.constant(REDUCTIONS[expr.op].identity, vectors.float))
            for expr in each.reductions
            for v in range(self._count)
        }
        with f.loop(0, self._columns, self._stride) as column:
            inside, mask = self._at(column, scopes), self._mask(column)
            vectors.compute(each.terms, inside)
            for (expr, v), total in totals.items():
                more = self._combined(expr, total.value, inside[v][expr.args[0]])
                total.value = f.select(mask, more, total.value) if mask else more
        for (expr, v), total in totals.items():
            scopes[v][expr] = self._across_lanes(expr, total.value)

    def _across_lanes(self, reduction: Expr, total: Value) -> Value:
        if not self.panel.single:
            return total
        return self.vectors.reduce(total, lambda a, b: self._combined(reduction, a, b))

    def _combined(self, reduction: Expr, a: Value, b: Value) -> Value:
        root, scope = REDUCTIONS[reduction.op].combine(_LEFT, _RIGHT), {_LEFT: a, _RIGHT: b}
        self.vectors.compute([root], [scope])
        return scope[root]

    def _while_usual(self, roots: list[Expr], conditions: list[Expr], scopes: list[Scope]) -> Value:
        """Take several columns at a time, the quick way, up to the first unusual value.

        Returns the column that was reached.
        """
        f, vectors = self.function, self.vectors
        operations = sum(bool(expr.args) for expr in ordered(roots))
        copies = 1 if operations > 100 else 2 if operations > 8 else 4
        scopes = self._hoisted([*roots, *conditions], [dict(scope) for scope in scopes])
        reached = f.variable(0)
        with f.repeat() as stop_if:
            stop_if(reached.value + copies > self._columns)
            columns = [reached.value + i for i in range(copies)]
            inside = [self._at(column, scopes) for column in columns]
            if conditions:
                flat = [scope for group in inside for scope in group]
                vectors.compute(conditions, flat)
                holds = reduce(Value.__and__, (scope[c] for scope in flat for c in conditions))
                stop_if(vectors.any(holds ^ vectors.constant(1, "i1")))
            self._write_columns(roots, columns, inside)
            reached.value += copies
        return reached.value

    def _write_columns(
        self, roots: list[Expr], columns: Sequence[Value], inside: Sequence[list[Scope]]
    ) -> None:
        pairs = zip(roots, self._results, strict=True)
        stored = [(root, word) for root, (kind, word) in pairs if kind == "element"]
        self.vectors.compute([root for root, _ in stored], [s for group in inside for s in group])
        for column, group in zip(columns, inside, strict=True):
            for root, word in stored:
                for v, scope in enumerate(group):
                    place = self.in_panel(self._start + word, column, v)
                    self.store(place, scope[root], self._mask(column))

    def _write_rows(self, roots: list[Expr], scopes: list[Scope]) -> None:
        for root, (kind, word) in zip(roots, self._results, strict=True):
            for v, scope in enumerate(scopes if kind != "element" else ()):
                value = self.vectors.lane(scope[root]) if self.panel.single else scope[root]
                self.in_panel(self._start + word, 0, v).store(value)
