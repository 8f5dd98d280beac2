"""Chooses the values that wait in memory for the writing pass, instead of being computed again."""

from __future__ import annotations

from collections.abc import Collection

from nonlin.codegen.llvm.rows.tile import RowTile
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Pass
from nonlin.expr.walk import ordered

_COSTLY = 8  # instructions


def reads(tile: RowTile, reducing: Pass | None, at_hand: Collection[Expr]) -> list[Expr]:
    """Return which of the values `at_hand` a pass needs. None stands for the writing pass."""
    work = reducing.terms if reducing else tile.written
    made = ordered(work, {*at_hand, *_known(tile)})
    needed = {*work, *(arg for expr in made for arg in expr.args)}
    return [expr for expr in at_hand if expr in needed]


def costly(tile: RowTile) -> list[Expr]:
    """Return the slow values of the last reducing pass that the writing pass needs too."""
    if not tile.reducing or tile.reducing[-1] in tile.loops:
        return []
    known = _known(tile)
    # A rare branch does not always run, so its values cannot be kept.
    always = ordered(tile.reducing[-1].terms, known, lambda x: x.args[:: 1 + (x.op == "rarely")])
    shared = reads(tile, None, always)
    return [e for e in shared if e.type == "float" and len(ordered([e], known)) > _COSTLY]


def kept_in_result(tile: RowTile) -> dict[Expr, int]:
    """Map the one costly value to the result whose memory can hold it, if there is such a pair.

    A result may overwrite an argument, so the writing pass must read no argument that it could be.
    """
    kept, arguments = costly(tile), tile.element_arguments
    read = [arguments[e] for e in reads(tile, None, [*kept, *arguments]) if e in arguments]
    if len(kept) != 1 or any(tile.accesses[i].element.is_float for i in read):
        return {}
    fitting = [i for i in tile.element_results if tile.accesses[i] == tile.working]
    return dict(zip(kept, fitting, strict=False))


def _known(tile: RowTile) -> set[Expr]:
    return {*tile.constants, *(x for each in (tile.opening, *tile.reducing) for x in each.carried)}
