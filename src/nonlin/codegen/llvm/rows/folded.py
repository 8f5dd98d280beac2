"""The schedule for a few long rows that are interleaved in one run of memory.

The run is read as a wider band, whose width is whole vectors and a power of two times the rows, and
the band's totals are folded back onto the rows. A long run is also cut into chunks for several
threads: then the runtime makes a call for each pass, and the chunks meet in a table between passes.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.memory import Line
from nonlin.codegen.llvm.reductions import BLOCK, Running
from nonlin.codegen.llvm.rows.strided import COPIES, AcrossTile
from nonlin.codegen.llvm.tile import Step
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Stage

MAX_FOLDED = 128  # rows


class Extra(IntEnum):
    """The operands after the results. The tile's columns are the rows."""

    CHUNK = -7  # this one's number
    CHUNKS = -6
    CHUNK_LENGTH = -5
    BAND = -4
    LENGTH = -3
    PASS = -2  # which one to run; a single chunk runs them all at once
    TABLE = -1  # MAX_FOLDED floats for each reduction and chunk; a single chunk has its own


class FoldedTile(AcrossTile):
    band_limit, extra_operands = 16 * MAX_FOLDED, len(Extra)

    def write_line(self) -> None:
        function, words = self.function, self.words
        self.band, wanted = words[Extra.BAND], words[Extra.PASS]
        reductions = [expr for stage in self.stages for expr in stage.reductions]
        self._slots = {expr: slot for slot, expr in enumerate(reductions)}
        alone = words[Extra.CHUNKS].equals(1)
        own_table = function.allocate(self.vectors.float, MAX_FOLDED * len(reductions))
        self._table = function.select(alone, own_table, words[Extra.TABLE].pointer())
        for number, stage in enumerate(self.stages):
            with function.when(alone | wanted.equals(number)):
                self._fold(stage)
            with function.when(alone | (wanted > number)):
                self._join_chunks(stage)
        writes = wanted.equals(len(self.stages))
        if self.reduces:
            writes &= words[Extra.CHUNK].equals(0)
        with function.when(alone | writes):
            self.write_results()

    def over_band(self, step: Step) -> None:
        function, words = self.function, self.words
        left = words[Extra.LENGTH] - words[Extra.CHUNK] * words[Extra.CHUNK_LENGTH]
        elements = function.smaller(words[Extra.CHUNK_LENGTH], left) * self.columns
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

    def _fold(self, stage: Stage) -> None:
        function, lanes = self.function, self.vectors.lanes
        type = self.vectors.type(self.vectors.float)
        for expr, totals in self.accumulate(stage).items():
            half = function.variable(self.band)
            with self._widths():
                half.value >>= 1
                with function.loop(0, half.value, lanes) as column:
                    place = totals + column * self.size
                    pair = place.load(type), (place + half.value * self.size).load(type)
                    place.store(self.reducer(expr).combine(*pair))
            with function.loop(0, self.columns, lanes) as row:
                found = (totals + row * self.size).load(type)
                self._entry(expr, self.words[Extra.CHUNK], row).store(found)

    @contextmanager
    def _widths(self) -> Iterator[Value]:
        """Loop from the number of rows to half the band, doubling."""
        width = self.function.variable(self.columns)
        with self.function.repeat() as stop_if:
            stop_if(width.value >= self.band)
            yield width.value
            width.value <<= 1

    def _join_chunks(self, stage: Stage) -> None:
        function, type = self.function, self.vectors.type(self.vectors.float)
        with function.loop(0, self.columns, self.vectors.lanes) as row:
            states = {expr: Running(self.reducer(expr)) for expr in stage.reductions}
            with function.loop(0, self.words[Extra.CHUNKS]) as chunk:
                for expr, state in states.items():
                    state.absorb(self._entry(expr, chunk, row).load(type))
            self.carried.finish(stage, {expr: state.result for expr, state in states.items()}, row)
        with self._widths() as width, function.loop(0, width, self.vectors.lanes) as column:
            self.carried.copy(stage, column, column + width)
