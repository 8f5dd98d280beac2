"""The schedules for rows along memory whose passes cannot share a loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.memory import Access, Line
from nonlin.codegen.llvm.rows.contiguous import AlongTile
from nonlin.codegen.llvm.rows.passes import Pass, Writing
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program


class LoneTile(AlongTile):
    """For tiles of one long row, which has no neighbour to overlap with."""

    prefetches = False

    def __init__(self, program: Program, isa: Isa, width: int, accesses: Sequence[Access]) -> None:
        super().__init__(program, isa, width, accesses, None)

    def run(self, passes: Sequence[Pass]) -> None:
        for each in passes:
            length = self.function.select(each.row.present, each.row.length, 0)
            if isinstance(each, Writing):
                self.write_row(each, length)
            else:
                with self.blocks([each], length) as (start, stop):
                    self.sweep_alone(each, start, stop)

    def sweep_alone(self, each: Pass, start: Word, stop: Value) -> None:
        self.sweep(start, stop, self.copies, each.sweep_step)

    def write_row(self, each: Writing, length: Value) -> None:
        """No sum depends on where its vectors start, so it aligns the loads, or streamed stores."""
        function, row = self.function, each.row
        stores, loads = _to_boundary(row.outputs), _to_boundary(row.kept or row.inputs)
        head = function.smaller(function.select(self._streaming.differs(0), stores, loads), length)
        self.sweep(0, head, 0, each.sweep_step)
        self.sweep_alone(Writing(self, row.after(head)), 0, length - head)


def _to_boundary(lines: Mapping[Expr, Line]) -> Value:
    """How many elements of the first line come before an aligned vector."""
    line = next(iter(lines.values()))
    return ((line.start.address() * -1) & (line.vector_bytes - 1)) // line.access.element.size


def ragged_copies(isa: Isa, width: int, mean_length: float) -> int:
    """How many masked vectors cover most rows. 0 where masks are too slow for that."""
    if "avx512f" not in isa.features:
        return 0
    return next((n for n in (1, 2) if 2 * mean_length <= n * isa.lanes(width)), 4)


class RaggedTile(LoneTile):
    """A ragged row's end is a mispredicted branch, so most get one step of `masked` vectors."""

    ragged = prefetches = True

    def __init__(
        self, program: Program, isa: Isa, width: int, accesses: Sequence[Access], masked: int
    ) -> None:
        self._masked = masked
        super().__init__(program, isa, width, accesses)

    @property
    def copies(self) -> int:
        return self._masked or super().copies

    def batch_size(self) -> Word:
        return self.vectors.lanes

    def write_row(self, each: Writing, length: Value) -> None:
        self.sweep_alone(each, 0, length)

    def sweep_alone(self, each: Pass, start: Word, stop: Value) -> None:
        if not self._masked:
            super().sweep_alone(each, start, stop)
            return
        function, lanes = self.function, self.vectors.lanes
        starts, type = range(0, lanes * self.copies, lanes), self.vectors.type("i1")
        with function.loop(start, stop, starts.stop) as first:
            inside = function.constant(-1) >> function.larger(first - stop + 64, 0)
            masks = [(inside >> i).cast("trunc", f"i{lanes}").cast("bitcast", type) for i in starts]
            each.step([first + i for i in starts], masks)
