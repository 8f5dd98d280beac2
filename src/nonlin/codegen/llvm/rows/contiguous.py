"""The schedule for long rows whose elements are contiguous in memory.

Rows go through each pass in batches, so that a batch's horizontal reductions, logarithms and
divisions are done as one vector. All the passes share one loop, each working a batch behind the one
before it. That hides the first pass's loads and the last one's stores behind arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Line
from nonlin.codegen.llvm.reductions import BLOCK
from nonlin.codegen.llvm.rows.kept import costly, kept_in_result
from nonlin.codegen.llvm.rows.passes import ReducingPass, Row, RowPass, WritingPass
from nonlin.codegen.llvm.rows.tile import Batch, Carried, Operands, RowTile
from nonlin.codegen.llvm.vectors import Scope
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Pass
from nonlin.expr.program import Program

_STREAMED_UP_TO = 12  # operations: with narrow vectors, non-temporal stores slow a longer program
_BATCH = 2048  # elements, which stay in the L1 cache between passes
_ROWS_IN_A_BATCH = {128: 16, 256: 16, 4096: 4, None: 1}  # at most, by a kernel's longest row
_MAX_COPIED = 3  # per-column arguments, which must fit on a thread's stack
_ROWS_FOR_A_COPY = 8  # fewer rows do not repay aligning such an argument
AHEAD, _STREAMED_AHEAD = 2048, 4096  # bytes to prefetch ahead, from a cache and from memory


def length_class(length: int, isa: Isa) -> int | None:
    """Return the `longest` of the kernel that serves rows of this length."""
    if isa.name == "avx512":  # one block holds 256 elements, so shorter rows need no other kernel
        length = max(length, 256)
    return next(limit for limit in _ROWS_IN_A_BATCH if limit is None or length <= limit)


def to_cache_line(lines: Iterable[Line]) -> Word:
    """Return how many elements of the first line come before the start of a cache line."""
    for line in lines:
        return ((line.start.address() * -1) & 63) // line.access.element.size
    return 0


class ContiguousTile(RowTile):
    """Serves rows of up to `longest` elements, or of any length if that is None.

    With a `longest`, costly values and the totals of column results live on the stack. Without, the
    costly values wait in a result, and a column result must be a line of working floats. Only
    a kernel for `large` arrays can use non-temporal stores.
    """

    prefetches, aligns = True, False

    def __init__(
        self,
        program: Program,
        isa: Isa,
        width: int,
        operands: Operands,
        longest: int | None,
        large: bool,
    ) -> None:
        super().__init__(program, isa, width, operands)
        function, lanes = self.function, self.vectors.lanes
        self._padded = (self.length + (lanes - 1)) & -lanes
        self._longest = longest
        self._block = BLOCK * lanes * self.copies
        self._in_blocks = longest is None or longest > self._block
        self._in_result = {} if longest else kept_in_result(self)
        waits_on_memory = isa.name == "avx512" or self.operations <= _STREAMED_UP_TO
        # The lines of a result that holds kept values are in the cache already.
        self.may_stream = large and waits_on_memory and not self._in_result
        self.aligns = self.aligns and self.may_stream
        self._ahead = _STREAMED_AHEAD if large else AHEAD
        room = max(longest or 0, _BATCH)
        self._stacked = {expr: self.buffer(room) for expr in costly(self) if longest}
        self._passes = max(len(self.reducing) + bool(self.written), 1)
        self._slots = 1 << (self._passes - 1).bit_length()
        self._carried = Carried(self, lanes * self._slots)
        self._most = lanes if self.ragged else min(_ROWS_IN_A_BATCH[longest], lanes)
        self._partials = {
            e: self.buffer(lanes * self._most) for each in self.reducing for e in each.reductions
        }
        with function.loop(0, lanes * self._most, lanes) as index:
            for expr, line in self._partials.items():
                line.store(index, self.reducer(expr).identity)
        with function.loop(0, self.outer) as self._line, self._summing_columns():
            self._weights = self._copy_weights() if longest else {}
            self._write_line(self.batch_size())

    @property
    def copies(self) -> int:
        """How many vectors one step takes. More hide latency better, but leave a longer tail."""
        if self.reducing and len(self.reducing[0].reductions) > 4:
            return 1
        long_rows = self._longest != 128 and not self.ragged
        return {"avx512": 4, "avx2": 4 if long_rows else 2}.get(self.vectors.isa.name, 2)

    def batch_size(self) -> Word:
        function = self.function
        fitting = function.constant(_BATCH) // function.larger(self._padded, 1)
        return function.smaller(function.larger(fitting, 1), self._most)

    def run(self, passes: Sequence[RowPass]) -> None:
        """Take each pass over its row."""

        def step(indices: list[Value], mask: Value | None) -> None:
            for each in passes:
                with self.function.when(each.row.present):
                    each.sweep_step(indices, mask)

        with self.blocks(passes, self.length) as (start, stop):
            self.sweep(start, stop, self.copies, step)

    def indices(self, first: Value) -> list[Value]:
        """Return where each vector of a step starts."""
        return [first + self.vectors.lanes * i for i in range(self.copies)]

    def masks(self, first: Value, stop: Value) -> list[Value]:
        """Return a mask of the elements before `stop`, for each vector of a step."""
        function, lanes, type = self.function, self.vectors.lanes, self.vectors.type("i1")
        if self.vectors.isa.name != "avx512":
            return [self.vectors.first(function.larger(stop - i, 0)) for i in self.indices(first)]
        inside = function.constant(-1) >> function.larger(first - stop + 64, 0)
        parts = (inside >> lanes * i for i in range(self.copies))
        return [part.cast("trunc", f"i{lanes}").cast("bitcast", type) for part in parts]

    def aligned(self, each: RowPass, head: Callable[[Row], Word]) -> RowPass:
        """Run a writing pass over the `head` of its row, and return the pass for what remains.

        Only that pass may be shifted, because no sum depends on where its vectors start.
        """
        if not isinstance(each, WritingPass):
            return each
        function, row = self.function, replace(each.row, padded=False)
        count = function.select(row.present, function.smaller(head(row), row.length), 0)
        self.sweep(0, count, 0, WritingPass(self, row).sweep_step)
        return WritingPass(self, row.after(count))

    @contextmanager
    def blocks(self, passes: Sequence[RowPass], length: Value) -> Iterator[tuple[Word, Value]]:
        if not self._in_blocks:
            yield 0, length
            return
        with self.function.loop(0, length, self._block) as start:
            yield start, self.function.smaller(start + self._block, length)
            for each in passes:
                each.end_block()

    def _copy_weights(self) -> dict[Expr, Line]:
        """Copy the per-column arguments to the stack, where they are aligned working floats."""
        assert self._longest
        shared = {x: i for x, i in self.element_arguments.items() if self.roles[i] == "column"}
        floats = [x for x, i in shared.items() if self.accesses[i].element.is_float]
        copies = {x: self.buffer(self._longest) for x in floats[:_MAX_COPIED]}

        def step(indices: list[Value], mask: Value | None) -> None:
            for x, copy in copies.items():
                copy.store(indices[0], self.along(shared[x], self._line, 0).load(indices[0], mask))

        if not copies:
            return {}
        optional = all(self.accesses[shared[x]] == self.working for x in copies)
        pays = self.inner >= (_ROWS_FOR_A_COPY if optional else 0)
        with self.function.when(pays):
            self.sweep(0, self.length, 1, step)
        for x, copy in copies.items():
            given = self.along(shared[x], self._line, 0).start
            copies[x] = replace(copy, start=self.function.select(pays, copy.start, given))
        return copies

    @contextmanager
    def _summing_columns(self) -> Iterator[None]:
        """Start a line's column results from zero, and store them when the line is done."""
        targets = {i: self.along(i, self._line, 0) for i in self.column_results}
        self._sums = {i: self.buffer(self._longest) for i in targets} if self._longest else targets
        zeros = self.vectors.constant(0, self.vectors.float)

        def clear(indices: list[Value], mask: Value | None) -> None:
            for line in self._sums.values():
                line.store(indices[0], zeros)

        def store(indices: list[Value], mask: Value | None) -> None:
            for i, line in targets.items():
                line.store(indices[0], self._sums[i].load(indices[0]), mask)

        if targets and self._longest:
            self.sweep(0, self.length, 1, clear)
        yield
        if targets and self._longest:
            self.sweep(0, self.length, 1, store)

    def _write_line(self, size: Word) -> None:
        function, turn = self.function, self.function.variable(0)
        with function.loop(0, self.inner + size * (self._passes - 1), size) as newest:
            batches, slots = [], []
            for lag in range(self._passes):
                first = newest - size * lag
                count = function.select(first < 0, 0, function.smaller(size, self.inner - first))
                batches.append(Batch(first, count))
                slots.append(((turn.value - lag) & (self._slots - 1)) * self.vectors.lanes)
            with function.when(batches[0].rows > 0):
                given = self.load_row_arguments(self._line, newest, self._mask(batches[0]))
                self._finish(self.opening, given, batches[0], slots[0])
            work = [*zip((*self.reducing, None), batches, slots, strict=False)]
            # The writing pass goes first, to read what is kept before the next batch replaces it.
            shared = [x for x in work if x[0] is None and self.written]
            shared += [x for x in work if x[0] is not None and x[0] not in self.loops]
            self._write_rows(shared, function.smaller(size, self.inner))
            self.end_batch(batches[-1])
            for each, batch, slot in zip(self.reducing, batches, slots, strict=False):
                with function.when(batch.rows > 0), self.repeating(each):
                    if each in self.loops:
                        self._write_rows([(each, batch, slot)], batch.rows)
                    self._finish(each, self._totals(each), batch, slot)
            turn.value += 1

    def _write_rows(self, work: Sequence[tuple[Pass | None, Batch, Value]], rows: Value) -> None:
        """Take passes together over the rows of their own batches. None is the writing pass."""
        with self.function.loop(0, rows) as number:
            passes: list[RowPass] = []
            for each, batch, slot in work:
                row = self._row(each, batch, slot, number)
                passes.append(
                    ReducingPass(self, row, each, self._in_blocks)
                    if each
                    else WritingPass(self, row)
                )
            self.run(passes)
            for done in passes:
                for expr, value in done.partials.items():
                    self._partials[expr].store(number * self.vectors.lanes, value)

    def _row(self, reducing: Pass | None, batch: Batch, slot: Value, row: Value) -> Row:
        present, index = row < batch.rows, batch.first + row
        start, length = self.extent(self._line, self.function.select(present, index, 0))
        scope = self.constants | self._carried.load(reducing, slot + row, splat=True)
        operands = (*self.element_arguments.values(), *self.element_results)
        lines = {i: self.along(i, self._line, index, start) for i in operands}
        inputs = {x: lines[i] for x, i in self.element_arguments.items()} | self._weights
        outputs = {i: self.output(i, lines[i], row) for i in self.element_results}
        kept = {e: x.shifted(x.stride * self._padded * row) for e, x in self._stacked.items()}
        kept |= {e: lines[i] for e, i in self._in_result.items()}
        later = {i: line.shifted(self.ahead(i)) for i, line in lines.items()}
        read = [later[i] for i in self.element_arguments.values() if self.roles[i] == "element"]
        upcoming = self._first_touched(reducing, read, [later[i] for i in outputs])
        ahead = upcoming if self.prefetches else []
        padded, fresh = bool(self._longest), None if self._longest else index.equals(0)
        return Row(present, length, scope, inputs, outputs, self._sums, kept, padded, ahead, fresh)

    def output(self, operand: int, own: Line, row: Value) -> Line:
        """Return where a `row` of a batch is written, given its `own` place in a result."""
        return own

    def end_batch(self, written: Batch) -> None:
        """Mark the end of a batch's writing pass."""

    def ahead(self, operand: int) -> Word:
        """Return how many bytes ahead to prefetch an operand."""
        return self._ahead

    def _first_touched(
        self, reducing: Pass | None, inputs: list[Line], outputs: list[Line]
    ) -> list[Line]:
        """Return the lines that a pass gains by prefetching."""
        lines = inputs if reducing is next(iter(self.reducing), None) else []
        if (
            self._longest
            or self.aligns
            or reducing is not (self.reducing[-1] if self._in_result else None)
        ):
            return lines
        if not self.may_stream:
            return lines + outputs
        # A line for non-temporal stores must stay out of the cache, so another takes its place.
        select, spare = self.function.select, inputs[0].start if inputs else self.words[0].pointer()
        return lines + [replace(x, start=select(self.streams(x), spare, x.start)) for x in outputs]

    def _totals(self, ended: Pass) -> Scope:
        """Combine the lanes of each row's partial results, which leaves a row in each lane."""
        lanes, found = self.vectors.lanes, {}
        for expr in ended.reductions:
            rows = [self._partials[expr].load(row * lanes) for row in range(self._most)]
            (found[expr],) = self.reducer(expr).each(rows, lanes)
        return found

    def _finish(self, ended: Pass, found: Scope, batch: Batch, slot: Value) -> None:
        scope = self._carried.finish(ended, found, slot)
        if ended is (self.opening, *self.reducing)[-1]:
            self.store_row_results(self._line, batch.first, scope, self._mask(batch))

    def _mask(self, batch: Batch) -> Value:
        return self.vectors.first(batch.rows)
