"""Variants of the contiguous schedule in which the passes of one loop cover different lengths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.rows.contiguous import AHEAD, ContiguousTile, to_cache_line
from nonlin.codegen.llvm.rows.passes import Row, RowPass, WritingPass


class _UnevenTile(ContiguousTile):
    def run_to_own_lengths(self, passes: Sequence[RowPass]) -> None:
        function, step = self.function, self.vectors.lanes * self.copies
        lengths = [function.select(each.row.present, each.row.length, 0) for each in passes]
        with (
            self.blocks(passes, reduce(function.larger, lengths)) as (start, stop),
            function.loop(start, stop, step) as index,
        ):
            for each, length in zip(passes, lengths, strict=True):
                with function.when(whole := index + step <= length):
                    each.sweep_step(self.indices(index), None)
                with function.when((whole ^ 1) & (index < length)):
                    self.last_step(each, index)

    def last_step(self, each: RowPass, index: Value) -> None:
        """Take a pass over what remains of its row, which is less than a step."""
        self.sweep(index, each.row.length, 0, each.sweep_step)


class AligningTile(_UnevenTile):
    """Serves large arrays whose rows start anywhere, since non-temporal stores must be aligned."""

    aligns = True

    def run(self, passes: Sequence[RowPass]) -> None:
        def head(row: Row) -> Word:
            return to_cache_line(row.outputs.values())

        if self.aligns:
            self.run_to_own_lengths([self.aligned(each, head) for each in passes])
        else:
            super().run(passes)


class PrefixTile(_UnevenTile):
    """Skips the masked end of each row, if `prefix.py` finds that the program has one."""

    skips_masked_ends = True

    def run(self, passes: Sequence[RowPass]) -> None:
        if not self.prefix:
            super().run(passes)
            return
        function = self.function
        for each in passes:
            length = self.vectors.lane(each.row.scope[self.prefix.length]).cast("fptosi", "i64")
            length = function.emit("i64", f"freeze {length}")  # An absent row's may be anything.
            each.row = replace(each.row, length=function.smaller(length, self.length))
        self.run_to_own_lengths(passes)
        for each in passes:
            if isinstance(each, WritingPass):
                with function.when(each.row.present):
                    self._fill_end(each.row)

    def ahead(self, operand: int) -> Word:
        """Prefetch whole rows ahead, so that no masked end is fetched."""
        stride = self.function.larger(self.column_strides[operand], 1)
        return (stride + (AHEAD - 1)) // stride * stride

    def last_step(self, each: RowPass, index: Value) -> None:
        """Take one masked step. A result is completed with its fill, so its stores stay whole."""
        function, indices, masks = (
            self.function,
            self.indices(index),
            self.masks(index, each.row.length),
        )
        if not isinstance(each, WritingPass):
            each.step(indices, masks)
            return
        scopes = each.computed(indices, masks)
        whole = index + self.vectors.lanes * self.copies <= self.length
        for i, line in each.row.outputs.items():
            root, fill = self.element_results[i], self._fill(each.row, i)
            values = [function.select(x, y[root], fill) for x, y in zip(masks, scopes, strict=True)]
            with function.when(whole):
                self.store(line, indices, values, None)
            with function.when(whole ^ 1):
                self.store_each(line, indices, values, self.masks(index, self.length))

    def _fill_end(self, row: Row) -> None:
        def step(indices: list[Value], mask: Value | None) -> None:
            for i, line in row.outputs.items():
                self.store(line, indices, [self._fill(row, i)] * len(indices), mask)

        size = self.vectors.lanes * self.copies
        written = self.function.smaller((row.length + (size - 1)) & -size, self.length)
        self.sweep(written, self.length, self.copies, step)

    def _fill(self, row: Row, operand: int) -> Value:
        assert self.prefix
        return row.scope[self.prefix.fills[operand - len(self.program.arguments)]]
