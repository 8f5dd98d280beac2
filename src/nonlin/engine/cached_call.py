"""A cached call: the few steps that repeat a call whose checks have passed."""

from __future__ import annotations

import operator
import os
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.runtime.abi import MAX_OPERANDS
from nonlin.backends.cpu.runtime.keys import MAX_LEAVES, Omit
from nonlin.backends.cpu.runtime.replay import MAX_STEPS, Tier, native_tier
from nonlin.backends.layout import Layout

# A script for `runtime/replay.py`, then everything of which it or its key holds only the address.
Entry = tuple[bytes, Any]

SEED = object()  # stands for the call's seed
_IMMUTABLE = frozenset({float, int, bool, str, type(None)})


class Step(NamedTuple):
    """The call `function(*arguments)`, in which an argument may be another step."""

    function: Callable[..., Any]
    arguments: Sequence[Any] = ()


def fresh_seed() -> int:
    return int.from_bytes(os.urandom(8))


class CachedCall(NamedTuple):
    """The steps of one call. When they are replayed, the new call's arrays replace its arrays."""

    guards: Sequence[Step]  # each must return True, or the call goes through Python
    steps: Sequence[Step]
    results: Sequence[Any] | Step  # each result, or a step that returns them in a tuple
    new_seed: Callable[[], Any] = fresh_seed  # for a call that gives no seed


def launching(
    operation: Any,
    run: Callable[..., None],
    allocators: Sequence[Callable[[], Any]],
    omp_parallel: int,
    operands: Sequence[Any],
    outs: Sequence[Any],
    layouts: Sequence[tuple[Any, Layout]],
) -> CachedCall:
    """Return the cached call that runs a plan. `layouts` pairs each array with its layout."""
    results = [Step(new) if out is None else out for new, out in zip_longest(allocators, outs)]
    random = operation.random
    extra = (random.origin, SEED) if random else ()
    launch = Step(run, (omp_parallel, *operands, *results, *extra))
    return CachedCall(list(_overlap_guards(layouts, outs)), [launch], results)


def packed(items: Sequence[Any]) -> Step:
    """Return the step that makes a tuple of `items`."""
    return Step(_tier().pack, items)


def leaves_of(args: Iterable[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Return a call's arguments, with a tuple's items in place of the tuple."""
    return [leaf for x in (*args, *kwargs.values()) for leaf in (x if type(x) is tuple else (x,))]


def distinct_arrays(leaves: Iterable[Any]) -> list[Any]:
    """Return the leaves that are not plain numbers or text, each once."""
    return list({id(x): x for x in leaves if type(x) not in _IMMUTABLE}.values())


def entry_of(
    cached: CachedCall,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    returned: Any,
    omit: Omit,
) -> Entry | None:
    """Pack a cached call for native code, or return None if it does not fit.

    `returned` is what the original call returned. If the key omits floats, the new call's floats
    replace the original's, just as its arrays do.
    """
    leaves = leaves_of(args, kwargs)
    constant = _IMMUTABLE - {float} if omit == Omit.FLOATS else _IMMUTABLE
    script = _Script({id(x): i for i, x in enumerate(leaves) if type(x) not in constant})
    if kwargs.get("seed") is None:
        script.seed = Step(cached.new_seed)
    elif type(kwargs["seed"]) is int:
        before = list(kwargs.values())[: list(kwargs).index("seed")]
        script.registers[id(SEED)] = len(leaves_of((*args, *before), {}))
    for guard in cached.guards:
        script.operand(guard, is_guard=True)
    for step in cached.steps:
        script.operand(step)
    # A step for any shape returns the finished result, or None to decline.
    result = script.operand(_shaped_like(None if omit == Omit.SHAPES else returned, cached.results))
    # The key omits an integer called `seed`, so such a parameter cannot be cached as a constant.
    if not script.fits or (type(kwargs.get("seed")) is int and not script.reads_seed):
        return None
    in_key = [getattr(x, "dtype", x) for x in (*leaves, *kwargs)]
    return array("q", [script.steps, result, *script.words]).tobytes(), (script.constants, in_key)


class _Script:
    """Turns nested steps into the words that `runtime/replay.py` describes."""

    def __init__(self, registers: dict[int, int]) -> None:
        self.registers = registers  # by the id of a leaf, or of a step that has been written
        self.words: list[int] = []
        self.constants: list[Any] = []
        self.seed: Step | None = None
        self.steps, self.fits, self.reads_seed = 0, True, False

    def operand(self, value: Any, *, is_guard: bool = False) -> int:
        if value is SEED:
            value, self.reads_seed = self.seed or value, True
            self.fits &= value is not SEED or id(SEED) in self.registers
        if id(value) in self.registers:
            return self.registers[id(value)]
        if type(value) is not Step:
            self.constants.append(value)
            return id(value)
        function, arguments = value
        self.constants.append(function)  # a plan's `run` keeps its kernel alive
        if isinstance(function, partial) and not function.keywords:
            arguments, function = (*function.args, *arguments), function.func
        operands = [self.operand(argument) for argument in arguments]
        self.words += [id(function), is_guard, len(operands), *operands]
        self.registers[id(value)] = register = MAX_LEAVES + self.steps
        self.steps += 1
        self.fits &= self.steps <= MAX_STEPS and len(operands) <= MAX_OPERANDS
        return register


def _shaped_like(returned: Any, results: Sequence[Any] | Step) -> Any:
    """Return one result or a tuple of them, with NumPy scalars where the original had them."""
    is_tuple = type(returned) is tuple
    if type(results) is Step:
        return results if is_tuple else Step(operator.getitem, (results, 0))
    pairs = zip(results, returned if is_tuple else [returned], strict=False)
    values = [Step(operator.getitem, (x, ())) if isinstance(y, np.generic) else x for x, y in pairs]
    return packed(values) if is_tuple else values[0]


def _overlap_guards(layouts: Sequence[tuple[Any, Layout]], outs: Sequence[Any]) -> Iterable[Step]:
    """Yield the guards that no `out` overwrites another array, other than element by element."""
    written = {id(out) for out in outs}
    for out, layout in layouts:
        for other, other_layout in layouts:
            if id(out) in written and other is not out:
                (low, high), (other_low, other_high) = layout.span(), other_layout.span()
                in_step = layout == other_layout and id(other) not in written
                yield Step(_tier().apart, (out, other, low - other_high, high - other_low, in_step))


def _tier() -> Tier:
    tier = native_tier()
    assert tier, "calls are cached only where the native tier works"
    return tier
