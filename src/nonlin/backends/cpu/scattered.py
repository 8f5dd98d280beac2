"""Plans a row program whose rows are given by unsorted ids: a kernel for each pass, and no sort."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.elementwise import plan_elementwise
from nonlin.backends.cpu.jit import host_isa
from nonlin.backends.cpu.plan import MAX_TASKS, Plan, access_of, allocator, kernel_for
from nonlin.backends.layout import Layout, Shape, axes_of
from nonlin.codegen.llvm.rows.scattered import ScatteredTile
from nonlin.expr import ops
from nonlin.expr.graph import Expr, lift
from nonlin.expr.passes import Stages
from nonlin.expr.program import Program
from nonlin.expr.walk import substitute

_TILE = 8192  # elements

Array = np.ndarray[Any, Any]


class _Pass(NamedTuple):
    """`over_lines` takes the arguments and the earlier tables. `over_ids` makes the next tables."""

    over_lines: Program
    over_ids: Program | None


class _Stage(NamedTuple):
    states: list[tuple[Callable[[], Array], float]]  # how to make each, and what it starts from
    reduce: Callable[..., None]
    tables: list[Callable[[], Array]]
    finish: Callable[..., None]


@cache
def _passes(program: Program) -> list[_Pass]:
    tables: dict[Expr, Expr] = {}  # a carried value, as later passes read it
    leaves: list[Expr] = []

    def read(expr: Expr) -> Expr:
        leaf = ops.input(f"(table {len(leaves)})")
        leaves.append(leaf)
        return leaf != 0 if expr.type == "bool" else leaf

    def over_lines(roots: Sequence[Expr]) -> Program:
        results = tuple(substitute(root, tables) for root in roots)
        return Program(program.name, (*program.arguments, *leaves), results)

    passes = []
    for stage in Stages.of(program.results).stages:
        totals = {expr: ops.input(f"(total {i})") for i, expr in enumerate(stage.reductions)}
        carried = tuple(lift(substitute(expr, tables | totals)) for expr in stage.carried)
        over_ids = Program(program.name, (*totals.values(), *leaves), carried)
        passes.append(_Pass(over_lines(stage.reductions), over_ids))
        tables.update({expr: read(expr) for expr in stage.carried})
    return [*passes, _Pass(over_lines(program.results), None)]


def plan_scattered(
    program: Program,
    width: int,
    shape: Shape,
    arguments: Sequence[Layout | None],
    results: Sequence[Layout],
) -> Callable[..., None]:
    """Gives `run(omp_parallel, *arguments, *results, ids, count)`, for ids known to be in range."""
    length, columns = (*shape, 1)[:2]
    band = min(1 << max(columns - 1, 0).bit_length(), host_isa().lanes(width))
    padded, dtype = columns + -columns % band, np.dtype(f"f{width // 8}")
    passes = _passes(program)

    def table(count: int, parts: int = 1) -> Layout:
        return Layout.packed((count, parts * padded), dtype)

    def plan_lines(step: Program, tables: Sequence[Layout], results: Sequence[Layout]) -> Plan:
        def by_line(layout: Layout | None) -> tuple[int, int, int]:
            down, across = (*(layout.broadcast(shape) if layout else (0,)), 0)[:2]
            return across if columns > 1 or not layout else layout.dtype.itemsize, down, 0

        by_id = [(dtype.itemsize, 0, layout.strides[0]) for layout in tables]
        strides = [*map(by_line, arguments), *by_id, *map(by_line, results)]
        accesses = tuple(map(access_of, [*arguments, *tables, *results], (s[0] for s in strides)))
        options = (width, accesses, len(arguments), band, padded == columns)
        kernel = kernel_for(ScatteredTile, step, *options)
        axes = axes_of((columns, length, 1), [*strides, (0, 8, 0)])
        tile = (columns, max(_TILE // columns, 1))
        return Plan.of(kernel, axes, tile, max_tasks=MAX_TASKS if results else 1)

    @lru_cache(maxsize=4)
    def plan_stages(count: int) -> tuple[list[_Stage], Plan]:
        stages, tables = [], list[Layout]()
        for over_lines, over_ids in passes[:-1]:
            assert over_ids is not None
            sums = [reduction.op == "row_sum" for reduction in over_lines.results]
            states = [table(count, 2 if is_sum else 1) for is_sum in sums]
            totals = [state._replace(shape=(count, padded)) for state in states]
            made = [table(count)] * len(over_ids.results)
            stages.append(
                _Stage(
                    [
                        (allocator(s), 0 if b else -np.inf)
                        for s, b in zip(states, sums, strict=True)
                    ],
                    plan_lines(over_lines, tables + states, []).run,
                    [allocator(layout) for layout in made],
                    plan_elementwise(over_ids, width, (count, padded), totals + tables, made),
                )
            )
            tables += made
        return stages, plan_lines(passes[-1].over_lines, tables, results)

    def run(omp_parallel: int, *operands: Any) -> None:
        if not length * columns:
            return
        *given, ids, count = operands
        inputs, tables = given[: len(arguments)], list[Array]()
        stages, last = plan_stages(count)
        for stage in stages:
            states = [new() for new, _ in stage.states]
            for state, (_, identity) in zip(states, stage.states, strict=True):
                state.fill(identity)
            stage.reduce(omp_parallel, *inputs, *tables, *states, ids)
            made = [new() for new in stage.tables]
            stage.finish(omp_parallel, *states, *tables, *made)
            tables += made
        last.run(omp_parallel, *inputs, *tables, *given[len(inputs) :], ids)

    return run
