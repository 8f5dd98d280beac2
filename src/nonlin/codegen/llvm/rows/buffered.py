"""A variant of the contiguous schedule for large arrays of rows that are short and unaligned."""

from __future__ import annotations

from functools import cached_property

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.memory import Line
from nonlin.codegen.llvm.rows.contiguous import ContiguousTile
from nonlin.codegen.llvm.rows.tile import Batch

MAX_BUFFERED = 128  # elements in a row


class BufferedTile(ContiguousTile):
    """Writes a batch of rows to the stack, and copies it out with non-temporal stores.

    Such stores must fill whole cache lines, which a batch does where a row does not. The rows of
    each result must lie end to end.
    """

    @cached_property
    def _buffers(self) -> dict[int, Line]:
        return {
            i: self.buffer((MAX_BUFFERED + 1) * self.vectors.lanes) for i in self.element_results
        }

    def output(self, operand: int, own: Line, row: Value) -> Line:
        self.may_stream = False  # not into the buffer
        return self._buffers[operand].shifted(self._buffers[operand].stride * self.length * row)

    def end_batch(self, written: Batch) -> None:
        def step(indices: list[Value], mask: Value | None) -> None:
            for i, buffer in self._buffers.items():
                values = [buffer.load(index) for index in indices]
                self.store(self.along(i, self._line, written.first), indices, values, mask)

        self.may_stream = True
        self.sweep(0, written.rows * self.length, 2, step)
