"""Transposes as many short rows as there are lanes, in registers.

Neighbouring groups of rows are merged, each time into column-major order, until one group is left.
Every vector on the way draws on just two others, so it is one shuffle.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.vectors import Vectors

_Arrangement = list[list[tuple[int, int]]]  # the (row, column) in each lane of each vector


def to_columns(vectors: Vectors, groups: Sequence[Value], length: int) -> list[Value]:
    """From vectors that each start with a few whole rows, to one vector for each column."""
    return _rearrange(vectors, groups, _steps(vectors.lanes, length, vectors.lanes // len(groups)))


def from_columns(vectors: Vectors, columns: Sequence[Value], group: int) -> list[Value]:
    return _rearrange(vectors, columns, _steps(vectors.lanes, len(columns), group)[::-1])


def _steps(lanes: int, length: int, group: int) -> list[_Arrangement]:
    columns = range(length)
    steps = [
        [
            [(row, column) for row in range(first, first + group) for column in columns]
            for first in range(0, lanes, group)
        ]
    ]
    while (group := 2 * group) <= lanes:
        merged = [
            [(row, column) for column in columns for row in range(first, first + group)]
            for first in range(0, lanes, group)
        ]
        steps.append(
            [cells[i : i + lanes] for cells in merged for i in range(0, len(cells), lanes)]
        )
    return steps


def _rearrange(vectors: Vectors, values: Sequence[Value], steps: list[_Arrangement]) -> list[Value]:
    lanes = vectors.lanes
    for before, after in pairwise(steps):
        places = {
            cell: (i, lane) for i, cells in enumerate(before) for lane, cell in enumerate(cells)
        }
        shuffled = []
        for cells in after:
            sources = sorted({places[cell][0] for cell in cells})
            picks = [sources.index(i) * lanes + lane for i, lane in map(places.__getitem__, cells)]
            picks += picks[-1:] * (lanes - len(picks))
            shuffled.append(vectors.shuffle(values[sources[0]], values[sources[-1]], picks))
        values = shuffled
    return list(values)
