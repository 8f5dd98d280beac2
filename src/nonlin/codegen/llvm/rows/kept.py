"""Which values wait in memory for the pass that writes the results, and are not made again."""

from __future__ import annotations

from collections.abc import Collection

from nonlin.codegen.llvm.rows.tile import RowTile
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Stage
from nonlin.expr.walk import ordered

_COSTLY = 8  # instructions


def reads(tile: RowTile, stage: Stage | None, at_hand: Collection[Expr]) -> list[Expr]:
    """Which of the values `at_hand` a pass needs. The pass with no stage writes the results."""
    work = [expr.args[0] for expr in stage.reductions] if stage else tile.roots
    made = ordered(work, {*at_hand, *_known(tile)})
    needed = {*work, *(arg for expr in made for arg in expr.args)}
    return [expr for expr in at_hand if expr in needed]


def costly(tile: RowTile) -> list[Expr]:
    """The values of the last stage that the results read, and that are slow to make again."""
    known = _known(tile)
    shared = reads(tile, None, ordered([e.args[0] for e in tile.stages[-1].reductions], known))
    return [e for e in shared if e.type == "float" and len(ordered([e], known)) > _COSTLY]


def kept_in_result(tile: RowTile) -> list[Expr]:
    """The costly value, if the result's own memory can hold it.

    The result may be an input too, so the last pass must need nothing else of its type.
    """
    kept = costly(tile)
    inputs = [tile.arrays[e] for e in reads(tile, None, [*kept, *tile.arrays]) if e in tile.arrays]
    clashes = any(tile.accesses[operand].element.is_float for operand in inputs)
    return kept if len(kept) == 1 and tile.accesses[-1] == tile.working and not clashes else []


def _known(tile: RowTile) -> set[Expr]:
    return {*tile.constants, *(expr for stage in tile.stages for expr in stage.carried)}
