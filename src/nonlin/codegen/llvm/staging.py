"""Elementwise kernels that pass awkward operands through dense buffers on the stack."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.elementwise import ElementwiseTile
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line, Walk
from nonlin.codegen.llvm.tile import ENTRY
from nonlin.codegen.llvm.vectors import Vectors, add
from nonlin.expr.program import Program

MAX_JOINED_COLUMNS = 64
MAX_CROSSED_COLUMNS = 512

_JOINED = 16 * MAX_JOINED_COLUMNS  # elements at a time
_ROWS_AHEAD, _BYTES_AHEAD = 64, 128


class _Staged(ElementwiseTile):
    """Wraps the ordinary kernel in one that copies the operands in `staged` through buffers."""

    def __init__(
        self,
        program: Program,
        isa: Isa,
        width: int,
        accesses: Sequence[Access],
        summed: Collection[int],
        random: Walk | None,
        staged: Collection[int],
        capacity: int,
    ) -> None:
        dense = [a._replace(walk="dense") if i in staged else a for i, a in enumerate(accesses)]
        super().__init__(program, isa, width, dense, summed, random)
        self._inner, self._actual = self.function, accesses
        self._inner.name = "dense"
        self.begin(self._inner.module.function(ENTRY, *self.SIGNATURE))
        self.operations += self.vectors.lanes
        room = capacity + self.vectors.lanes
        self._buffers = {
            i: self.function.allocate("i8", room * accesses[i].element.size) for i in staged
        }

    def _outside(self, i: int, row: Word) -> Line:
        return replace(self.row(i, self.function.constant(0) + row), access=self._actual[i])

    def _inside(self, i: int, first: Value) -> Line:
        start = self._buffers[i] + first * self._actual[i].element.size
        return Line(self.vectors, self.accesses[i], start, first)

    def _compute(self, row: Value, columns: Value, rows: Word, pitch: Word = 0) -> None:
        """Call the inner kernel from `row` on. The rows of a buffer are `pitch` elements apart."""
        function, count = self.function, len(self.words)
        words, strides = function.allocate("i64", count), function.allocate("i64", 2 * count)
        for i in range(count):
            if buffer := self._buffers.get(i):
                size = self._actual[i].element.size
                words[i], strides[i], strides[count + i] = buffer.address(), size, pitch * size
            else:
                words[i] = self.words[i] + row * self.row_strides[i]
                strides[i], strides[count + i] = self.column_strides[i], self.row_strides[i]
        read_back = max(self._buffers) >= len(self.program.arguments)  # a result is staged
        streaming = 0 if read_back else self._streaming
        function.call("void", self._inner, words, columns, rows, strides, streaming)


class JoinedTile(_Staged):
    """Joins short rows into long ones, which fill every lane.

    The rows of any operand that is not staged must already be adjacent. A staged sum must be over
    all rows. `narrow` promises rows of at most 4 elements.
    """

    def __init__(
        self,
        program: Program,
        isa: Isa,
        width: int,
        accesses: Sequence[Access],
        summed: Collection[int],
        random: Walk | None,
        staged: Collection[int],
        narrow: bool,
    ) -> None:
        super().__init__(program, isa, width, accesses, summed, random, staged, _JOINED)
        function, count = self.function, len(program.arguments)
        if narrow:
            self.vectors = replace(self.vectors, lanes=min(self.vectors.lanes, 4))
        sums = [i for i in staged if i - count in summed]
        step = function.smaller(function.constant(_JOINED) // self.columns & -16, self.rows)
        for i in sums:
            self._clear(i, step * self.columns)
        with function.loop(0, self.rows, step) as row:
            rows = function.smaller(step, self.rows - row)
            for i in (i for i in staged if i < count):
                with function.when(row.equals(0) | self.row_strides[i].differs(0)):
                    self._copy(i, row, rows, inward=True)
            self._compute(row, rows * self.columns, 1)
            for i in (i for i in staged if i >= count and i not in sums):
                self._copy(i, row, rows, inward=False)
        for i in sums:
            self._add_rows(i, step)

    def _copy(self, i: int, first: Value, rows: Value, *, inward: bool) -> None:
        """Copy rows into or out of a buffer. Whole vectors go in, and the next row overlaps."""
        function, lanes, columns = self.function, self.vectors.lanes, self.columns

        def move(row: Value, column: Word, mask: Value) -> None:
            outside, inside = self._outside(i, first + row), self._inside(i, row * columns)
            self._outside(i, first + row + _ROWS_AHEAD).prefetch(0)
            if inward:
                inside.store_raw(column, outside.load_raw(column, mask))
            else:
                outside.store_raw(column, inside.load_raw(column), mask)

        if self._actual[i].walk == "strided":
            with function.loop(0, rows) as row, function.loop(0, columns) as column:
                line = self._outside(i, first + row)
                places = [
                    line.start + column * line.stride,
                    self._inside(i, row * columns + column).start,
                ]
                source, target = places if inward else places[::-1]
                target.store(source.load(line.raw))
            return
        whole_row = self.vectors.first(columns)
        with function.when(columns <= lanes), function.loop(0, rows) as row:
            move(row, 0, whole_row)
        with (
            function.when(columns > lanes),
            function.loop(0, rows) as row,
            function.loop(0, columns, lanes) as column,
        ):
            move(row, column, self.vectors.first(columns - column))

    def _clear(self, i: int, count: Value) -> None:
        with self.function.loop(0, count, self.vectors.lanes) as index:
            self._inside(i, index).start.store(self.vectors.constant(0, "double"))

    def _add_rows(self, i: int, rows: Value) -> None:
        function, line = self.function, self._outside(i, 0)
        with function.loop(0, self.columns) as column:
            place = line.start + column * line.stride
            total = function.variable(place.load("double"))
            with function.loop(column, rows * self.columns, self.columns) as index:
                total.value = add(total.value, self._inside(i, index).start.load("double"))
            place.store(total.value)


class CrossedTile(_Staged):
    """Transposes the staged arguments, whose columns are contiguous, in blocks of registers."""

    def __init__(
        self,
        program: Program,
        isa: Isa,
        width: int,
        accesses: Sequence[Access],
        summed: Collection[int],
        random: Walk | None,
        staged: Collection[int],
    ) -> None:
        lanes = isa.lanes(width)
        pitch = MAX_CROSSED_COLUMNS + lanes  # a power of two would crowd one set of the cache
        super().__init__(program, isa, width, accesses, summed, random, staged, lanes * pitch)
        function = self.function
        with function.loop(0, self.rows, lanes) as row:
            rows = function.smaller(lanes, self.rows - row)
            for i in staged:
                with function.loop(0, self.columns, lanes) as column:
                    for k, vector in enumerate(self._square(i, row, column, rows)):
                        self._inside(i, column + k * pitch).store_raw(0, vector)
            self._compute(row, self.columns, rows, pitch)

    def _square(self, i: int, row: Value, column: Value, rows: Value) -> list[Value]:
        vectors, line = self.vectors, self._outside(i, row)
        down, mask, loaded = replace(line, access=self.accesses[i]), vectors.first(rows), []
        for k in range(vectors.lanes):
            own = down.shifted(self.function.smaller(column + k, self.columns - 1) * line.stride)
            own.prefetch(_BYTES_AHEAD // line.access.element.size)
            loaded.append(own.load_raw(0, mask))
        return transposed(vectors, loaded)


def transposed(vectors: Vectors, square: list[Value]) -> list[Value]:
    """Each round zips the first half's vectors with the second's, which rotates the index bits."""
    lanes, half = vectors.lanes, vectors.lanes // 2
    zips = [[first + i // 2 + i % 2 * lanes for i in range(lanes)] for first in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(square[:half], square[half:], strict=True)
        square = [vectors.shuffle(a, b, picks) for a, b in pairs for picks in zips]
    return square
