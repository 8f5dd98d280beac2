"""Plans an elementwise program over arrays of any layout."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from nonlin.backends.cpu.plan import Kernel, Plan, access_of, kernel_for
from nonlin.backends.cpu.tiling import (
    SUMMED_COLUMNS,
    TILE,
    crossed_tile,
    joined_tile,
    loops_for,
    plain_tile,
    to_join,
    to_transpose,
)
from nonlin.backends.layout import Axis, Layout, Shape, axes_of
from nonlin.codegen.llvm.elementwise import ElementwiseTile
from nonlin.codegen.llvm.memory import SCALAR, Walk
from nonlin.codegen.llvm.staging import CrossedTile, JoinedTile
from nonlin.expr import ops
from nonlin.expr.program import Program

_PIECE = 1024  # elements in a task of a linear plan; a thread runs adjacent tasks in one call
_MAX_SUM_TASKS = 64

_FLOAT64 = np.dtype(np.float64)

_TOTAL = ops.input("total")
_COPY = Program("copy", (_TOTAL,), (_TOTAL,))


def plan_elementwise(
    program: Program,
    width: int,
    shape: Shape,
    arguments: Sequence[Layout | None],
    results: Sequence[Layout],
    index_strides: Sequence[int] | None = None,
) -> Callable[..., None]:
    """Return `run(omp_parallel, *arguments, *results)`.

    An argument without a layout is a float. A result smaller than `shape` is a sum over the axes
    that it lacks. With `index_strides`, `run` also takes the random words' origin and seed.
    """
    size, count = math.prod(shape), len(arguments)
    summed = tuple(i for i, result in enumerate(results) if math.prod(result.shape) != size)
    layouts = [*arguments, *results]
    for i in summed:
        layouts[count + i] = Layout.packed(results[i].shape, _FLOAT64)
    still = (0,) * len(shape)
    strides = [layout.broadcast(shape) if layout else still for layout in layouts]
    if index_strides is not None:
        strides += [tuple(index_strides), still]
    stored = [count + i for i in range(len(results)) if i not in summed]
    axes = loops_for(axes_of(shape, strides), strides, layouts, stored)

    steps = axes[0].strides
    accesses = tuple(map(access_of, layouts, steps))
    random: Walk | None = None
    if index_strides is not None:
        random = "dense" if steps[-2] == 1 else "strided"
    options = (program, width, accesses, summed, random)
    if not summed and not random and len(axes) == 2 and axes[1].extent == 1:
        return Plan.of(kernel_for(ElementwiseTile, *options), axes, (_PIECE, 1), linear=True).run
    if staged := to_join(axes, len(accesses), [count + i for i in summed]):
        kernel = kernel_for(JoinedTile, *options, staged, axes[0].extent <= 4)
        tile = joined_tile(axes)
    elif staged := to_transpose(axes, accesses[:count]):
        kernel, tile = kernel_for(CrossedTile, *options, staged), crossed_tile(axes, bool(random))
    else:
        kernel = kernel_for(ElementwiseTile, *options)
        tile = plain_tile(axes, accesses, bool(random), bool(summed))
    moved = sum(x.dtype.itemsize for x in layouts if x and math.prod(x.shape) == size)
    plan = partial(Plan.of, kernel, axes, tile, bytes_moved=moved)
    if not summed:
        return plan().run
    return _summing(plan, len(strides), size, {count + i: results[i] for i in summed})


def _summing(
    plan: Callable[..., Plan], operands: int, size: int, sums: dict[int, Layout]
) -> Callable[..., None]:
    """Plan sums. Each task gets its own float64 totals, which are added up in a fixed order."""
    *starts, used = accumulate((math.prod(result.shape) for result in sums.values()), initial=0)
    line = used + -used % 8  # tasks on different threads share no cache line
    affordable = max(size // 64, 4096) // max(line, 1)  # the totals stay small beside the input
    tasks = max(min(affordable, size // TILE, _MAX_SUM_TASKS), 1)
    offsets, task_steps = [0] * operands, [0] * operands
    roundings = []
    for start, (position, result) in zip(starts, sums.items(), strict=True):
        offsets[position], task_steps[position] = 8 * start, 8 * line
        total = Layout.packed(result.shape, _FLOAT64)
        roundings.append(
            (position, start, plan_elementwise(_COPY, 64, total.shape, [total], [result]))
        )
    run = plan(max_tasks=tasks, offsets=offsets, task_steps=task_steps).run
    add_lines = _plan_line_sum(Layout.packed((tasks, line), _FLOAT64)) if tasks > 1 else None

    def run_and_add(omp_parallel: int, *operands: Any) -> None:
        targets, totals = list(operands), np.zeros(tasks * line)
        for position in sums:
            targets[position] = totals
        run(omp_parallel, *targets)
        if add_lines:
            parts, totals = totals, np.zeros(line)
            add_lines(omp_parallel, parts, totals)
        for position, start, rounding in roundings:
            rounding(omp_parallel, totals[start:], operands[position])

    return run_and_add


def _plan_line_sum(lines: Layout) -> Callable[..., None]:
    tasks, length = lines.shape
    dense = access_of(lines, 8)
    kernel = kernel_for(ElementwiseTile, _COPY, 64, (dense, dense), (0,), None)
    axes = [Axis(length, (8, 8)), Axis(tasks, (8 * length, 0))]
    return Plan.of(kernel, axes, (SUMMED_COLUMNS, tasks)).run


def plan_packed(program: Program, dtype: np.dtype[Any], arrays: Sequence[bool], size: int) -> Plan:
    """Plan for contiguous arrays of one layout. `arrays` says which operands are not floats."""
    kernel, steps = _packed(program, dtype, arrays)
    return Plan.of(kernel, [Axis(size, steps), Axis(1, steps)], (_PIECE, 1), linear=True)


def plan_flat(program: Program, dtype: np.dtype[Any], scalars: Sequence[float]) -> Plan:
    """Plan for the runtime's `flat`, with these scalars after the inputs, and one result."""
    inputs = len(program.arguments) - len(scalars)
    kernel, steps = _packed(program, dtype, [*[True] * inputs, *[False] * len(scalars), True])
    words = struct.unpack(f"{len(scalars)}q", struct.pack(f"{len(scalars)}d", *scalars))
    axes, offsets = [Axis(0, steps), Axis(1, steps)], [*[0] * inputs, *words, 0]
    return Plan.of(kernel, axes, (_PIECE, 1), offsets=offsets, flat_inputs=inputs, linear=True)


def _packed(
    program: Program, dtype: np.dtype[Any], arrays: Sequence[bool]
) -> tuple[Kernel, tuple[int, ...]]:
    dense = access_of(Layout((), (), dtype), dtype.itemsize)
    accesses = tuple([dense if is_array else SCALAR for is_array in arrays])
    kernel = kernel_for(ElementwiseTile, program, dense.element.working_width, accesses, (), None)
    return kernel, tuple([dtype.itemsize * is_array for is_array in arrays])
