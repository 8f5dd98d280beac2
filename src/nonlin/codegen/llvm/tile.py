"""The one calling convention of CPU kernels.

    void tile(words, columns, rows, strides, streaming)

A kernel computes one tile, which is two loops: `columns` is the length of the inner loop, and
`rows` that of the outer. `words` holds a word for each operand, which is the address of its first
element in the tile, or a number. `strides` holds every operand's inner stride, and then every outer
one. `streaming` asks for non-temporal stores, because the result is too large for the cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from nonlin.approx.floats import eager_arguments
from nonlin.approx.half import as_bfloat16_selection
from nonlin.approx.lowering import lower_both_ways
from nonlin.codegen.llvm.builder import Function, Module, Value, Word
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line, Rounding, encode, in_pairs, scalar
from nonlin.codegen.llvm.vectors import Scope, Vectors
from nonlin.expr.program import Program
from nonlin.expr.walk import ordered

ENTRY = "tile"

Step = Callable[[list[Value], Value | None], None]  # takes each vector's first index, and a mask

_ROUNDING = frozenset({"add", "sub", "mul", "div", "fma", "sqrt", "scalef"})


class Tile:
    """A kernel being written. Its operands are the program's arguments, then any others."""

    SIGNATURE = ("void", "ptr", "i64", "i64", "ptr", "i64")
    may_stream = True

    def __init__(
        self, program: Program, isa: Isa, width: int, accesses: Sequence[Access], extra: int = 0
    ) -> None:
        self.program, self.accesses = program, accesses
        self._operands = len(accesses) + extra
        function = Module().function(ENTRY, *self.SIGNATURE)
        self.vectors = Vectors(function, isa, width, isa.lanes(width))
        self.begin(function)
        halves = all(access.element.bits == 16 for access in accesses[len(program.arguments) :])
        target = replace(
            isa.target(width),
            rounds_to_half=halves and program.well_conditioned,
            may_flush=program.may_flush,
        )
        self.lowered = lower_both_ways(program.results, target)
        self.roots = self.lowered.general
        operations = [
            expr.op for expr in ordered(self.lowered.usual, (), eager_arguments) if expr.args
        ]
        self.operations = len(operations)  # about how many instructions a vector of elements takes
        self._rounding: Rounding = "exact" if _ROUNDING.isdisjoint(operations) else "quick"
        if self._rounding == "exact" and width == 32:
            self._round_beforehand()

    def begin(self, function: Function) -> None:
        """Write into `function` from now on."""
        self.function, self.vectors = function, replace(self.vectors, function=function)
        words, self.columns, self.rows, self._strides, self._streaming = function.arguments
        self.words = [words[i] for i in range(self._operands)]
        self.column_strides, self.row_strides = self.strides(0), self.strides(1)

    def _round_beforehand(self) -> None:
        """Skip the rounding where each result only selects among bfloat16 values."""
        arguments = self.program.arguments
        kinds = [access.element.kind for access in self.accesses]
        stored = {leaf for leaf, kind in zip(arguments, kinds, strict=False) if kind == "bfloat"}
        roots = [r for root in self.roots if (r := as_bfloat16_selection(root, stored)) is not None]
        if len(roots) == len(self.roots) and set(kinds[len(arguments) :]) == {"bfloat"}:
            self.roots, self._rounding = roots, "done"

    def strides(self, axis: int) -> list[Value]:
        return [self._strides[axis * len(self.words) + i] for i in range(len(self.words))]

    def scalars(self) -> Scope:
        """Compute the values that are the same for the whole call, before any loop."""
        vectors = self.vectors
        scope = {leaf: vectors.constant(v, vectors.float) for leaf, v in self.program.fixed.items()}
        for i, leaf in enumerate(self.program.arguments):
            if self.accesses[i].walk == "scalar":
                scope[leaf] = scalar(vectors, self.words[i])
        vectors.hoist(self.roots, scope)
        return scope

    def row(self, operand: int, row: Value) -> Line:
        """Return an operand's elements for one step of the outer loop."""
        start = self.words[operand].pointer() + row * self.row_strides[operand]
        return Line(self.vectors, self.accesses[operand], start, self.column_strides[operand])

    def streams(self, line: Line) -> Value:
        """Test whether stores to `line` should be non-temporal, which needs alignment."""
        misaligned = line.start.address() & (line.vector_bytes - 1)
        return (misaligned | (self._streaming ^ 1)).equals(0)

    def store(
        self, line: Line, indices: Sequence[Value], values: Sequence[Value], mask: Value | None
    ) -> None:
        """Store consecutive vectors of results, non-temporally if the array is large."""
        if mask is None and len(values) % 2 == 0 and self._rounding == "quick" and line.takes_pairs:
            line, raws = in_pairs(line, values)
            indices = indices[::2]
        else:
            raws = [encode(self.vectors, v, line.access.element, self._rounding) for v in values]
        streams = self.function.constant("false", "i1")
        if self.may_stream and mask is None and line.access.walk == "dense":
            streams = self.streams(line)
            with self.function.when(streams):
                for index, raw in zip(indices, raws, strict=True):
                    line.store_raw(index, raw, streaming=True)
        with self.function.when(streams ^ 1):
            for index, raw in zip(indices, raws, strict=True):
                line.store_raw(index, raw, mask)

    def sweep(
        self,
        start: Word,
        stop: Value,
        copies: int,
        step: Step,
    ) -> None:
        """Write `step(indices, mask)` for `copies` whole vectors at a time, then for the rest."""
        function, lanes = self.function, self.vectors.lanes
        whole = stop - ((stop - start) & (lanes * copies - 1)) if copies else start
        if copies:
            with function.loop(start, whole, lanes * copies) as index:
                step([index + lanes * copy for copy in range(copies)], None)
        with function.loop(whole, stop, lanes) as index:
            step([index], self.vectors.first(stop - index))

    def source(self) -> str:
        return str(self.function.module)
