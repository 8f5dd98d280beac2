"""A routine: the least that must be done to repeat a call whose checks have passed."""

from __future__ import annotations

import os
from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.runtime.abi import MAX_OPERANDS
from nonlin.backends.cpu.runtime.loader import runtime
from nonlin.backends.cpu.runtime.replay import Route
from nonlin.backends.layout import Layout


class Made(NamedTuple):
    """Stands for an argument that `make()` gives anew in each call."""

    make: Callable[[], Any]


SEED: Any = object()  # stands for the call's seed


def fresh_seed() -> int:
    return int.from_bytes(os.urandom(8))


class CachedCall(NamedTuple):
    """`run(*arguments)`, with each array of the new call in place of the old call's."""

    run: Callable[..., Any]
    arguments: Sequence[Any]
    results: range | None  # their places among the arguments; None if `run` gives them in a tuple
    guards: Sequence[Callable[..., bool]] = ()  # each takes the call's distinct arrays
    new_seed: Callable[[], Any] = fresh_seed  # for a call that gives none


def launching(
    run: Callable[..., None],
    omp_parallel: int,
    operands: Sequence[Any],
    results: Sequence[Any],
    operation: Any,
    guards: Sequence[Callable[..., bool]],
) -> CachedCall:
    """The routine of a plan. A result is an `out`, or `Made`."""
    random = getattr(operation, "random", None)
    first = [omp_parallel, *operands]
    extra = (random.origin, SEED) if random else ()
    places = range(len(first), len(first) + len(results))
    return CachedCall(run, [*first, *results, *extra], places, guards)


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


_IMMUTABLE = frozenset({float, int, bool, str, type(None)})


def distinct_arrays(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The leaves of a call that are no plain numbers or text, each once."""
    leaves = _leaves(*args, *kwargs.values())
    return list({id(x): x for x in leaves if type(x) not in _IMMUTABLE}.values())


def record_of(
    routine: CachedCall,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    results: Sequence[Any],
    single: bool,
) -> tuple[Any, ...] | None:
    """A `Record`, and then whatever it and its key hold only the addresses of."""
    leaves, (run, first) = _leaves(*args, *kwargs.values()), _unwrapped(routine.run)
    places = {id(x): i for i, x in enumerate(leaves) if type(x) not in _IMMUTABLE}
    arguments = [*first, *routine.arguments]
    if kwargs.get("seed") is None:
        arguments = [Made(routine.new_seed) if x is SEED else x for x in arguments]
    elif type(kwargs["seed"]) is int and arguments[-1] is SEED:
        before = list(kwargs.values())[: list(kwargs).index("seed")]
        places[id(SEED)] = len(_leaves(*args, *before))
    else:
        return None  # such as a parameter of that name, whose value the key leaves out
    if len(arguments) > MAX_OPERANDS:
        return None
    routes, kept = zip(*(_routed(x, places) for x in arguments), strict=True)
    picks = None if routine.results is None else _picks(routine.results, len(first), results)
    named = [getattr(x, "dtype", x) for x in (*leaves, *kwargs)]
    fields = (tuple(routine.guards), run, kept, array("q", routes).tobytes(), picks, single)
    return (*fields, routine.run, named)


def _leaves(*arguments: Any) -> list[Any]:
    return [leaf for x in arguments for leaf in (x if type(x) is tuple else (x,))]


def _routed(argument: Any, places: Mapping[int, int]) -> tuple[int, Any]:
    if id(argument) in places:
        return places[id(argument)], None
    if type(argument) is Made:
        return Route.MADE, _unwrapped(argument.make)
    return Route.CONSTANT, argument


def _picks(places: range, shift: int, results: Sequence[Any]) -> bytes:
    pairs = zip((shift + place for place in places), results, strict=True)
    return array("q", [~i if isinstance(y, np.generic) else i for i, y in pairs]).tobytes()


def _unwrapped(function: Callable[..., Any]) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A function and its first arguments, which spares native code a call through `partial`."""
    if isinstance(function, partial) and not function.keywords:
        return function.func, function.args
    return function, ()
