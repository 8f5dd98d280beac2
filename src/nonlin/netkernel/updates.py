"""The steps that end a batch: they add up the chunks' totals, and run a program on the sums.

These steps work on whole arrays, not on a block, and read the words of `Batch`. Their programs are
ordinary elementwise kernels, so an optimiser's arithmetic is the same here as anywhere.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from nonlin.backends.cpu.plan import kernel_for
from nonlin.codegen.element import Element
from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.elementwise import ElementwiseTile
from nonlin.codegen.llvm.memory import SCALAR, Access
from nonlin.codegen.llvm.vectors import add
from nonlin.expr.program import Program
from nonlin.netkernel.operands import Ids, Setting, Shared, Total
from nonlin.netkernel.steps import Block, Panel, Step, StepWriter, compiled

_PIECE = 1024  # elements that are summed and then updated, while they are in the first cache
_UNROLLED = 4  # vectors
ALIGNMENT = 64  # elements; totals are padded to a multiple, which any unrolled loop divides


class Batch(IntEnum):
    """More words of the block, for the steps that end a batch. `Block.ROWS` is the batch's."""

    CHUNKS = Block.SIZE
    CHUNK_BYTES = CHUNKS + 1
    SHARE = CHUNKS + 2  # which of the equal shares of the work to do
    SHARES = CHUNKS + 3
    SIZE = CHUNKS + 4


class Update(NamedTuple):
    """`program` takes a sum, then `read` and `settings`, and gives `written`."""

    program: Program
    read: Sequence[Shared]
    settings: Sequence[Setting]
    written: Sequence[Shared]

    @property
    def counts(self) -> tuple[int, int, int]:
        return len(self.read), len(self.settings), len(self.written)

    def words(self, panel: Panel) -> list[int]:
        dense = Access(Element("float", panel.width), "dense")
        read, settings, written = self.counts
        accesses = (*[dense] * (1 + read), *[SCALAR] * settings, *[dense] * written)
        return [
            kernel_for(ElementwiseTile, self.program, panel.width, accesses, (), None).address,
            *(array.slot for array in self.read),
            *(word for setting in self.settings for word in setting),
            *(array.slot for array in self.written),
        ]


def update_all(panel: Panel, total: Total, update: Update) -> Step:
    code = compiled(_write_update_all, panel, update.counts)
    return Step(code, [total.offset * panel.size, total.size, *update.words(panel)])


def update_rows(
    panel: Panel,
    number: int,
    uses: Sequence[tuple[Ids, int]],
    spare: Sequence[int],
    update: Update,
) -> Step:
    """Update only the rows of a table that the batch used.

    Each of `uses` is some ids, and the slot of the batch's gradient rows for them. The slots in
    `spare` are a zeroed int64 for each row of the table, then room for the ids and their sums.
    """
    code = compiled(_write_update_rows, panel, update.counts, len(uses))
    flat = [word for ids, slot in uses for word in (ids.slot, slot)]
    return Step(code, [number, *update.written[0].shape, *spare, *flat, *update.words(panel)])


class _Call:
    """A call of the update's elementwise kernel. Making one takes the step's last words."""

    def __init__(self, step: StepWriter, counts: tuple[int, int, int]) -> None:
        f, (read, settings, written) = step.function, counts
        self._step, (self._kernel,) = step, step.take(1)
        self._words, self._strides = (f.allocate("i64", n * (1 + sum(counts))) for n in (1, 2))
        self._arrays = {1 + i: step.operand(slot) for i, slot in enumerate(step.take(read))}
        for i in range(1 + read, 1 + read + settings):
            slot, column, columns = step.take(3)
            self._words[i] = step.operand(slot)[step.block[Block.BATCH] * columns + column]
        for i, slot in enumerate(step.take(written), 1 + read + settings):
            self._arrays[i] = step.operand(slot)
        for i in range(2 * (1 + sum(counts))):
            self._strides[i] = step.panel.size

    def __call__(self, sums: Value, first: Value, count: Word) -> None:
        self._words[0] = sums
        for i, array in self._arrays.items():
            self._words[i] = array + first * self._step.panel.size
        self._step.function.call("void", self._kernel, self._words, count, 1, self._strides, 0)


def _write_update_all(step: StepWriter, counts: tuple[int, int, int]) -> None:
    f, block, panel = step.function, step.block, step.panel
    offset, size = step.take(2)
    call, summed = _Call(step, counts), f.allocate(step.vectors.float, _PIECE)
    chunks, chunk_bytes = block[Batch.CHUNKS], block[Batch.CHUNK_BYTES]
    start, stop = (
        f.smaller((size * (block[Batch.SHARE] + i) // block[Batch.SHARES] + 63) & -ALIGNMENT, size)
        for i in (0, 1)
    )
    piece = f.select(chunks.equals(1), size, _PIECE)
    with f.loop(start, stop, piece) as first:
        count = f.smaller(stop - first, piece)
        totals = block[Block.TOTALS].pointer() + offset + first * panel.size
        places = range(0, _UNROLLED * panel.vector_bytes, panel.vector_bytes)
        with f.when(chunks > 1), f.loop(0, count * panel.size, places.stop) as at:
            sums = [f.variable(step.load(totals + at + place)) for place in places]
            with f.loop(1, chunks) as chunk:
                for each, place in zip(sums, places, strict=True):
                    term = step.load(totals + at + chunk * chunk_bytes + place)
                    each.value = add(each.value, term)
            for each, place in zip(sums, places, strict=True):
                step.store(summed + at + place, each.value)
        call(f.select(chunks.equals(1), totals, summed), first, count)


def _write_update_rows(step: StepWriter, counts: tuple[int, int, int], uses: int) -> None:
    f, block, panel = step.function, step.block, step.panel
    number, table_rows, columns = step.take(3)
    places, used, sums = map(step.operand, step.take(3))
    given = [tuple(map(step.operand, step.take(2))) for _ in range(uses)]
    call, count, pitch = _Call(step, counts), f.variable(0), columns * panel.size
    with f.when((number % block[Batch.SHARES]).differs(block[Batch.SHARE])):
        f.leave()
    data_row = step.data_rows(f.constant(0))
    for ids, gradient in given:
        with f.loop(0, block[Block.ROWS]) as row:
            chosen = step.within(ids[data_row(row)], table_rows)
            fresh = places[chosen].equals(0)
            with f.when(fresh):
                used[count.value] = chosen
                count.value += 1
                places[chosen] = count.value
            total, term = sums + (places[chosen] - 1) * pitch, gradient + row * pitch
            with f.loop(0, columns, panel.lanes) as column:
                mask, at = step.first(columns - column), column * panel.size
                before = f.select(fresh, step.zero, step.load(total + at, mask))
                step.store(total + at, add(before, step.load(term + at, mask)), mask)
    with f.loop(0, count.value) as i:
        call(sums + i * pitch, used[i] * columns, columns)
        places[used[i]] = 0
