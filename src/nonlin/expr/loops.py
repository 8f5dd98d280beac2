"""Finds the loops in a row program: runs of passes that all take the same step.

A graph has no loops, so a formula that iterates, as sparsemax does, is traced with every step
written out. Any backend can run that. A backend that can branch does better to compile the step
once, and to stop as soon as it changes nothing, because the remaining steps would not either.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Pass, Passes
from nonlin.expr.walk import fold, ordered, rebuilt

FEWEST_STEPS = 5


class Loop(NamedTuple):
    """A pass that is to run `steps` times, or until a run leaves the state as it was."""

    steps: int

    state: Mapping[Expr, Expr]
    """Maps each value that the previous pass carries to the value that replaces it after a run."""


def rolled_up(roots: Sequence[Expr], varying: Container[Expr]) -> tuple[Passes, dict[Pass, Loop]]:
    """Return the passes with each run of equal steps cut to one, and the loop that each is.

    `varying` holds the arguments that change along a row.
    """
    split, loops = Passes.of(roots, varying), dict[int, Loop]()
    while found := _first_loop(split, max(loops, default=-1) + 2):
        first, last = found
        before, step, final = (split.reducing[i].carried for i in (first - 1, first, last))
        loops[first] = Loop(last + 1 - first, dict(zip(before, step, strict=True)))
        shortened = fold(split.roots, rebuilt, dict(zip(final, step, strict=True)))
        split = Passes.of(shortened, varying)
    return split, {split.reducing[number]: loop for number, loop in loops.items()}


def _first_loop(split: Passes, start: int) -> tuple[int, int] | None:
    """Return the numbers of the first and the last pass of a loop, from `start` on."""
    passes = split.reducing
    if len(passes) - start < FEWEST_STEPS:
        return None
    for step, run in groupby(range(start, len(passes)), lambda i: _step(*passes[i - 1 : i + 1])):
        numbers = list(run)
        # A loop overwrites its state, so nothing after it may read an earlier value of that.
        read = set(ordered(split.roots, set(passes[numbers[-1]].carried)))
        while numbers and any(not read.isdisjoint(passes[i - 1].carried) for i in numbers):
            del numbers[0]
        if step and len(numbers) >= FEWEST_STEPS:
            return numbers[0], numbers[-1]
    return None


def _step(before: Pass, each: Pass) -> frozenset[tuple[int, Expr]] | None:
    """Return a pass as a function of what the one before carries, if it carries the same types."""
    if [x.type for x in before.carried] != [x.type for x in each.carried]:
        return None
    state = {x: ops.input(f"(state {i})", x.type) for i, x in enumerate(before.carried)}
    return frozenset(enumerate(fold(each.carried, rebuilt, state)))
