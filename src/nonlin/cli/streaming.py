"""Runs a function from files to files, in tiles of bounded size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from nonlin.cli.jobs import Job, Part
from nonlin.cli.npy import Stored, Tile
from nonlin.engine.arrays import Array
from nonlin.engine.elementwise import Elementwise
from nonlin.expr.graph import Expr
from nonlin.expr.program import forward
from nonlin.functions.activation import Activation
from nonlin.interop.passes import POSITION, steps_of

TILE = 2**20  # elements
MIN_RUN = 2**11  # the fewest elements that are worth a seek


def stream(job: Job, sources: Sequence[Stored], targets: Sequence[Stored]) -> Iterator[float]:
    """Do the job, and yield the share of it that each step was."""
    rows = max(part.rows for part in job.inputs)
    width = min(job.columns, max(TILE // max(rows, 1), MIN_RUN)) or 1
    if not isinstance(job.function, Activation):  # It has no passes, so it needs whole rows.
        width = min(width, max(TILE // max(rows, 1), 1))
    depth = max(TILE // (max(rows, 1) * job.columns or 1), 1)
    in_passes = rows * width > TILE and isinstance(job.function, Activation)
    size = TILE if in_passes else max(TILE, rows * width)
    buffers = [np.empty(size, source.dtype) for source in sources]
    for slabs, columns in product(_spans(job.slabs, depth), _spans(job.columns, width)):
        band = _Band(job, Tile(slabs, range(rows), columns), sources, buffers, targets)
        share = len(slabs) * len(columns) / (job.slabs * job.columns)
        if in_passes:
            yield from (share * part for part in band.run_in_passes())
        else:
            band.run_whole()
            yield share


class _Band:
    """Some whole rows of every file."""

    def __init__(
        self,
        job: Job,
        tile: Tile,
        sources: Sequence[Stored],
        buffers: Sequence[Array],
        targets: Sequence[Stored],
    ) -> None:
        self._job, self._tile, self._targets = job, tile, targets
        self._inputs = list(zip(job.inputs, sources, buffers, strict=True))

    def run_whole(self) -> None:
        results = self._job.function(*(self._read(*each) for each in self._inputs))
        results = results if isinstance(results, tuple) else (results,)
        for part, target, values in zip(self._job.results, self._targets, results, strict=True):
            self._write(target, range(part.rows), values)

    def run_in_passes(self) -> Iterator[float]:
        """Read rows that fit in no tile once for each pass, and once more for the results."""
        known, streamed = self._arguments()
        program = forward(self._job.function.formula, self._varying(known, streamed))
        steps, spans = (
            steps_of(program),
            _spans(len(self._tile.rows), TILE // len(self._tile.columns)),
        )
        share = 1 / (len(spans) * (len(steps.reducing) + 1))
        working = np.promote_types(self._targets[0].dtype, np.float32)
        wide = np.float64 if working == np.float32 else np.longdouble  # Long sums must not drift.

        def value(leaf: Expr, rows: range) -> Any:
            if leaf in streamed:
                source, buffer = streamed[leaf]
                return source.read(self._tile._replace(rows=rows), buffer).astype(
                    working, copy=False
                )
            if leaf is POSITION:
                return np.arange(rows.start, rows.stop)[:, None]
            is_vector = np.shape(known[leaf]) == (len(self._tile.rows), 1)
            return known[leaf][rows.start : rows.stop] if is_vector else known[leaf]

        def run(step: Elementwise, rows: range) -> Any:
            return step(*(value(leaf, rows) for leaf in step.program.arguments))

        for step, totals in steps.reducing:
            sums = [np.full((1, 1, len(self._tile.columns)), k.identity, wide) for _, k in totals]
            for rows in spans:
                for total, (_, kind), terms in zip(sums, totals, run(step, rows), strict=True):
                    kind.ufunc(total, kind.ufunc.reduce(terms, 1, wide, keepdims=True), out=total)
                yield share
            known |= {leaf: x.astype(working) for (leaf, _), x in zip(totals, sums, strict=True)}
        for rows in spans:
            for j, (step, target) in enumerate(zip(steps.results, self._targets, strict=True)):
                if j not in program.row_results:
                    self._write(target, rows, *run(step, rows))
                elif rows is spans[0]:
                    self._write(target, range(1), *run(step, rows))
            yield share

    def _arguments(self) -> tuple[dict[Expr, Any], dict[Expr, tuple[Stored, Array]]]:
        """Return the values of the formula's leaves, and the files of those that come in tiles.

        The function checks its arguments as usual, but sees only the shape of the long ones.
        """
        shape = tuple(map(len, self._tile))
        inputs = [
            self._read(*each) if each[0].squeezed else np.broadcast_to(0.0, shape)
            for each in self._inputs
        ]
        formula, given, parameters, _ = self._job.function.select(inputs, {})
        files = {id(x): each[1:] for x, each in zip(inputs, self._inputs, strict=True)}
        known, streamed = {}, {}
        values = (*given, *formula.signature.flatten(parameters))
        for leaf, x in zip(formula.signature.leaves, values, strict=True):
            if leaf in formula.squeezed.arguments and np.ndim(x):
                known[leaf] = x[:, None]
            elif id(x) in files:
                streamed[leaf] = files[id(x)]
            else:
                known[leaf] = x
        return known, streamed

    def _varying(self, known: dict[Expr, Any], streamed: dict[Expr, Any]) -> frozenset[Expr]:
        vectors = [leaf for leaf, x in known.items() if np.ndim(x) == 2]
        return frozenset([*vectors, *streamed]).intersection(
            self._job.function.formula.row_operands
        )

    def _read(self, part: Part, source: Stored, buffer: Array) -> Array:
        values = source.read(self._tile._replace(rows=range(part.rows)), buffer)
        return values[:, 0] if part.squeezed else values

    def _write(self, target: Stored, rows: range, values: Array) -> None:
        tile = self._tile._replace(rows=rows)
        target.write(tile, values.reshape(tuple(map(len, tile))))


def _spans(length: int, step: int) -> list[range]:
    return [range(start, min(start + step, length)) for start in range(0, length, step)]
