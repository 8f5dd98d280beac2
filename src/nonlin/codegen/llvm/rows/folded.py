"""The schedule for a few long rows that are interleaved in one run of memory.

The run is read as a wider band, whose width is a whole number of vectors and a power of two times
the number of rows. The band's totals are then folded back onto the rows. A long run is also cut
into chunks for several threads. In that case the runtime makes a call for each pass, and between
the passes the chunks combine their totals through a shared table.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.memory import Line
from nonlin.codegen.llvm.reductions import BLOCK, Running
from nonlin.codegen.llvm.rows.strided import COPIES, StridedTile
from nonlin.codegen.llvm.tile import Step
from nonlin.codegen.llvm.vectors import add
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Pass

MAX_FOLDED = 128  # rows


class Extra(IntEnum):
    """The operands that follow the results."""

    CHUNK = -7  # the number of this chunk
    CHUNKS = -6
    CHUNK_LENGTH = -5
    BAND = -4
    LENGTH = -3
    PASS = -2  # which pass to run, unless a single chunk runs them all at once
    TABLE = -1  # shared memory, with MAX_FOLDED floats for each reduction and chunk


class FoldedTile(StridedTile):
    band_limit, extra_operands = 16 * MAX_FOLDED, len(Extra)

    @property
    def length(self) -> Value:
        return self.words[Extra.LENGTH]

    def write_line(self) -> None:
        function, words = self.function, self.words
        self.band, wanted = words[Extra.BAND], words[Extra.PASS]
        reductions = [expr for each in self.reducing for expr in each.reductions]
        self._slots = {expr: slot for slot, expr in enumerate(reductions)}
        alone = words[Extra.CHUNKS].equals(1)
        own_table = function.allocate(self.vectors.float, MAX_FOLDED * len(reductions))
        self._table = function.select(alone, own_table, words[Extra.TABLE].pointer())
        self._widen(self.opening)
        assert not self.loops
        for number, each in enumerate(self.reducing):
            with function.when(alone | wanted.equals(number)):
                self._fold(each)
            with function.when(alone | (wanted > number)):
                self._join_chunks(each)
        with function.when(alone | wanted.equals(len(self.reducing))):
            with function.when(words[Extra.CHUNK].equals(0)):
                self.write_rows()
            self.write_elements()

    def position(self, depth: Value, row: Value) -> Value:
        vectors, words = self.vectors, self.words
        first = words[Extra.CHUNK] * words[Extra.CHUNK_LENGTH] + depth * (self.band // self.inner)
        centres = vectors.listed((lane + 0.5 for lane in range(vectors.lanes)), vectors.float)
        within = add(self.as_floats(row), centres).binary("fdiv", self.as_floats(self.inner))
        whole = within.cast("fptosi", vectors.type("i32")).cast("sitofp", within.type)
        return add(self.as_floats(first), whole)

    def over_band(self, step: Step) -> None:
        function, words = self.function, self.words
        left = words[Extra.LENGTH] - words[Extra.CHUNK] * words[Extra.CHUNK_LENGTH]
        elements = function.smaller(words[Extra.CHUNK_LENGTH], left) * self.inner
        whole = elements // self.band
        with function.loop(0, whole + BLOCK, BLOCK) as top:
            last = top >= whole  # the one short line that is left over
            self.slab = (
                function.smaller(top, whole),
                function.select(last, whole + 1, function.smaller(top + BLOCK, whole)),
            )
            self.sweep(0, function.select(last, elements % self.band, self.band), COPIES, step)

    def at_depth(self, operand: int, depth: Value) -> Line:
        line = self.across(operand, self.line, 0)
        return line.shifted(depth * self.band * line.stride)

    def _entry(self, reduction: Expr, chunk: Value, row: Word) -> Value:
        slot = chunk * len(self._slots) + self._slots[reduction]
        return self._table + (slot * MAX_FOLDED + row) * self.size

    def _fold(self, reducing: Pass) -> None:
        function, lanes = self.function, self.vectors.lanes
        type = self.vectors.type(self.vectors.float)
        for expr, totals in self.accumulate(reducing).items():
            half = function.variable(self.band)
            with self._widths():
                half.value >>= 1
                with function.loop(0, half.value, lanes) as column:
                    place = totals + column * self.size
                    pair = place.load(type), (place + half.value * self.size).load(type)
                    place.store(self.reducer(expr).combine(*pair))
            with function.loop(0, self.inner, lanes) as row:
                found = (totals + row * self.size).load(type)
                self._entry(expr, self.words[Extra.CHUNK], row).store(found)

    @contextmanager
    def _widths(self) -> Iterator[Value]:
        """Loop from the number of rows to half the band, doubling."""
        width = self.function.variable(self.inner)
        with self.function.repeat() as stop_if:
            stop_if(width.value >= self.band)
            yield width.value
            width.value <<= 1

    def _join_chunks(self, reducing: Pass) -> None:
        function, type = self.function, self.vectors.type(self.vectors.float)
        with function.loop(0, self.inner, self.vectors.lanes) as row:
            states = {expr: Running(self.reducer(expr)) for expr in reducing.reductions}
            with function.loop(0, self.words[Extra.CHUNKS]) as chunk:
                for expr, state in states.items():
                    state.absorb(self._entry(expr, chunk, row).load(type))
            found = {expr: state.result for expr, state in states.items()}
            self.carried.finish(reducing, found, row)
        self._widen(reducing)

    def _widen(self, ended: Pass) -> None:
        """Repeat the values that a pass carries for the rows all across the band."""
        function = self.function
        with self._widths() as width, function.loop(0, width, self.vectors.lanes) as column:
            self.carried.copy(ended, column, column + width)
