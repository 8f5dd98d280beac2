"""The schedule for long rows that lie along memory.

Rows go through each pass in batches, whose horizontal reductions, logarithms and divisions are done
as one vector. The passes share one loop, each a batch behind the one before, so that loads and
stores hide behind arithmetic.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line
from nonlin.codegen.llvm.reductions import BLOCK
from nonlin.codegen.llvm.rows.kept import costly, kept_in_result
from nonlin.codegen.llvm.rows.passes import Pass, Reducing, Row, Writing
from nonlin.codegen.llvm.rows.tile import Batch, Carried, RowTile
from nonlin.expr.passes import Stage
from nonlin.expr.program import Program

_STREAMED_UP_TO = 12  # operations; with narrow vectors, streaming slows a longer program
_BATCH = 2048  # elements, which stay in the first cache between passes
_ROWS_IN_A_BATCH = {128: 16, 256: 16, 4096: 4, None: 1}  # at most, by a kernel's longest row
_AHEAD = 2048  # bytes


def length_class(length: int) -> int | None:
    """The `longest` of the kernel that serves rows of this length."""
    return next(limit for limit in _ROWS_IN_A_BATCH if limit is None or length <= limit)


class AlongTile(RowTile):
    """Costly values wait on the stack for the last pass, or with no `longest` in the result."""

    prefetches = True

    def __init__(
        self,
        program: Program,
        isa: Isa,
        width: int,
        accesses: Sequence[Access],
        longest: int | None,
    ) -> None:
        super().__init__(program, isa, width, accesses)
        function, lanes = self.function, self.vectors.lanes
        self._padded = (self.words[-1] + (lanes - 1)) & -lanes
        self._longest, self._block = longest, BLOCK * lanes * self.copies
        self._in_blocks = longest is None or longest > self._block
        self._in_result = [] if longest else kept_in_result(self)
        waits_on_memory = isa.name == "avx512" or self.operations <= _STREAMED_UP_TO
        self.may_stream = waits_on_memory and not self._in_result  # those lines are cached already
        room = max(longest or 0, _BATCH)
        self._stacked = {expr: self.buffer(room) for expr in costly(self) if longest}
        self._passes = len(self.stages) + (not self.reduces)
        self._slots = 1 << (self._passes - 1).bit_length()
        self._carried = Carried(self, lanes * self._slots)
        self._most = lanes if self.ragged else min(_ROWS_IN_A_BATCH[longest], lanes)
        self._partials = {
            e: self.buffer(lanes * self._most) for s in self.stages for e in s.reductions
        }
        with function.loop(0, lanes * self._most, lanes) as index:
            for expr, line in self._partials.items():
                line.store(index, self.reducer(expr).identity)
        with function.loop(0, self.rows) as self._line:
            self._write_line(self.batch_size())

    @property
    def copies(self) -> int:
        """How many vectors a step takes: as many as fit the registers."""
        if len(self.stages[0].reductions) > 2:
            return 1
        return 4 if "avx512f" in self.vectors.isa.features else 2

    def batch_size(self) -> Word:
        function = self.function
        fitting = function.constant(_BATCH) // function.larger(self._padded, 1)
        return function.smaller(function.larger(fitting, 1), self._most)

    def run(self, passes: Sequence[Pass]) -> None:
        """Take each pass over its row."""

        def step(indices: list[Value], mask: Value | None) -> None:
            for each in passes:
                with self.function.when(each.row.present):
                    each.sweep_step(indices, mask)

        with self.blocks(passes, self.words[-1]) as (start, stop):
            self.sweep(start, stop, self.copies, step)

    @contextmanager
    def blocks(self, passes: Sequence[Pass], length: Value) -> Iterator[tuple[Word, Value]]:
        if not self._in_blocks:
            yield 0, length
            return
        with self.function.loop(0, length, self._block) as start:
            yield start, self.function.smaller(start + self._block, length)
            for each in passes:
                each.end_block()

    def _write_line(self, size: Word) -> None:
        function, turn = self.function, self.function.variable(0)
        with function.loop(0, self.columns + size * (self._passes - 1), size) as newest:
            batches, slots = [], []
            for lag in range(self._passes):
                first = newest - size * lag
                count = function.select(first < 0, 0, function.smaller(size, self.columns - first))
                batches.append(Batch(first, count))
                slots.append(((turn.value - lag) & (self._slots - 1)) * self.vectors.lanes)
            with function.loop(0, function.smaller(size, self.columns)) as row:
                self._write_rows(batches, slots, row)
            for stage, batch, slot in zip(self.stages, batches, slots, strict=False):
                with function.when(batch.rows > 0):
                    self._finish(stage, batch, slot)
            turn.value += 1

    def _write_rows(self, batches: Sequence[Batch], slots: Sequence[Value], row: Value) -> None:
        """Each pass takes the same `row` of its own batch."""
        reducing = [
            Reducing(self, self._row(stage, batch, slot, row), stage, self._in_blocks)
            for stage, batch, slot in zip(self.stages, batches, slots, strict=False)
        ]
        # The results go first: they read what is kept before the next batch overwrites it.
        writing = (
            [] if self.reduces else [Writing(self, self._row(None, batches[-1], slots[-1], row))]
        )
        self.run([*writing, *reducing])
        for each in reducing:
            for expr, value in each.partials.items():
                self._partials[expr].store(row * self.vectors.lanes, value)

    def _row(self, stage: Stage | None, batch: Batch, slot: Value, row: Value) -> Row:
        present, column = row < batch.rows, batch.first + row
        start, length = self.extent(self._line, self.function.select(present, column, 0))
        scope = self.constants | self._carried.load(stage, slot + row, splat=True)
        inputs = {e: self.along(i, self._line, column, start) for e, i in self.arrays.items()}
        outputs = {e: self.along(i, self._line, column, start) for i, e in self.results.items()}
        kept = {
            e: line.shifted(line.stride * self._padded * row) for e, line in self._stacked.items()
        }
        kept |= zip(self._in_result, outputs.values(), strict=False)
        upcoming = self._first_touched(stage, [*inputs.values()], [*outputs.values()])
        ahead = [line.shifted(_AHEAD) for line in upcoming if self.prefetches]
        return Row(present, length, scope, inputs, outputs, kept, bool(self._longest), ahead)

    def _first_touched(
        self, stage: Stage | None, inputs: list[Line], outputs: list[Line]
    ) -> list[Line]:
        """The lines that a pass gains by prefetching."""
        lines = inputs if stage is self.stages[0] else []
        if self._longest or stage is not (self.stages[-1] if self._in_result else None):
            return lines
        if not self.may_stream:
            return lines + outputs
        # A streamed line must stay out of the cache, so an input takes its place.
        select, spare = self.function.select, inputs[0].start
        return lines + [replace(x, start=select(self.streams(x), spare, x.start)) for x in outputs]

    def _finish(self, stage: Stage, batch: Batch, slot: Value) -> None:
        lanes, found = self.vectors.lanes, {}
        for expr in stage.reductions:
            rows = [self._partials[expr].load(row * lanes) for row in range(self._most)]
            (found[expr],) = self.reducer(expr).each(rows, lanes)
        scope = self._carried.finish(stage, found, slot)
        if self.reduces and stage is self.stages[-1]:
            mask = self.vectors.first(batch.rows)
            for operand, root in self.results.items():
                self.across(operand, self._line, batch.first).store(0, scope[root], mask)
