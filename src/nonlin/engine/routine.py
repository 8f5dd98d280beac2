"""A routine: the least that must be done to repeat a call whose checks have passed."""

from __future__ import annotations

import os
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from nonlin.backends.cpu.runtime.loader import runtime
from nonlin.backends.layout import Layout


class Made(NamedTuple):
    """Stands for an argument that `make()` gives anew in each call."""

    make: Callable[[], Any]


SEED: Any = object()  # stands for the call's seed


def fresh_seed() -> int:
    return int.from_bytes(os.urandom(8))


class Routine(NamedTuple):
    """`run(*arguments)`, with each array of the new call in place of the old call's."""

    run: Callable[..., Any]
    arguments: Sequence[Any]
    results: range | None  # their places among the arguments; None if `run` gives them in a tuple
    guards: Sequence[Callable[..., bool]] = ()  # each takes the call's distinct arrays
    new_seed: Callable[[], Any] = fresh_seed  # for a call that gives none


def launching(
    run: Callable[..., None],
    host: int,
    operands: Sequence[Any],
    results: Sequence[Any],
    operation: Any,
    guards: Sequence[Callable[..., bool]],
) -> Routine:
    """The routine of a plan. A result is an `out`, or `Made`."""
    random = getattr(operation, "random", None)
    first = [host, *operands]
    extra = (random.origin, SEED) if random else ()
    places = range(len(first), len(first) + len(results))
    return Routine(run, [*first, *results, *extra], places, guards)


def is_bare(run: Callable[..., None]) -> bool:
    """Whether `run` is one native plan, with no Python around it."""
    return isinstance(run, partial) and run.func is runtime().launch


def kept_apart(
    arrays: Sequence[Any], layouts: Sequence[Layout], outs: Sequence[Any]
) -> list[Callable[..., bool]]:
    """A guard, if one is needed, that no `out` spoils another of a call's distinct arrays."""
    written = [i for i, x in enumerate(arrays) if any(x is out for out in outs)]
    clashes: list[int] = []
    for i in written:
        for j in set(range(len(arrays))) - {i}:
            (low, high), (other_low, other_high) = layouts[i].span(), layouts[j].span()
            in_step = layouts[i] == layouts[j] and j not in written
            clashes += [i, j, low - other_high, high - other_low, in_step]
    return [partial(runtime().apart, array("q", clashes).tobytes())] if clashes else []
