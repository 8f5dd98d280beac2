"""Plans that pass operands through temporary arrays, where no kernel can reach them directly."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonlin.backends.cpu.plan import allocator
from nonlin.backends.layout import Layout, Shape

Run: TypeAlias = Callable[..., None]

_COPIED = 32768  # elements at a time, or one row if that is longer


class Temporary(NamedTuple):
    """A packed array that stands in for an operand, and `move(omp_parallel, source, target)`."""

    layout: Layout
    move: Run


def with_temporaries(
    run: Run, results: Mapping[int, Temporary], arguments: Mapping[int, Temporary] | None = None
) -> Run:
    """Wrap `run` so that temporaries replace the operands at the given positions."""
    before = [(i, allocator(x.layout), x.move) for i, x in (arguments or {}).items()]
    after = [(i, allocator(x.layout), x.move) for i, x in results.items()]

    def run_and_move(omp_parallel: int, *operands: Any) -> None:
        replaced = list(operands)
        for i, new, move in before:
            replaced[i] = new()
            move(omp_parallel, operands[i], replaced[i])
        for i, new, _ in after:
            replaced[i] = new()
        run(omp_parallel, *replaced)
        for i, _, move in after:
            move(omp_parallel, replaced[i], operands[i])

    vars(run_and_move)["needs_arrays"] = any(
        map(needs_arrays, [run, *(x[2] for x in before + after)])
    )
    return run_and_move if before or after else run


def needs_arrays(run: Run) -> bool:
    """Whether a plan takes only NumPy arrays. Any other takes tensors and addresses too."""
    return getattr(run, "needs_arrays", False)


def plan_through_copies(
    plan_rows: Callable[..., Run],
    shape: Shape,
    row_axes: Sequence[int],
    arguments: Sequence[Layout | None],
    results: Sequence[Layout],
) -> Run:
    """Plan rows whose axes are not adjacent in memory, by copying a block of rows at a time.

    The layouts have as many axes as `shape`. The copies hold each row in C order.
    """
    outer, piece = [axis for axis in range(len(shape)) if axis not in row_axes], list(shape)
    for axis in outer:
        piece[axis] = max(min(_COPIED * piece[axis] // max(math.prod(piece), 1), piece[axis]), 1)
    order, count, given = [*outer, *sorted(row_axes)], len(arguments), [*arguments, *results]
    per_row = tuple(1 if axis in row_axes else n for axis, n in enumerate(shape))
    shapes = [per_row if x and all(x.shape[a] == 1 for a in row_axes) else shape for x in given]

    @cache
    def prepare(size: Shape) -> tuple[list[Layout | None], Run]:
        layouts = [
            x and Layout.packed(tuple(map(min, size, own)), x.dtype, order)
            for x, own in zip(given, shapes, strict=True)
        ]
        return layouts, plan_rows(size, row_axes, layouts[:count], layouts[count:])

    def run(omp_parallel: int, *operands: Any) -> None:
        whole: list[Any] = [
            x and np.asarray(array).reshape(x.shape)
            for x, array in zip(given, operands, strict=True)
        ]
        for i in (i for i in range(count) if given[i]):
            whole[i] = np.broadcast_to(whole[i], shapes[i])
        for corner in product(*(range(0, n, step) for n, step in zip(shape, piece, strict=True))):
            box = tuple(slice(i, i + step) for i, step in zip(corner, piece, strict=True))
            parts: list[Any] = [None if array is None else array[box] for array in whole]
            layouts, inner = prepare(
                tuple(map(lambda n, i, step: min(n - i, step), shape, corner, piece))
            )
            copies = [allocator(x)() if x else a for x, a in zip(layouts, operands, strict=True)]
            for copy, part in zip(copies[:count], parts, strict=False):
                if part is not None:
                    copy[...] = part
            inner(omp_parallel, *copies)
            for copy, part in zip(copies[count:], parts[count:], strict=True):
                part[...] = copy

    vars(run)["needs_arrays"] = True
    return run
