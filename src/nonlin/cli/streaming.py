"""Runs a function from files to a file, in tiles of bounded size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from nonlin.cli.npy import Header, Stored, Tile
from nonlin.engine.arrays import Array, DType
from nonlin.engine.elementwise import Elementwise
from nonlin.expr.program import forward
from nonlin.functions.activation import Activation
from nonlin.interop.passes import steps_of

TILE = 2**20  # elements
MIN_RUN = 2**11  # elements that are worth a seek


@dataclass(frozen=True)
class Job:
    """Files are seen as (slabs, rows, columns), where the function works along axis 1."""

    function: Any
    source: tuple[int, int, int]
    result_rows: int
    result: Header

    @property
    def target(self) -> tuple[int, int, int]:
        return self.source[0], self.result_rows, self.source[2]

    @classmethod
    def of(cls, function: Any, header: Header, dtype: DType) -> Job:
        result = header._replace(dtype=dtype)
        if isinstance(function, Activation) and function.kind != "axis":
            return cls(function, (1, 1, math.prod(header.shape)), 1, result)
        before, along, after = _split(header.shape, function.defaults["axis"])
        slabs, rows, columns = map(math.prod, (before, along, after))
        if header.fortran_order:
            slabs, columns = columns, slabs
        function = function.with_defaults(axis=1)
        if function.name == "logsumexp":
            return cls(function, (slabs, rows, columns), 1, result._replace(shape=before + after))
        if function.name != "glu":
            return cls(function, (slabs, rows, columns), rows, result)
        if rows % 2 or len(along) != 1:
            raise ValueError(f"glu needs one axis of even length, not {along} of {header.shape}")
        halved = result._replace(shape=(*before, rows // 2, *after))
        return cls(function, (slabs, 2, rows // 2 * columns), 1, halved)


def _split(shape: tuple[int, ...], axis: Any) -> tuple[tuple[int, ...], ...]:
    if axis is None or (not shape and axis in (0, -1)):
        return (), shape, ()
    if not isinstance(axis, int):
        raise ValueError(f"axis must be one integer, or none for all, not {axis}")
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"there is no axis {axis} in an array of shape {shape}")
    axis %= len(shape)
    return shape[:axis], shape[axis : axis + 1], shape[axis + 1 :]


def stream(job: Job, sources: Sequence[Stored], target: Stored) -> Iterator[float]:
    """Does the job, and yields the share of it that each step was."""
    slabs, rows, columns = job.source
    width = min(columns, max(TILE // max(rows, 1), MIN_RUN)) or 1
    depth = max(TILE // (max(rows, 1) * columns or 1), 1)
    buffers = [np.empty(TILE, source.dtype) for source in sources]
    for some_slabs, some_columns in product(_spans(slabs, depth), _spans(columns, width)):
        tile = Tile(some_slabs, range(rows), some_columns)
        share = len(some_slabs) * len(some_columns) / (slabs * columns)
        if rows * width > TILE:
            steps = _in_passes(job.function, tile, sources[0], buffers[0], target)
            yield from (share * part for part in steps)
            continue
        values = [
            source.read(tile, buffer) for source, buffer in zip(sources, buffers, strict=True)
        ]
        result = job.function(*values).reshape(len(some_slabs), job.result_rows, len(some_columns))
        target.write(tile._replace(rows=range(job.result_rows)), result)
        yield share


def _in_passes(
    function: Any, band: Tile, source: Stored, buffer: Array, target: Stored
) -> Iterator[float]:
    """For rows that fit in no tile: reads them once for each reduction, and once for the result."""
    program = forward(function.formula)
    (reductions, (last,)), reduces = steps_of(program), bool(program.row_results)
    tiles = [band._replace(rows=rows) for rows in _spans(len(band.rows), TILE // len(band.columns))]
    share = 1 / (len(tiles) * (len(reductions) + (not reduces)))
    working = np.promote_types(target.dtype, np.float32)
    wide = np.float64 if working == np.float32 else np.longdouble  # so that long sums do not drift
    known: dict[Any, Any] = dict(
        zip(
            program.arguments[1:],
            function.formula.signature.flatten(function.defaults),
            strict=True,
        )
    )

    def run(step: Elementwise, tile: Tile | None) -> Any:
        if tile:
            known[program.arguments[0]] = source.read(tile, buffer).astype(working, copy=False)
        return step(*(known[leaf] for leaf in step.program.arguments))

    for step, totals in reductions:
        sums = [np.full((1, 1, len(band.columns)), each.identity, wide) for _, each in totals]
        for tile in tiles:
            for total, (_, each), terms in zip(sums, totals, run(step, tile), strict=True):
                each.ufunc(total, each.ufunc.reduce(terms, 1, wide, keepdims=True), out=total)
            yield share
        known |= {leaf: x.astype(working) for (leaf, _), x in zip(totals, sums, strict=True)}
    if reduces:
        target.write(band._replace(rows=range(1)), run(last, None)[0])
        return
    for tile in tiles:
        target.write(tile, run(last, tile)[0])
        yield share


def _spans(length: int, step: int) -> list[range]:
    return [range(start, min(start + step, length)) for start in range(0, length, step)]
