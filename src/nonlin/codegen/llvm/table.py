"""Looks bytes up in a table of 256, with vector shuffles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import xor

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access
from nonlin.codegen.llvm.tile import Tile
from nonlin.expr import ops
from nonlin.expr.program import Program

_CODES = ops.input("codes")
LOOKUP = Program("lookup", (_CODES,), (_CODES,))

_PART = "<16 x i8>"


class TableTile(Tile):
    """A table lookup's kernel. Its operands are the codes, the table's address and the result."""

    def __init__(self, program: Program, isa: Isa, accesses: Sequence[Access]) -> None:
        super().__init__(program, isa, 8, accesses)
        self.operations = 48
        self._table = self.words[1].pointer()
        look_up = self._choose(isa)
        with self.function.loop(0, self.rows) as row:
            codes, results = self.row(0, row), self.row(2, row)

            def step(indices: list[Value], mask: Value | None) -> None:
                (index,) = indices
                results.store_raw(index, look_up(codes.load_raw(index, mask)), mask)

            self.sweep(0, self.columns, 1, step)

    def _choose(self, isa: Isa) -> Callable[[Value], Value]:
        if isa.is_plain_x86:  # SSE2 has no byte shuffle
            return self._gather
        parts = [(self._table + start).load(_PART) for start in range(0, 256, 16)]
        if isa.architecture == "aarch64":
            return lambda codes: self._by_quarters(parts, codes)
        picks = [lane % 16 for lane in range(self.vectors.lanes)]
        changes = [part ^ parts[i - 1] if i % 8 else part for i, part in enumerate(parts)]
        changes = [self.vectors.shuffle(change, change, picks) for change in changes]
        return lambda codes: self._by_sixteenths(changes, codes)

    def _by_sixteenths(self, changes: Sequence[Value], codes: Value) -> Value:
        """Look up with x86's shuffles, which take 16 entries each.

        `changes` holds the XOR of each 16 entries with those before. A negative index fetches 0,
        so each code accumulates the changes up to its own part of the table.
        """
        vectors, call = self.vectors, self.function.call
        shuffle = "x86.avx512.pshuf.b.512" if vectors.lanes == 64 else "x86.avx2.pshuf.b"
        halves, fetched = (codes, codes ^ vectors.constant(128, "i8")), []
        for i, change in enumerate(changes):
            start = vectors.constant(i % 8 * 16, "i8")
            index = call(codes.type, f"ssub.sat.{vectors.suffix('i8')}", halves[i // 8], start)
            fetched.append(call(codes.type, shuffle, change, index))
        return reduce(xor, fetched)

    def _by_quarters(self, parts: Sequence[Value], codes: Value) -> Value:
        """Look up with Arm's shuffles of 64 entries, which skip a lane whose index is larger."""
        result = codes
        for i in range(0, 16, 4):
            index = codes - self.vectors.constant(16 * i, "i8")
            result = self.function.call(
                _PART, "aarch64.neon.tbx4.v16i8", result, *parts[i : i + 4], index
            )
        return result

    def _gather(self, codes: Value) -> Value:
        vectors = self.vectors
        places = f"getelementptr i8, {self._table}, {codes.cast('zext', vectors.type('i64'))}"
        return vectors.gather(self.function.emit(vectors.type("ptr"), places), "i8")
