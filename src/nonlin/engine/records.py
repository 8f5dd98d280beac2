"""Packs a routine into a record, from which `native/replay.py` repeats the call."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nonlin.backends.cpu.runtime.abi import MAX_OPERANDS
from nonlin.backends.cpu.runtime.replay import Route
from nonlin.engine.routine import SEED, Made, Routine

_IMMUTABLE = frozenset({float, int, bool, str, type(None)})


def distinct_arrays(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The leaves of a call that are no plain numbers or text, each once."""
    leaves = _leaves(*args, *kwargs.values())
    return list({id(x): x for x in leaves if type(x) not in _IMMUTABLE}.values())


def record_of(
    routine: Routine,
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
