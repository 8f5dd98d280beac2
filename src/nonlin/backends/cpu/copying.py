"""Plans rows that no single stride walks: a few at a time are copied to where one does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from nonlin.backends.cpu.plan import allocator
from nonlin.backends.layout import Layout, Shape

_COPIED = 32768  # elements at a time, or one row


def plan_through_copies(
    plan_rows: Callable[..., Callable[..., None]],
    shape: Shape,
    row_axes: Sequence[int],
    arguments: Sequence[Layout | None],
    results: Sequence[Layout],
) -> Callable[..., None]:
    outer, piece = [axis for axis in range(len(shape)) if axis not in row_axes], list(shape)
    for axis in outer:
        piece[axis] = max(min(_COPIED * piece[axis] // max(math.prod(piece), 1), piece[axis]), 1)

    @cache
    def prepare(size: Shape) -> tuple[list[Layout | None], Callable[..., None]]:
        order = [*outer, *row_axes]
        per_row = tuple(1 if axis in row_axes else n for axis, n in enumerate(size))
        inputs = [x and Layout.packed(size, x.dtype, order) for x in arguments]
        outputs = [
            Layout.packed(size if x.shape == shape else per_row, x.dtype, order) for x in results
        ]
        return [*inputs, *outputs], plan_rows(size, row_axes, inputs, outputs)

    def run(omp_parallel: int, *operands: Any) -> None:
        count = len(arguments)
        whole: list[Any] = [
            x and np.broadcast_to(array, shape)
            for x, array in zip(arguments, operands, strict=False)
        ]
        whole += [
            np.asarray(r).reshape(x.shape) for x, r in zip(results, operands[count:], strict=True)
        ]
        for corner in product(*(range(0, n, step) for n, step in zip(shape, piece, strict=True))):
            box = tuple(slice(i, i + step) for i, step in zip(corner, piece, strict=True))
            parts: list[Any] = [None if array is None else array[box] for array in whole]
            layouts, inner = prepare(parts[0].shape)
            copies = [allocator(x)() if x else a for x, a in zip(layouts, operands, strict=True)]
            for copy, part in zip(copies[:count], parts, strict=False):
                if part is not None:
                    copy[...] = part
            inner(omp_parallel, *copies)
            for copy, part in zip(copies[count:], parts[count:], strict=True):
                part[...] = copy

    return run
