"""What all the schedules of a row program share.

A row kernel's tile is two nested loops over rows: `outer` lines of `inner` rows each. A third set
of strides leads along a row. The last operand is the length of the rows, or, for ragged rows, the
address of their int64 offsets.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from nonlin.codegen.element import Element
from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line, decode
from nonlin.codegen.llvm.reductions import Reducer
from nonlin.codegen.llvm.rows.prefix import Prefix, prefix_of
from nonlin.codegen.llvm.tile import Tile
from nonlin.codegen.llvm.vectors import Scope, element_type
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.loops import rolled_up
from nonlin.expr.passes import Pass, Passes
from nonlin.expr.program import Program
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.walk import ordered

Masks = Sequence[Value | None]

# An operand has a value for each element, or for each row, or for each column. The rows of a line
# share a column's value: as an argument that is a weight, and as a result it is a sum over them.
Role = Literal["element", "row", "column"]

_FLUSH_TO_ZERO = 0x8000  # a bit of the MXCSR register
_LOOP_COST = 3  # about how many times as long a program takes if one of its passes repeats


class Operands(NamedTuple):
    """How a kernel reaches each argument and then each result.

    The access of a per-row operand describes the step from row to row.
    """

    accesses: tuple[Access, ...]
    roles: tuple[Role, ...]


class Batch(NamedTuple):
    """A number of neighbouring `rows` of a line, starting at the row `first`."""

    first: Value
    rows: Value


def prefetch(line: Line, indices: Sequence[Value]) -> None:
    """Prefetch the cache lines of the vectors that start at `indices`."""
    if line.access.walk == "dense":
        for index in indices[:: max(64 // line.vector_bytes, 1)]:
            line.prefetch(index)


def loaded(lines: Mapping[Expr, Line], index: Word, mask: Value | None) -> Scope:
    """Load a vector from each line. A boolean also gives its truth, which spares a conversion."""
    scope = {}
    for expr, line in lines.items():
        raw, element = line.load_raw(index, mask), line.access.element
        scope[expr] = decode(line.vectors, raw, element)
        if element.kind == "bool":
            scope[expr != 0] = raw.differs(line.vectors.constant(0, line.raw))
    return scope


class RowTile(Tile):
    """Sorts a row program's operands by their roles, and its work into passes.

    The `opening` pass reduces nothing and reads no element. It computes what follows from the
    per-row arguments alone, which is then carried like any other per-row value.
    """

    extra_operands, ragged, skips_masked_ends = 1, False, False

    def __init__(self, program: Program, isa: Isa, width: int, operands: Operands) -> None:
        accesses, self.roles = operands
        super().__init__(program, isa, width, accesses, self.extra_operands)
        self.outer, self.inner, self.depth_strides = self.rows, self.columns, self.strides(2)
        arrays = {x: i for i, x in enumerate(program.arguments) if accesses[i].walk != "scalar"}
        self.row_arguments = {x: i for x, i in arrays.items() if self.roles[i] == "row"}
        self.element_arguments = {x: i for x, i in arrays.items() if self.roles[i] != "row"}
        count, roots = len(self.roots), self.roots
        skips = self.skips_masked_ends and "column" not in self.roles[len(program.arguments) :]
        if prefix := prefix_of(roots, self.element_arguments) if skips else None:
            roots = [*prefix.roots, *prefix.fills, prefix.length]
        split, self.loops = rolled_up(roots, self.element_arguments)
        self.roots, nodes = list(split.roots), ordered(split.roots)
        self.prefix = prefix and Prefix(self.roots[-1], self.roots[:count], self.roots[count:-1])
        results = dict(enumerate(self.roots[:count], len(program.arguments)))
        self.row_results = {i: x for i, x in results.items() if self.roles[i] == "row"}
        self.element_results = {i: x for i, x in results.items() if self.roles[i] == "element"}
        self.column_results = {i: x for i, x in results.items() if self.roles[i] == "column"}
        self.written = [*self.element_results.values(), *self.column_results.values()]

        self.reducing, self.opening = split.reducing, _opening(split, self.row_arguments)
        self.uses_position = ops.POSITION in split.per_element
        comparisons = (x for x in nodes if x.op in ("lt", "le", "eq", "ne"))
        self.position_tests = [x for x in comparisons if ops.POSITION in set(x.args)]
        self.operations = sum(1 for x in nodes if x.args and x in split.per_element)
        self.operations *= _LOOP_COST if self.loops else 1
        self.working = Access(Element("float", width), "dense")
        self.constants = self.scalars()
        if any(x is ops.LENGTH for x in nodes):
            self.constants[ops.LENGTH] = self.as_floats(self.length)
            self.vectors.hoist(self.roots, self.constants)
        # A subnormal product makes all the arithmetic around it at least twice as slow.
        flushes = program.may_flush and "avx2" in isa.features
        self._float_state = self._flush_to_zero() if flushes else None

    @property
    def length(self) -> Value:
        """The number of elements in each row, unless the rows are ragged."""
        return self.words[-1]

    def source(self) -> str:
        if self._float_state:
            self.function.call("void", "x86.sse.ldmxcsr", self._float_state)
        return super().source()

    def _flush_to_zero(self) -> Value:
        """Flush subnormal results from here on. Return where the previous state is saved."""
        before, after = self.function.allocate("i32"), self.function.allocate("i32")
        self.function.call("void", "x86.sse.stmxcsr", before)
        after.store(before.load("i32") | _FLUSH_TO_ZERO)
        self.function.call("void", "x86.sse.ldmxcsr", after)
        return before

    def as_floats(self, word: Value) -> Value:
        """Return an integer as a working float in every lane."""
        return self.vectors.splat(word.cast("sitofp", self.vectors.float))

    def buffer(self, length: int) -> Line:
        """Allocate a line of working floats on the stack."""
        memory = self.function.allocate(self.vectors.float, length)
        size = self.function.constant(self.working.element.size)
        return Line(self.vectors, self.working, memory, size)

    def store_each(
        self, line: Line, indices: Sequence[Value], values: Sequence[Value], masks: Masks
    ) -> None:
        """Like `store`, but either every vector has a mask of its own or none has."""
        if not any(masks):
            self.store(line, indices, values, None)
            return
        for index, value, mask in zip(indices, values, masks, strict=True):
            self.store(line, [index], [value], mask)

    def reducer(self, reduction: Expr) -> Reducer:
        return Reducer(self.vectors, REDUCTIONS[reduction.op])

    @contextmanager
    def repeating(self, each: Pass) -> Iterator[None]:
        """Repeat the body if the pass is a loop. The body reports the state to `note_change`."""
        if each not in self.loops:
            yield
            return
        function, steps = self.function, self.function.variable(self.loops[each].steps)
        with function.repeat() as stop_if:
            self._changed = function.variable(function.constant("false", "i1"))
            yield
            steps.value -= 1
            stop_if((self._changed.value ^ 1) | steps.value.equals(0))

    def note_change(self, old: Value, new: Value) -> None:
        """Go on with the loop if a vector of its state has changed in any bit."""
        if element_type(old) == self.vectors.float:
            bits = self.vectors.type(f"i{self.vectors.width}")
            old, new = old.cast("bitcast", bits), new.cast("bitcast", bits)
        self._changed.value |= self.vectors.any(old.differs(new))

    def load_row_arguments(self, line: Value, first: Word, mask: Value | None) -> Scope:
        """Load the per-row arguments of a vector of rows."""
        return loaded(
            {x: self.across(i, line, first) for x, i in self.row_arguments.items()}, 0, mask
        )

    def store_row_results(self, line: Value, first: Word, scope: Scope, mask: Value | None) -> None:
        """Store the per-row results of a vector of rows, given the values carried for them."""
        self.vectors.compute([*self.row_results.values()], [scope])
        for operand, root in self.row_results.items():
            target = self.across(operand, line, first)
            self.store(target, [self.function.constant(0)], [scope[root]], mask)

    def extent(self, line: Value, row: Word) -> tuple[Word, Value]:
        """Return how deep a row starts, and its length."""
        if not self.ragged:
            return 0, self.length
        offsets = self._place(-1, line, row)
        return offsets[0], offsets[1] - offsets[0]

    def across(self, operand: int, line: Value, row: Word, depth: Word = 0) -> Line:
        """Return an operand from one element on, with a row in each lane."""
        start = self._place(operand, line, row) + self.depth_strides[operand] * depth
        return Line(self.vectors, self.accesses[operand], start, self.column_strides[operand])

    def along(self, operand: int, line: Value, row: Word, depth: Word = 0) -> Line:
        """Return an operand from one element on, with the lanes along its row."""
        start = self.across(operand, line, row, depth).start
        return Line(self.vectors, self.accesses[operand], start, self.depth_strides[operand])

    def _place(self, operand: int, line: Value, row: Word) -> Value:
        offset = self.row_strides[operand] * line + self.column_strides[operand] * row
        return self.words[operand].pointer() + offset


def _opening(split: Passes, row_arguments: Mapping[Expr, int]) -> Pass:
    nodes, own = ordered(split.roots), set(row_arguments)
    for expr in nodes:
        if not (expr in split.per_element or expr in split.per_row or own.isdisjoint(expr.args)):
            own.add(expr)
    read = {*split.roots, *(arg for expr in nodes if expr not in own for arg in expr.args)}
    return Pass((), tuple(expr for expr in nodes if expr in own and expr in read))


class Carried:
    """Stack memory for the values that a tile's passes compute once for each row."""

    def __init__(self, tile: RowTile, rows: int) -> None:
        self._vectors, self._tile = tile.vectors, tile
        self._passes = (tile.opening, *tile.reducing)
        self._memory = {
            expr: tile.function.allocate(tile.vectors.float, rows)
            for each in self._passes
            for expr in each.carried
        }

    def finish(self, ended: Pass, found: Scope, row: Word) -> Scope:
        """Compute and save what a pass carries for a vector of rows. Return all that is known."""
        vectors, scope = self._vectors, self._tile.constants | self.load(ended, row) | found
        vectors.compute(ended.carried, [scope])
        saved = {expr: expr for expr in ended.carried}
        if loop := self._tile.loops.get(ended):
            saved |= loop.state
            for old, new in loop.state.items():
                self._tile.note_change(scope[old], scope[new])
        for expr, source in saved.items():
            value = scope[source]
            if expr.type == "bool":
                value = value.cast("uitofp", vectors.type(vectors.float))
            self._place(expr, row).store(value)
        return scope

    def load(self, before: Pass | None, row: Word, *, splat: bool = False) -> Scope:
        """Load what the passes `before` one have carried, or with None what all of them have.

        The lanes hold neighbouring rows, or with `splat` all the same row.
        """
        vectors, scope = self._vectors, {}
        for each in self._passes[: self._passes.index(before)] if before else self._passes:
            for expr in each.carried:
                element = vectors.float if expr.type == "bool" else vectors.element(expr)
                value = self._place(expr, row).load(element if splat else vectors.type(element))
                value = vectors.splat(value) if splat else value
                if expr.type == "bool":
                    value = value.binary("fcmp une", vectors.constant(0, element))
                scope[expr] = value
        return scope

    def copy(self, ended: Pass, source: Word, target: Word) -> None:
        """Copy what a pass carries from one vector of rows to another."""
        type = self._vectors.type(self._vectors.float)
        for expr in ended.carried:
            self._place(expr, target).store(self._place(expr, source).load(type))

    def _place(self, expr: Expr, row: Word) -> Value:
        return self._memory[expr] + row * (self._vectors.width // 8)
