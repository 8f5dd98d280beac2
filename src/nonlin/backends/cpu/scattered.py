"""Plans a row program whose rows are given by unsorted ids: a kernel for each pass, and no sort."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.elementwise import plan_elementwise
from nonlin.backends.cpu.jit import host_isa
from nonlin.backends.cpu.plan import MAX_TASKS, Plan, access_of, allocator, kernel_for
from nonlin.backends.layout import Axis, Layout, Shape
from nonlin.codegen.llvm.rows_scattered import ScatteredTile
from nonlin.expr import ops
from nonlin.expr.graph import Expr, lift
from nonlin.expr.program import Program
from nonlin.expr.stages import Stages
from nonlin.expr.walk import substitute

_TILE = 8192  # elements

Array = np.ndarray[Any, Any]


class _Pass(NamedTuple):
    """`over_lines` takes the arguments and the earlier tables. `over_ids` makes the next tables."""

    over_lines: Program
    over_ids: Program | None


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
    """Gives `run(host, *arguments, *results, ids, count)`, for ids known to be in range."""
    length, columns = (*shape, 1)[:2]
    band = min(1 << max(columns - 1, 0).bit_length(), host_isa().lanes(width))
    padded, dtype = columns + -columns % band, np.dtype(f"f{width // 8}")

    def table(count: int, parts: int = 1) -> Array:
        return allocator(Layout.packed((count, parts * padded), dtype))()

    def run_pass(host: int, step: Program, operands: list[Any], ids: Array, serial: bool) -> None:
        tables = range(len(arguments), len(operands) - (0 if serial else len(results)))
        accesses, strides = [], []
        for i, operand in enumerate(operands):
            layout = None if type(operand) is float else Layout.of(operand)
            if i in tables:
                strides.append((dtype.itemsize, 0, operand.strides[0]))
            else:
                down, across = (*(layout.broadcast(shape) if layout else (0,)), 0)[:2]
                strides.append((across if columns > 1 or not layout else operand.itemsize, down, 0))
            accesses.append(access_of(layout, strides[-1][0]))
        options = (width, tuple(accesses), len(arguments), band, padded == columns)
        kernel = kernel_for(ScatteredTile, step, *options)
        by_axis = zip(*strides, (0, 8, 0), strict=True)
        axes = [Axis(*axis) for axis in zip((columns, length, 1), by_axis, strict=True)]
        tile = (columns, max(_TILE // columns, 1))
        Plan.of(kernel, axes, tile, max_tasks=1 if serial else MAX_TASKS).run(host, *operands, ids)

    def run(host: int, *operands: Any) -> None:
        if not length * columns:
            return
        *given, ids, count = operands
        inputs, tables = given[: len(arguments)], list[Array]()
        for over_lines, over_ids in _passes(program):
            if over_ids is None:
                run_pass(host, over_lines, [*inputs, *tables, *given[len(inputs) :]], ids, False)
                continue
            states = []
            for reduction in over_lines.results:
                states.append(table(count, 2 if reduction.op == "row_sum" else 1))
                states[-1].fill(0 if reduction.op == "row_sum" else -np.inf)
            run_pass(host, over_lines, [*inputs, *tables, *states], ids, True)
            read = [*(state[:, :padded] for state in states), *tables]
            made = [table(count) for _ in over_ids.results]
            layouts = [*map(Layout.of, read)], [*map(Layout.of, made)]
            plan_elementwise(over_ids, width, (count, padded), *layouts)(host, *read, *made)
            tables += made

    return run
