"""The steps that multiply by a weight, and that sum a weight's or a bias's gradient over rows.

Every product keeps a tile of its result in registers. For each term of the sums, it loads a few
vectors of one operand and broadcasts a few numbers of the other.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nonlin.codegen.llvm.builder import Value, Variable
from nonlin.codegen.llvm.vectors import add
from nonlin.expr import ops
from nonlin.expr.graph import node
from nonlin.netkernel.operands import Rows, Shared, Total
from nonlin.netkernel.steps import (
    CACHE_LINE,
    VECTORS,
    Block,
    Panel,
    Step,
    StepWriter,
    compiled,
    tiles,
)

_LEAVES = [ops.input(name) for name in ("a", "b", "sum")]
_FMA = node("fma", *_LEAVES)

Tile = list[list[Variable]]


def multiply(panel: Panel, x: Rows, weight: Shared, out: Rows) -> Iterator[Step]:
    """out = x @ weight"""
    depth, columns = weight.shape
    if panel.single:
        for start, size, count in tiles(columns, panel.registers // 2 * panel.lanes):
            code = compiled(_write_row_product, panel, *_in_vectors(panel, size))
            offset, pitch = start * panel.size, columns * panel.size
            yield Step(code, [x, out[:, start:], weight.slot, offset, pitch, depth, size, count])
        return
    pitch = (depth if weight.transposed else columns) * panel.size
    for start, size, count in _even_tiles(panel, columns):
        code = compiled(_write_product, panel, size, weight.transposed)
        offset = start * (pitch if weight.transposed else panel.size)
        yield Step(code, [x, out[:, start:], weight.slot, offset, pitch, depth, count])


def sum_products(panel: Panel, x: Rows, turned: Rows, total: Total, first: bool) -> Iterator[Step]:
    """total += x.T @ y, where `turned` is what `transfers.turn` made of y.

    `first` says that no earlier step writes to the total, so that it needs no clearing.
    """
    columns = total.shape[1]
    for start, size, across in tiles(columns, VECTORS * panel.lanes):
        for top, height, down in _even_tiles(panel, x.columns):
            code = compiled(_write_outer_product, panel, height, *_in_vectors(panel, size))
            offset, pitch = (
                (total.offset + top * columns + start) * panel.size,
                columns * panel.size,
            )
            operands = (x[:, top:], turned[:, start:])
            yield Step(code, (*operands, offset, first, pitch, size, down, across))


def sum_rows(panel: Panel, x: Rows, y: Rows | None, total: Total, first: bool) -> Iterator[Step]:
    """total += x.T @ y for a narrow y, or without y the sum of the rows of x.

    Each lane sums its own rows, and the lanes are added up at the end.
    """
    columns = y.columns if y else 1
    for top, height, count in tiles(x.columns, panel.lanes // columns):
        code = compiled(_write_sums, panel, height, columns, y is not None)
        offset = (total.offset + top * columns) * panel.size
        yield Step(code, [x[:, top:], y or 0, offset, first, count])


def _even_tiles(panel: Panel, length: int) -> list[tuple[int, int, int]]:
    """Cut the numbers that a term broadcasts, each to two vectors, into tiles of nearly one size.

    A small last tile would have too few sums to hide the latency of a multiply-add.
    """
    count = -(-length // (8 if panel.registers == 32 else 6))
    size, larger = divmod(length, count)
    runs = [(0, size + 1, larger), (larger * (size + 1), size, count - larger)]
    return [run for run in runs if run[2]]


def _in_vectors(panel: Panel, columns: int) -> tuple[int, bool]:
    """The vectors that cover some columns, and whether the last one needs a mask."""
    return -(-columns // panel.lanes), columns % panel.lanes > 0


def _masks(step: StepWriter, columns: Value, vectors: int, masked: bool) -> list[Value | None]:
    last = step.first(columns - (vectors - 1) * step.panel.lanes) if masked else None
    return [*[None] * (vectors - 1), last]


def _empty_tile(step: StepWriter, numbers: int, vectors: int) -> Tile:
    return [[step.function.variable(step.zero) for _ in range(vectors)] for _ in range(numbers)]


def _add_term(
    step: StepWriter, tile: Tile, numbers: Sequence[Value], vectors: Sequence[Value]
) -> None:
    """Add the outer product of the numbers at some addresses and some vectors."""
    for sums, place in zip(tile, numbers, strict=True):
        number = step.broadcast(place)
        for total, vector in zip(sums, vectors, strict=True):
            total.value = _fma(step, number, vector, total.value)


def _fma(step: StepWriter, *operands: Value) -> Value:
    scope = dict(zip(_LEAVES, operands, strict=True))
    step.vectors.compute([_FMA], [scope])
    return scope[_FMA]


def _write_product(step: StepWriter, columns: int, transposed: bool) -> None:
    f, size = step.function, step.panel.size
    x, out, slot, offset, pitch, depth, count = step.take(7)
    weight = step.operand(slot) + offset
    down, across = (f.constant(size), pitch) if transposed else (pitch, f.constant(size))
    with step.panels() as (start, _, _), f.loop(0, count * columns, columns) as column:
        tile, strip = _empty_tile(step, columns, VECTORS), weight + column * across
        with f.loop(0, depth) as k:
            if not transposed:  # the next strips' part of this row, which no prefetcher foresees
                step.prefetch(strip + k * down + CACHE_LINE)
            rows = [step.load(step.in_panel(start + x, k, v)) for v in range(VECTORS)]
            _add_term(step, tile, [strip + k * down + across * j for j in range(columns)], rows)
        corner = step.in_panel(start + out, column)
        for j, sums in enumerate(tile):
            for v, total in enumerate(sums):
                step.store(step.in_panel(corner, j, v), total.value)


def _write_row_product(step: StepWriter, vectors: int, masked: bool) -> None:
    f, size, vector = step.function, step.panel.size, step.panel.vector_bytes
    x, out, slot, offset, pitch, depth, columns, count = step.take(8)
    weight, masks = step.operand(slot) + offset, _masks(step, columns, vectors, masked)
    with step.panels() as (start, _, _), f.loop(0, count * columns, columns) as column:
        tile, strip = _empty_tile(step, 1, vectors), weight + column * size
        with f.loop(0, depth) as k:
            row = [step.load(strip + k * pitch + v * vector, m) for v, m in enumerate(masks)]
            _add_term(step, tile, [start + x + k * size], row)
        for v, (total, mask) in enumerate(zip(tile[0], masks, strict=True)):
            step.store(start + out + column * size + v * vector, total.value, mask)


def _write_outer_product(step: StepWriter, height: int, vectors: int, masked: bool) -> None:
    f, panel = step.function, step.panel
    x, turned, offset, first, pitch, columns, down, across = step.take(8)
    total, fresh = _total(step, offset, first)
    masks = _masks(step, columns, vectors, masked)
    with f.loop(0, down * height, height) as top, f.loop(0, across * columns, columns) as left:
        tile = _empty_tile(step, height, vectors)
        with step.panels() as (start, _, rows), f.loop(0, rows) as row:
            a = step.in_panel(start + x, top) + row * panel.size
            b = step.in_panel(start + turned, left) + row * panel.vector_bytes
            loaded = [step.load(step.in_panel(b, v * panel.lanes)) for v in range(vectors)]
            _add_term(step, tile, [step.in_panel(a, i) for i in range(height)], loaded)
        corner = total + top * pitch + left * panel.size
        terms = [
            (corner + pitch * i + v * panel.vector_bytes, sums[v].value, masks[v])
            for i, sums in enumerate(tile)
            for v in range(vectors)
        ]
        _accumulate(step, fresh, terms)


def _write_sums(step: StepWriter, height: int, columns: int, weighted: bool) -> None:
    f, vectors, lanes = step.function, step.vectors, step.panel.lanes
    x, y, offset, first, count = step.take(5)
    total, fresh = _total(step, offset, first)
    with f.loop(0, count * height, height) as top:
        tile = _empty_tile(step, height, columns)
        with step.panels() as (start, _, rows):
            corner = step.in_panel(start + x, top)
            for v in range(VECTORS):
                present = step.first(rows - v * lanes)
                factors = [
                    step.load(step.in_panel(start + y, j, v)) for j in range(columns * weighted)
                ]
                for i, sums in enumerate(tile):
                    term = step.load(step.in_panel(corner, i, v))
                    for j, each in enumerate(sums):
                        more = (
                            _fma(step, term, factors[j], each.value)
                            if weighted
                            else add(each.value, term)
                        )
                        each.value = f.select(present, more, each.value)
        # Each round halves the vectors, by adding neighbouring lanes of two of them.
        parts = [each.value for sums in tile for each in sums]
        mask = vectors.first(len(parts)) if len(parts) < lanes else None
        parts += [step.zero] * (lanes - len(parts))
        while len(parts) > 1:
            parts = [
                add(*(vectors.shuffle(a, b, range(odd, 2 * lanes, 2)) for odd in (0, 1)))
                for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
        _accumulate(step, fresh, [(total + top * columns * step.panel.size, parts[0], mask)])


def _total(step: StepWriter, offset: Value, first: Value) -> tuple[Value, Value]:
    """A total's address, and whether it holds nothing yet."""
    fresh = (step.block[Block.FRESH] & first).differs(0)
    return step.block[Block.TOTALS].pointer() + offset, fresh


def _accumulate(
    step: StepWriter, fresh: Value, terms: Sequence[tuple[Value, Value, Value | None]]
) -> None:
    """Add each vector to its place, under its mask. Loads come first, since masks may overlap."""
    values = [step.function.variable(value) for _, value, _ in terms]
    with step.function.when(fresh ^ 1):
        for each, (place, value, mask) in zip(values, terms, strict=True):
            each.value = add(step.load(place, mask), value)
    for each, (place, _, mask) in zip(values, terms, strict=True):
        step.store(place, each.value, mask)
