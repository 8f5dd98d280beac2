"""The steps that move rows between the caller's arrays and the panels.

The caller's rows lie one after another, so each move transposes squares of vectors in registers.
A last panel that is not full repeats its last row, so that its spare lanes hold ordinary numbers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.random_words import RandomSource
from nonlin.codegen.llvm.staging import transposed
from nonlin.netkernel.operands import Ids, Rows
from nonlin.netkernel.steps import VECTORS, Block, Panel, Step, StepWriter, compiled, tiles

_DRAWN_TOO_MANY = 2048  # bytes that `RandomSource.fill` may write past the words that it was asked


def load(panel: Panel, slot: int, ids: Ids | None, table_rows: int, out: Rows) -> Iterator[Step]:
    """Read the rows of an operand or, with `ids`, the rows of a table that they pick."""
    pitch = out.columns * panel.size
    for start, size, count in tiles(out.columns, panel.lanes):
        code = compiled(_write_load, panel, size, ids is not None)
        picks = ids.slot if ids else 0
        yield Step(
            code, [out[:, start:], slot, picks, table_rows, start * panel.size, pitch, count]
        )


def load_ids(panel: Panel, ids: Ids, out: Rows) -> Iterator[Step]:
    """Read ids as floats."""
    yield Step(compiled(_write_load_ids, panel), [out, ids.slot])


def store(panel: Panel, x: Rows, slot: int, position: Block) -> Iterator[Step]:
    """Write rows to an operand, at their `position` in the call or in the batch."""
    pitch = x.columns * panel.size
    for start, size, count in tiles(x.columns, panel.lanes):
        code = compiled(_write_store, panel, size, x.columns == 1)
        yield Step(code, [x[:, start:], slot, position, start * panel.size, pitch, count])


def copy_panels(panel: Panel, x: Rows, slot: int, inward: bool) -> Iterator[Step]:
    """Copy rows to or from an operand that holds one panel after another."""
    yield Step(compiled(_write_copy, panel, inward), [x, slot, x.columns])


def turn(panel: Panel, x: Rows, out: Rows) -> Iterator[Step]:
    """Transpose x, so that each vector's worth of columns lies row after row in their place."""
    for start, size, count in tiles(x.columns, panel.lanes):
        yield Step(compiled(_write_turn, panel, size), [x[:, start:], out[:, start:], count])


def draw(panel: Panel, seed: int, spare: Rows, out: Rows) -> Iterator[Step]:
    """Draw each element's random word, as a program would for the whole batch in C order."""
    yield Step(compiled(_write_draw, panel), [out, spare, seed, out.columns])


def spare_columns(panel: Panel, columns: int) -> int:
    """How many columns of scratch `draw` needs."""
    return columns + _DRAWN_TOO_MANY // panel.column_bytes


def check(panel: Panel, x: Rows) -> Iterator[Step]:
    """Stop the kernel after this batch's rows, if an element is NaN or infinite."""
    yield Step(compiled(_write_check, panel), [x, x.columns * panel.column_bytes])


def _into_columns(step: StepWriter, rows: Sequence[Value], corner: Value, columns: int) -> None:
    for j, column in enumerate(transposed(step.vectors, list(rows))[:columns]):
        step.store(step.in_panel(corner, j), column)


def _out_of_columns(step: StepWriter, corner: Value, columns: int) -> list[Value]:
    square = [step.load(step.in_panel(corner, j)) for j in range(columns)]
    return transposed(step.vectors, square + [step.zero] * (step.panel.lanes - columns))


def _find_rows(
    step: StepWriter, source: Value, pitch: Value, first: Value, rows: Value, places: Value
) -> None:
    """Write the address of each row of a panel to `places`."""
    f, count = step.function, step.panel.rows
    wide, order = replace(step.vectors, lanes=count), step.block[Block.ORDER]
    start = step.block[Block.FIRST] + first
    found = f.variable(wide.splat(start) + wide.listed(range(count), "i64"))
    with f.when(order.differs(0) & rows.equals(count)):
        found.value = order.word(start).load(wide.type("i64"))
    places.store(wide.splat(source.address()) + found.value * wide.splat(pitch))
    with f.when(rows < count), f.loop(0, count) as row:
        places[row] = source + step.data_rows(first)(f.smaller(row, rows - 1)) * pitch


def _write_load(step: StepWriter, columns: int, picked: bool) -> None:
    f, panel, lanes = step.function, step.panel, step.panel.lanes
    out, slot, ids, table_rows, offset, pitch, count = step.take(7)
    source, places = step.operand(slot) + offset, f.allocate("ptr", max(panel.rows, 2))
    mask = step.vectors.first(columns) if columns < lanes else None
    with step.panels() as (start, first, rows):
        if picked or panel.single:
            data_row = step.data_rows(first)
            with f.loop(0, panel.rows) as row:
                found = data_row(f.smaller(row, rows - 1))
                found = step.within(step.operand(ids)[found], table_rows) if picked else found
                places[row] = source + found * pitch
        else:
            _find_rows(step, source, pitch, first, rows, places)
        with f.loop(0, count * columns, columns) as left:
            corner, skipped = step.in_panel(start + out, left), left * panel.size
            if panel.single:
                step.store(corner, step.load(places[0].pointer() + skipped, mask), mask)
            else:
                with f.loop(0, panel.rows, lanes) as top:
                    own = [places.word(top)[i].pointer() + skipped for i in range(lanes)]
                    square = [step.load(place, mask) for place in own]
                    _into_columns(step, square, corner + top * panel.size, columns)


