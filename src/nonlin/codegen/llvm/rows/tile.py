"""What the schedules of a row program share.

A row kernel's tile is `rows` lines of `columns` rows of the program. A third set of strides leads
along a row. The last operand is the rows' length, or for `ragged` rows their int64 offsets.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from nonlin.codegen.element import Element
from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line, decode
from nonlin.codegen.llvm.reductions import Reducer
from nonlin.codegen.llvm.tile import Tile
from nonlin.codegen.llvm.vectors import Scope
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Stage, Stages
from nonlin.expr.program import Program
from nonlin.expr.walk import ordered

Masks = Sequence[Value | None]

_FLUSH_TO_ZERO = 0x8000  # in MXCSR


class Batch(NamedTuple):
    """So many `rows`, from column `first` on."""

    first: Value
    rows: Value


@lru_cache(maxsize=64)
def stages_of(program: Program) -> tuple[Stage, ...]:
    """For planning, which happens for each new shape."""
    return Stages.of(program.results).stages


def prefetch(line: Line, indices: Sequence[Value]) -> None:
    """Ask for the cache lines of the vectors that start at `indices`."""
    if line.access.walk == "dense":
        for index in indices[:: max(64 // line.vector_bytes, 1)]:
            line.prefetch(index)


def loaded(lines: Mapping[Expr, Line], index: Value, mask: Value | None) -> Scope:
    """A vector from each line. Booleans also give their truth, with no detour through floats."""
    scope = {}
    for expr, line in lines.items():
        raw, element = line.load_raw(index, mask), line.access.element
        scope[expr] = decode(line.vectors, raw, element)
        if element.kind == "bool":
            scope[expr != 0] = raw.differs(line.vectors.constant(0, line.raw))
    return scope


class RowTile(Tile):
    extra_operands, ragged = 1, False

    def __init__(self, program: Program, isa: Isa, width: int, accesses: Sequence[Access]) -> None:
        super().__init__(program, isa, width, accesses, self.extra_operands)
        self.depth_strides = self.strides(2)
        split = Stages.of(self.roots)
        self.stages, self.reduces = split.stages, self.roots[0] in split.per_row
        self.operations = len([e for e in ordered(self.roots) if e.args and e not in split.per_row])
        self.arrays = {
            leaf: i for i, leaf in enumerate(program.arguments) if accesses[i].walk != "scalar"
        }
        self.results = {len(program.arguments) + i: root for i, root in enumerate(self.roots)}
        self.constants, self.working = self.scalars(), Access(Element("float", width), "dense")
        # Subnormal products slow all the arithmetic around them, by 2× at best.
        flushes = program.may_flush and "avx2" in isa.features
        self._float_state = self._flush_to_zero() if flushes else None

    def source(self) -> str:
        if self._float_state:
            self.function.call("void", "x86.sse.ldmxcsr", self._float_state)
        return super().source()

    def _flush_to_zero(self) -> Value:
        """Gives the memory that holds the state before."""
        before, after = self.function.allocate("i32"), self.function.allocate("i32")
        self.function.call("void", "x86.sse.stmxcsr", before)
        after.store(before.load("i32") | _FLUSH_TO_ZERO)
        self.function.call("void", "x86.sse.ldmxcsr", after)
        return before

    def buffer(self, length: int) -> Line:
        """Working floats on the stack."""
        memory = self.function.allocate(self.vectors.float, length)
        size = self.function.constant(self.working.element.size)
        return Line(self.vectors, self.working, memory, size)

    def store_each(
        self, line: Line, indices: Sequence[Value], values: Sequence[Value], masks: Masks
    ) -> None:
        """`store`, with a mask for each vector or for none."""
        if not any(masks):
            self.store(line, indices, values, None)
            return
        for index, value, mask in zip(indices, values, masks, strict=True):
            self.store(line, [index], [value], mask)

    def reducer(self, reduction: Expr) -> Reducer:
        return Reducer(self.vectors, reduction.op)

    def extent(self, line: Value, column: Word) -> tuple[Word, Value]:
        """Where a row starts along the third strides, and its length."""
        if not self.ragged:
            return 0, self.words[-1]
        offsets = self._place(-1, line, column)
        return offsets[0], offsets[1] - offsets[0]

    def across(self, operand: int, line: Value, column: Word, depth: Word = 0) -> Line:
        """An operand from one element on, with a row to each lane."""
        start = self._place(operand, line, column) + self.depth_strides[operand] * depth
        return Line(self.vectors, self.accesses[operand], start, self.column_strides[operand])

    def along(self, operand: int, line: Value, column: Word, depth: Word = 0) -> Line:
        """An operand from one element on, with the lanes along its row."""
        start = self.across(operand, line, column, depth).start
        return Line(self.vectors, self.accesses[operand], start, self.depth_strides[operand])

    def _place(self, operand: int, line: Value, column: Word) -> Value:
        offset = self.row_strides[operand] * line + self.column_strides[operand] * column
        return self.words[operand].pointer() + offset


class Carried:
    """Stack memory for the values that the stages compute once a row."""

    def __init__(self, tile: RowTile, rows: int) -> None:
        self._vectors, self._tile = tile.vectors, tile
        self._memory = {
            expr: tile.function.allocate(tile.vectors.float, rows)
            for stage in tile.stages
            for expr in stage.carried
        }

    def finish(self, stage: Stage, reductions: Scope, row: Word) -> Scope:
        """Compute and keep a stage's values for a vector of rows. Gives all that is known."""
        vectors, scope = self._vectors, self._tile.constants | self.load(stage, row) | reductions
        vectors.compute(stage.carried, [scope])
        for expr in stage.carried:
            value = scope[expr]
            if expr.type == "bool":
                value = value.cast("uitofp", vectors.type(vectors.float))
            self._place(expr, row).store(value)
        return scope

    def load(self, before: Stage | None, row: Word, *, splat: bool = False) -> Scope:
        """The values of the stages `before` one, for a vector of rows or with `splat` for one."""
        vectors, scope, stages = self._vectors, {}, self._tile.stages
        for stage in stages[: stages.index(before)] if before else stages:
            for expr in stage.carried:
                value = self._place(expr, row).load(
                    vectors.float if splat else vectors.type(vectors.float)
                )
                value = vectors.splat(value) if splat else value
                zero = vectors.constant(0, vectors.float)
                scope[expr] = value.binary("fcmp une", zero) if expr.type == "bool" else value
        return scope

    def copy(self, stage: Stage, source: Word, target: Word) -> None:
        """Give a vector of rows another's values."""
        type = self._vectors.type(self._vectors.float)
        for expr in stage.carried:
            self._place(expr, target).store(self._place(expr, source).load(type))

    def _place(self, expr: Expr, row: Word) -> Value:
        return self._memory[expr] + row * (self._vectors.width // 8)
