"""The one calling convention of CPU kernels.

    void tile(words, columns, rows, strides, streaming)

A kernel computes one tile: `rows` lines of `columns` elements. `words` holds a word for each
operand: the address of its first element in the tile, or a number. `strides` holds every operand's
stride along the columns, then every operand's along the rows. `streaming` says that the result is
too large for the cache.
"""

from __future__ import annotations

from collections.abc import Sequence

from nonlin.approx.lowering import lower
from nonlin.codegen.llvm.builder import Module, Value
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line, scalar
from nonlin.codegen.llvm.vectors import Scope, Vectors
from nonlin.expr.program import Program

ENTRY = "tile"


class Tile:
    """A kernel being written. Its operands are the program's arguments, then any others."""

    operations: int  # about how many instructions one vector of elements takes

    def __init__(
        self, program: Program, isa: Isa, width: int, accesses: Sequence[Access], extra: int = 0
    ) -> None:
        self.program, self.accesses = program, accesses
        self.function = Module().function(ENTRY, "void", "ptr", "i64", "i64", "ptr", "i64")
        words, self.columns, self.rows, strides, self.streaming = self.function.arguments
        self.vectors = Vectors(self.function, isa, width, isa.lanes(width))
        self.roots = lower(program.results, isa.target(width))
        count = len(accesses) + extra
        self.words = [words[i] for i in range(count)]
        self.column_strides = [strides[i] for i in range(count)]
        self.row_strides = [strides[count + i] for i in range(count)]

    def scalars(self) -> Scope:
        """The values that are the same for the whole call."""
        vectors = self.vectors
        scope = {leaf: vectors.constant(v, vectors.float) for leaf, v in self.program.fixed.items()}
        for i, leaf in enumerate(self.program.arguments):
            if self.accesses[i].walk == "scalar":
                scope[leaf] = scalar(vectors, self.words[i])
        vectors.hoist(self.roots, scope)
        return scope

    def row(self, operand: int, row: Value) -> Line:
        start = self.words[operand].pointer() + row * self.row_strides[operand]
        return Line(self.vectors, self.accesses[operand], start, self.column_strides[operand])

    def source(self) -> str:
        return str(self.function.module)