def _write_load_ids(step: StepWriter) -> None:
    f, (out, slot) = step.function, step.take(2)
    ids = step.operand(slot)
    with step.panels() as (start, first, rows):
        data_row = step.data_rows(first)
        with f.loop(0, step.panel.rows) as row:
            number = ids[data_row(f.smaller(row, rows - 1))].cast("sitofp", step.vectors.float)
            (start + out + row * step.panel.size).store(number)


def _write_store(step: StepWriter, columns: int, one_column: bool) -> None:
    f, panel, lanes = step.function, step.panel, step.panel.lanes
    x, slot, position, offset, pitch, count = step.take(6)
    target = step.operand(slot) + offset + step.block[position] * pitch
    mask = step.vectors.first(columns) if columns < lanes else None
    with (
        step.panels() as (start, first, rows),
        f.loop(0, rows, lanes) as top,
        f.loop(0, count * columns, columns) as left,
    ):
        corner = step.in_panel(start + x, left) + top * panel.size
        place = target + (first + top) * pitch + left * panel.size
        if panel.single:
            step.store(place, step.load(corner, mask), mask)
        elif one_column:
            step.store(place, step.load(corner), step.first(rows - top))
        else:
            # A spare lane goes to the last row, which is then overwritten with its own values.
            last = rows - top - 1
            for i, row in reversed(list(enumerate(_out_of_columns(step, corner, columns)))):
                own = place + f.smaller(last, i) * pitch
                if columns.bit_count() == 1 or "avx512f" not in panel.isa.features:
                    own.store(step.vectors.shuffle(row, row, range(columns)))
                else:
                    step.store(own, row, mask)


def _write_copy(step: StepWriter, inward: bool) -> None:
    f, panel, (x, slot, columns) = step.function, step.panel, step.take(3)
    with step.panels() as (start, first, _):
        outside = step.operand(slot) + (step.block[Block.FIRST] + first) * columns * panel.size
        source, target = (outside, start + x) if inward else (start + x, outside)
        with f.loop(0, columns) as column:
            for v in range(VECTORS):
                value = step.load(step.in_panel(source, column, v))
                step.store(step.in_panel(target, column, v), value)


def _write_turn(step: StepWriter, columns: int) -> None:
    f, panel = step.function, step.panel
    x, out, count = step.take(3)
    with (
        step.panels() as (start, _, rows),
        f.loop(0, count * columns, columns) as left,
        f.loop(0, rows, panel.lanes) as top,
    ):
        square = _out_of_columns(step, step.in_panel(start + x, left) + top * panel.size, columns)
        corner = step.in_panel(start + out, left) + top * panel.vector_bytes
        for i, row in enumerate(square):
            step.store(corner + i * panel.vector_bytes, row)


def _write_draw(step: StepWriter) -> None:
    f, panel, vectors = step.function, step.panel, step.vectors
    out, spare, seed, columns = step.take(4)
    source = RandomSource(vectors, seed + step.block[Block.SEED] + step.block[Block.BATCH])
    with step.panels() as (start, first, rows):
        index = (step.block[Block.IN_BATCH] + first) * columns
        words = source.fill(start + spare, index, rows * columns, ())
        # The result is padded to whole vectors of columns, so no square needs a mask.
        with f.loop(0, columns, panel.lanes) as left, f.loop(0, panel.rows, panel.lanes) as top:
            firsts = [f.smaller(top + i, rows - 1) * columns + left for i in range(panel.lanes)]
            square = [
                (words + word * 4)
                .load(vectors.type("i32"))
                .cast("zext", vectors.type(f"i{panel.width}"))
                .cast("bitcast", step.zero.type)
                for word in firsts
            ]
            corner = step.in_panel(start + out, left) + top * panel.size
            _into_columns(step, square, corner, panel.lanes)


def _write_check(step: StepWriter) -> None:
    f, panel, vectors = step.function, step.panel, step.vectors
    x, length = step.take(2)
    count = 1 if panel.single else VECTORS
    # Only a NaN or an infinity gives anything but +0 when it is subtracted from itself.
    bits = f.variable(nothing := vectors.constant(0, f"i{panel.width}"))
    with step.panels() as (start, _, _), f.loop(0, length, count * panel.vector_bytes) as offset:
        mask = step.first((length - offset) // panel.size) if panel.single else None
        for v in range(count):
            value = step.load(start + x + offset + v * panel.vector_bytes, mask)
            bits.value |= value.binary("fsub", value).cast("bitcast", nothing.type)
    with f.when(vectors.any(bits.value.differs(nothing))):
        step.block[Block.STOP].pointer().atomic("xchg", step.block[Block.BATCH] + 1)
