"""The schedules for contiguous rows whose passes cannot share a loop, and so run in turn."""

from __future__ import annotations

from collections.abc import Sequence

from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.rows.contiguous import AHEAD, ContiguousTile, to_cache_line
from nonlin.codegen.llvm.rows.passes import Row, RowPass, WritingPass
from nonlin.codegen.llvm.rows.tile import Operands
from nonlin.expr.program import Program


class LoneTile(ContiguousTile):
    """Serves tiles of one long row, which has no neighbour to overlap its passes with."""

    prefetches = False

    def __init__(self, program: Program, isa: Isa, width: int, operands: Operands) -> None:
        super().__init__(program, isa, width, operands, None, large=True)

    def run(self, passes: Sequence[RowPass]) -> None:
        for each in passes:
            length = self.function.select(each.row.present, each.row.length, 0)
            if isinstance(each, WritingPass):
                self.write_row(each, length)
            else:
                with self.blocks([each], length) as (start, stop):
                    self.sweep_alone(each, start, stop)

    def sweep_alone(self, each: RowPass, start: Word, stop: Value) -> None:
        self.sweep(start, stop, self.copies, each.sweep_step)

    def write_row(self, each: WritingPass, length: Value) -> None:
        rest = self.aligned(each, self._head)
        self.sweep_alone(rest, 0, self.function.select(each.row.present, rest.row.length, 0))

    def _head(self, row: Row) -> Word:
        """Align the loads, unless the stores are non-temporal."""
        stores = to_cache_line(row.outputs.values())
        loads = to_cache_line((row.kept or row.inputs).values())
        return self.function.select(self._streaming.differs(0), stores, loads)


def ragged_copies(isa: Isa, width: int, mean_length: float) -> int:
    """Return how many masked vectors cover most rows, or 0 where masks are too slow for that."""
    if "avx512f" not in isa.features:
        return 0
    return next((n for n in (1, 2) if 2 * mean_length <= n * isa.lanes(width)), 4)


class RaggedTile(LoneTile):
    """Serves rows of different lengths.

    The end of each loop is then a mispredicted branch, so a step takes `masked` vectors, which
    covers most rows at once.
    """

    ragged = prefetches = True

    def __init__(
        self, program: Program, isa: Isa, width: int, operands: Operands, masked: int
    ) -> None:
        self._masked = masked
        super().__init__(program, isa, width, operands)

    @property
    def copies(self) -> int:
        return self._masked or super().copies

    def ahead(self, operand: int) -> Word:
        return AHEAD

    def batch_size(self) -> Word:
        return self.vectors.lanes

    def write_row(self, each: WritingPass, length: Value) -> None:
        self.sweep_alone(each, 0, length)

    def sweep_alone(self, each: RowPass, start: Word, stop: Value) -> None:
        if not self._masked:
            super().sweep_alone(each, start, stop)
            return
        with self.function.loop(start, stop, self.vectors.lanes * self.copies) as first:
            each.step(self.indices(first), self.masks(first, stop))
