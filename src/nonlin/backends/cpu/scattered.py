"""Plans a row program whose rows are given by unsorted ids: a kernel for each pass, and no sort."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.copying import Run, Temporary, with_temporaries
from nonlin.backends.cpu.elementwise import plan_elementwise
from nonlin.backends.cpu.jit import host_isa
from nonlin.backends.cpu.plan import MAX_TASKS, Plan, access_of, allocator, kernel_for
from nonlin.backends.cpu.row_loops import axes_for, leader_of, working_dtype
from nonlin.backends.cpu.row_programs import Study, counting_length
from nonlin.backends.cpu.sequences import with_whole_results
from nonlin.backends.layout import Layout, Shape, axes_of, item_sizes, merged
from nonlin.codegen.llvm.rows.scattered import ScatteredTile
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Passes
from nonlin.expr.program import Program
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.walk import fold, rebuilt

_TILE = 8192  # elements

_RANK = ops.input("(rank)")
_COPY = Program("copy", (_RANK,), (_RANK,))

Array = np.ndarray[Any, Any]


class _Split(NamedTuple):
    """The two programs of a reducing pass.

    `over_lines` reduces the arguments and the earlier tables. `over_ids` makes the next tables from
    the numbers among the arguments, the totals and the earlier tables.
    """

    over_lines: Program
    over_ids: Program


class _PlannedPass(NamedTuple):
    states: list[tuple[Callable[[], Array], float]]  # how to make each, and its first value
    reduce: Run
    tables: list[Callable[[], Array]]
    finish: Run


def plan_scattered(
    program: Program,
    width: int,
    shape: Shape,
    arguments: Sequence[Layout | None],
    results: Sequence[Layout],
) -> Run:
    """Return `run(omp_parallel, *arguments, *results, ids, count)`, for ids that are in range.

    Each result has the whole shape, unless it is a gradient that is summed to a smaller one.
    """
    layouts, sums = with_whole_results(program, width, shape, arguments, results)
    count, copies = len(arguments), dict[int, Temporary]()
    if len(merged(axes_for(shape, layouts)[1:], leader_of(layouts))) > 1:
        # The kernels have one loop for the trailing axes, so these must be packed alike.
        for i, layout in enumerate(layouts):
            if layout and layout != (packed := Layout.packed(shape, layout.dtype)):
                packed = packed if i >= count else Layout.packed(shape, working_dtype(width))
                source, target = (layout, packed) if i < count else (packed, layout)
                copies[i] = Temporary(
                    packed, plan_elementwise(_COPY, width, shape, [source], [target])
                )
                layouts[i] = packed
    run = _plan(Study.of(program), width, shape, layouts, count)
    copied_in = {i: copies.pop(i) for i in range(count) if i in copies}
    return with_temporaries(with_temporaries(run, copies, copied_in), sums)


def _split(program: Program, arrays: tuple[bool, ...]) -> tuple[list[_Split], Program]:
    """Return the reducing passes and the writing one. `arrays` says which arguments are arrays.

    If there is one more of those than the program has arguments, it holds the positions.
    """
    arguments = (*program.arguments, _RANK)[: len(arrays)]
    roots = fold(counting_length(program).results, rebuilt, {ops.POSITION: _RANK})
    numbers = [leaf for leaf, is_array in zip(arguments, arrays, strict=True) if not is_array]
    isolated, roots = Passes.of(roots, {*arguments} - {*numbers}).isolated(carry=True)
    blank, tables, splits = Program(program.name, (), (), fixed=program.fixed), list[Expr](), []
    for totals, carried in isolated:
        over_lines = replace(blank, arguments=(*arguments, *tables), results=(*totals.values(),))
        over_ids = replace(
            blank, arguments=(*numbers, *totals, *tables), results=(*carried.values(),)
        )
        splits.append(_Split(over_lines, over_ids))
        tables += carried
    return splits, replace(blank, arguments=(*arguments, *tables), results=tuple(roots))


def _plan(study: Study, width: int, shape: Shape, layouts: list[Layout | None], count: int) -> Run:
    length, columns, dtype = shape[0], math.prod(shape[1:]), working_dtype(width)
    band = min(1 << max(columns - 1, 0).bit_length(), host_isa().lanes(width))
    padded = columns + -columns % band
    if study.uses_position:
        ranks = Layout.packed((length, *[1] * (len(shape) - 1)), np.dtype(np.int64))
        layouts = [*layouts[:count], ranks, *layouts[count:]]
    given = count + study.uses_position
    numbers = [i for i in range(count) if not layouts[i]]
    splits, writing = study.derived(_split, tuple(x is not None for x in layouts[:given]))
    down, *trailing = axes_for(shape, layouts)
    trailing = merged(trailing, leader_of(layouts))
    across = trailing[0].strides if trailing else item_sizes(layouts)
    by_line = [(step, stride, 0) for step, stride in zip(across, down.strides, strict=False)]

    def table(ids: int, parts: int = 1) -> Layout:
        return Layout.packed((ids, parts * padded), dtype)

    def plan_lines(step: Program, tables: Sequence[Layout], writes: bool) -> Run:
        stop = len(layouts) if writes else given
        by_id = [(dtype.itemsize, 0, layout.strides[0]) for layout in tables]
        strides = [*by_line[:given], *by_id, *by_line[given:stop]]
        operands = [*layouts[:given], *tables, *layouts[given:stop]]
        accesses = tuple(map(access_of, operands, (own[0] for own in strides)))
        kernel = kernel_for(ScatteredTile, step, width, accesses, given, band, padded == columns)
        axes = axes_of((columns, length, 1), [*strides, (0, 8, 0)])
        tile = (columns, max(_TILE // columns, 1))
        return Plan.of(kernel, axes, tile, max_tasks=MAX_TASKS if writes else 1).run

    @lru_cache(maxsize=4)
    def plan_passes(ids: int) -> tuple[list[_PlannedPass], Run]:
        passes, tables = [], list[Layout]()
        for over_lines, over_ids in splits:
            reductions = [REDUCTIONS[expr.op] for expr in over_lines.results]
            states = [table(ids, len(reduction.empty_state)) for reduction in reductions]
            starts = [(allocator(x), y.identity) for x, y in zip(states, reductions, strict=True)]
            totals = [state._replace(shape=(ids, padded)) for state in states]
            read, made = (
                [*[None] * len(numbers), *totals, *tables],
                [table(ids)] * len(over_ids.results),
            )
            reduce = plan_lines(over_lines, tables + states, writes=False)
            finish = plan_elementwise(over_ids, width, (ids, padded), read, made)
            passes.append(_PlannedPass(starts, reduce, [*map(allocator, made)], finish))
            tables += made
        return passes, plan_lines(writing, tables, writes=True)

    def run(omp_parallel: int, *operands: Any) -> None:
        if not length * columns:
            return
        ids, inputs, tables = operands[-2], operands[:count], list[Array]()
        if study.uses_position:
            inputs = (*inputs, _ranks(ids))
        passes, write = plan_passes(operands[-1])
        for each in passes:
            states = [new() for new, _ in each.states]
            for state, (_, identity) in zip(states, each.states, strict=True):
                state.fill(identity)
            each.reduce(omp_parallel, *inputs, *tables, *states, ids)
            made = [new() for new in each.tables]
            each.finish(omp_parallel, *[inputs[i] for i in numbers], *states, *tables, *made)
            tables += made
        write(omp_parallel, *inputs, *tables, *operands[count:-2], ids)

    return run


def _ranks(ids: Array) -> Array:
    """Return, for each id, how many equal ones come before it."""
    order, ranks = np.argsort(ids, kind="stable"), np.empty(len(ids), np.int64)
    rising = ids[order]
    ranks[order] = np.arange(len(ids)) - np.searchsorted(rising, rising)
    return ranks
