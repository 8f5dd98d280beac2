"""How a block of rows lies in memory, and the calling convention of the steps that work on it.

A block is a few panels. A panel holds two vectors of rows, column after column, so that each lane
of a vector is one row. No width then needs padding, a reduction along a row needs no shuffles, and
a product reads each weight where it lies, in either orientation.

A step is a small function, `void step(words, block)`. Sizes and addresses are among its `words`, so
one compiled step serves every layer and every network that has the same formula or tile.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from nonlin.backends.cpu.jit import Compiled
from nonlin.codegen.element import Element
from nonlin.codegen.llvm.builder import Module, Value, Word
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line
from nonlin.codegen.llvm.tile import ENTRY
from nonlin.codegen.llvm.vectors import Vectors
from nonlin.netkernel.operands import Rows

CACHE_LINE = 64  # bytes
VECTORS = 2  # of rows in a panel


class Panel(NamedTuple):
    """The shape of a panel. A `single` one holds one row, and its vectors run along that row."""

    isa: Isa
    width: int
    single: bool = False

    @property
    def lanes(self) -> int:
        return self.isa.lanes(self.width)

    @property
    def size(self) -> int:
        """The bytes of one number."""
        return self.width // 8

    @property
    def rows(self) -> int:
        return 1 if self.single else VECTORS * self.lanes

    @property
    def vector_bytes(self) -> int:
        return self.lanes * self.size

    @property
    def column_bytes(self) -> int:
        return self.rows * self.size

    @property
    def registers(self) -> int:
        return 16 if self.isa.architecture == "x86_64" and self.isa.vector_bits < 512 else 32


class Block(IntEnum):
    """The words that tell a step which block it works on."""

    OPERANDS = 0  # the address of the call's operands
    SCRATCH = 1  # the address of the first panel
    PANEL_BYTES = 2
    ROWS = 3
    FIRST = 4  # the position of the block's first row in the call
    IN_BATCH = 5  # and in its batch
    ORDER = 6  # null, or the address of the data's row for each position
    TOTALS = 7  # the address of the chunk's totals
    FRESH = 8  # 1 in a chunk's first block, whose totals hold nothing yet
    BATCH = 9  # the batch's number in the call
    SEED = 10  # added to every seed
    STOP = 11  # the address of the word that a failed check sets
    SIZE = 12


class Code:
    """A step's machine code, which lives as long as this object."""

    def __init__(self, module: Module, isa: Isa) -> None:
        self._compiled = Compiled(str(module), isa)
        self.address = self._compiled.address(ENTRY)


class Step(NamedTuple):
    """A compiled function and its words, among which `Rows` stands for its offset in a panel."""

    code: Code
    words: Sequence[int | Rows]


class StepWriter:
    """A step's function, while it is being written."""

    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        self.function = Module().function(ENTRY, "void", "ptr", "ptr")
        self.vectors = Vectors(self.function, panel.isa, panel.width, panel.lanes)
        self.zero = self.vectors.constant(0, self.vectors.float)
        self._words, self.block = self.function.arguments
        self._taken = 0

    def take(self, count: int) -> list[Value]:
        """Read the step's next words."""
        self._taken += count
        return [self._words[i] for i in range(self._taken - count, self._taken)]

    def operand(self, slot: Value) -> Value:
        return self.block[Block.OPERANDS][slot].pointer()

    @contextmanager
    def panels(self) -> Iterator[tuple[Value, Value, Value]]:
        """Loop over the block. Yields a panel's address, its first row and its number of rows."""
        f, rows, stride = self.function, self.block[Block.ROWS], self.block[Block.PANEL_BYTES]
        start = f.variable(self.block[Block.SCRATCH].pointer())
        with f.loop(0, rows, self.panel.rows) as first:
            yield start.value, first, f.smaller(rows - first, self.panel.rows)
            start.value += stride

    def data_rows(self, first: Value) -> Callable[[Value], Value]:
        """Return the function from a row's number, counted from `first`, to its row in the data."""
        f, order, start = self.function, self.block[Block.ORDER], self.block[Block.FIRST] + first

        def data_row(row: Value) -> Value:
            found = f.variable(start + row)
            with f.when(order.differs(0)):
                found.value = order[found.value]
            return found.value

        return data_row

    def within(self, index: Value, count: Value) -> Value:
        """Clip an id. It was checked, but its array is the user's and may have changed since."""
        return self.function.call("i64", "umin.i64", index, count - 1)

    def load(self, place: Value, mask: Value | None = None) -> Value:
        return self._line(place).load_raw(0, mask)

    def store(self, place: Value, value: Value, mask: Value | None = None) -> None:
        self._line(place).store_raw(0, value, mask)

    def broadcast(self, place: Value) -> Value:
        return self.vectors.splat(place.load(self.vectors.float))

    def prefetch(self, place: Value) -> None:
        self._line(place).prefetch(0)

    def in_panel(self, matrix: Value, column: Word, vector: int = 0) -> Value:
        """The address of one vector of a column's rows."""
        return matrix + column * self.panel.column_bytes + vector * self.panel.vector_bytes

    def first(self, count: Word) -> Value:
        """A mask of the first `count` lanes, where `count` may be negative."""
        return self.vectors.first(self.function.larger(count, 0))

    def compiled(self) -> Code:
        return Code(self.function.module, self.panel.isa)

    def _line(self, place: Value) -> Line:
        access = Access(Element("float", self.panel.width), "dense")
        return Line(self.vectors, access, place, self.function.constant(self.panel.size))


@cache
def compiled(write: Callable[..., None], panel: Panel, *options: Hashable) -> Code:
    """Compile `write(writer, *options)`, once for the process. There are few such steps."""
    writer = StepWriter(panel)
    write(writer, *options)
    return writer.compiled()


def tiles(length: int, size: int) -> list[tuple[int, int, int]]:
    """Cut `length` into whole tiles and a rest. Each run is its start, tile size and count."""
    count, rest = divmod(length, size)
    return [run for run in [(0, size, count), (length - rest, rest, 1)] if run[1] and run[2]]
