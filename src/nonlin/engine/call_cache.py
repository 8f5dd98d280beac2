"""Caches each call's launch, so that a repeated call skips validation and planning.

A public function only checks its arguments and returns a `Call`. One of the decorators below makes
that call, and lets a `CallCache` learn from it. Before the function runs at all, the decorator
offers the arguments to the cache's native tier, `backends/cpu/runtime/replay.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from sys import modules
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from nonlin.backends.cache import LaunchCache
from nonlin.backends.cpu.plan import Plan
from nonlin.backends.cpu.runtime.keys import Omit
from nonlin.backends.cpu.runtime.loader import runtime
from nonlin.backends.cpu.runtime.replay import PROBES, Tier, native_tier
from nonlin.backends.layout import Layout
from nonlin.engine.any_shape import flat_plan, on_new_shapes, packed_inputs
from nonlin.engine.cached_call import (
    CachedCall,
    Entry,
    Step,
    distinct_arrays,
    entry_of,
    launching,
    leaves_of,
)
from nonlin.engine.dispatch import Compilable, adapter_for, compilable
from nonlin.engine.operation import Operation, as_outs
from nonlin.expr.formula import Requirement

F = TypeVar("F", bound=Callable[..., Any])
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_MAX_ENTRIES = 16  # for one key, which all tensors of one size share


class Call(NamedTuple):
    """What a public function makes of its arguments, once it has checked them.

    `repeatable` says that the call may be cached, because no check read an array's values.
    `requires` lists the conditions on the caller's floats under which one cached call also serves
    other values. It is None if the call holds only for these values.
    """

    operation: Operation
    arguments: Sequence[Any]
    out: Any
    single: bool = True  # the function returns the first result, and not a tuple
    repeatable: bool = True
    requires: Sequence[Requirement] | None = None
    guards: Sequence[Step] = ()  # repeat any checks of an array's values, after all other guards
    constants: Sequence[Any] = ()  # arguments that were made from the shapes and options alone


class CallCache(Compilable):
    """The calls that one function has seen.

    One flat plan serves contiguous NumPy arrays of any shape, at the default parameters. Any other
    call is cached under a key when that key comes a second time, so a one-off call costs little.
    A call that differs from an earlier one only in its floats, or only in its shape, is cached
    under a key that omits them.
    """

    def __init__(self) -> None:
        self._replay: Callable[[Args, Kwargs], Any] = _miss
        self._flat_plans: dict[Any, bytes] = {}
        self._kept: list[Plan] = []  # the flat plans, which keep their kernels alive
        self._entries: LaunchCache[tuple[Entry, ...]] = LaunchCache()

    def make(self, call: Any, args: Args, kwargs: Kwargs) -> Any:
        """Make the `Call` that these arguments led to. Anything else is already the result."""
        if type(call) is not Call:
            return call
        results = call.operation(*call.arguments, out=call.out)
        returned = results[0] if call.single else results
        if call.repeatable and (tier := native_tier()):
            self._learn(tier, call, args, kwargs, returned)
        return returned

    def _learn(self, tier: Tier, call: Call, args: Args, kwargs: Kwargs, returned: Any) -> None:
        kinds = set(map(type, distinct_arrays(leaves := leaves_of(args, kwargs))))
        if kinds != {np.ndarray} and not (kinds and kinds <= PROBES.keys()):
            return
        if self._replay is _miss:
            self._replay = tier.replay.bound((self._flat_plans, self._entries.recent.get))
        if _is_flat(call, args, kwargs):
            if (dtype := args[0].dtype) not in self._flat_plans:
                self._kept.append(plan := flat_plan(call.operation, call.arguments, len(args)))
                self._flat_plans.setdefault(dtype, plan.words)
            return
        for omit in Omit:
            if (key := tier.key(args, kwargs, omit)) is None:
                continue
            was_recent = key in self._entries.recent
            if (known := self._entries.get(key)) is None:
                self._entries.put(key, ())
            elif len(known) >= _MAX_ENTRIES or (known and not was_recent):
                return  # `get` has brought older entries back to where native code finds them
            elif known and omit == Omit.SHAPES:
                return  # the entry has declined this call
            elif cached := _steps_of(call, leaves, omit):
                if entry := entry_of(cached, args, kwargs, returned, omit):
                    self._entries.put(key, (*known, entry))
                return


class CachedOperation(CallCache):
    """Returns `operation(*arguments)`, for callers that have no public function."""

    def __init__(self, operation: Operation) -> None:
        super().__init__()
        self._operation = operation

    def __call__(self, /, *arguments: Any) -> Any:
        if (results := self._replay(arguments, {})) is not None:
            return results
        call = Call(self._operation, arguments, None, single=False, requires=())
        return self.make(call, arguments, {})


# A small call takes 250 ns, so the three wrappers below repeat themselves and call no helper.
# `torch.compile` cannot trace native code, and must be sent the other way before it meets any.


def cached_function(prepare: F) -> F:
    """Decorate a function that returns a `Call`."""
    cache = CallCache()

    @compilable
    @wraps(prepare)
    def in_python(*args: Any, **kwargs: Any) -> Any:
        return cache.make(prepare(*args, **kwargs), args, kwargs)

    @wraps(prepare)
    def function(*args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
            return in_python(*args, **kwargs)
        if (result := cache._replay(args, kwargs)) is not None:
            return result
        return cache.make(prepare(*args, **kwargs), args, kwargs)

    return cast(F, function)


def cached_method(prepare: F) -> F:
    """Decorate a method `name` that returns a `Call`. Its owner keeps a `CallCache` in `_name`."""
    attribute = f"_{prepare.__name__}"

    @compilable
    @wraps(prepare)
    def in_python(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, attribute).make(prepare(owner, *args, **kwargs), args, kwargs)

    @wraps(prepare)
    def method(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
            return in_python(owner, *args, **kwargs)
        if (result := (cache := getattr(owner, attribute))._replay(args, kwargs)) is not None:
            return result
        return cache.make(prepare(owner, *args, **kwargs), args, kwargs)

    return cast(F, method)


def cached_call(prepare: F) -> F:
    """Decorate the `__call__` of a subclass of `CallCache`, which returns a `Call`."""

    @compilable
    @wraps(prepare)
    def in_python(self: CallCache, /, *args: Any, **kwargs: Any) -> Any:
        return self.make(prepare(self, *args, **kwargs), args, kwargs)

    @wraps(prepare)
    def call(self: CallCache, /, *args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
            return in_python(self, *args, **kwargs)
        if (result := self._replay(args, kwargs)) is not None:
            return result
        return self.make(prepare(self, *args, **kwargs), args, kwargs)

    return cast(F, call)


def _miss(args: Args, kwargs: Kwargs) -> None:
    """Stand in for the native tier, where it is off or the cache has seen no call yet."""


def _is_flat(call: Call, args: Args, kwargs: Kwargs) -> bool:
    """Return whether the caller gave just an elementwise operation's inputs, and perhaps `out`."""
    if kwargs.keys() - {"out"} or call.operation.axes is not None or not call.single:
        return False
    inputs = packed_inputs(call.operation, call.arguments)
    return bool(args) and [*map(id, inputs)] == [*map(id, args)] and _fits(call.out, args[0])


def _fits(out: Any, x: Any) -> bool:
    return out is None or (type(out) is np.ndarray and Layout.of(out) == Layout.of(x))


def _steps_of(call: Call, leaves: Sequence[Any], omit: Omit) -> CachedCall | None:
    """Return the steps that make this call and all others that differ only in what is omitted."""
    operation, outs, arrays = call.operation, as_outs(call.out), distinct_arrays(leaves)
    operands = [float(x) if type(x) is int else x for x in call.arguments]
    used = {id(x) for x in (*operands, *outs) if x is not None and type(x) is not float}
    if used != set(map(id, (*arrays, *call.constants))):
        return None  # the call made an array of its own, or read a value from one, such as an axis
    if omit == Omit.SHAPES:
        is_simple = call.single and not (outs or call.guards or call.constants)
        step = _for_any_shape(operation, operands) if is_simple else None
        return step and CachedCall((), (), [step])
    if (guards := _conditions(call, leaves) if omit == Omit.FLOATS else []) is None:
        return None
    cached: CachedCall | None
    if adapter := adapter_for(arrays):
        cached = adapter.repeat_of(operation, operands, outs, arrays)
    else:
        run, allocators, _ = operation.launch_for(operands, outs)
        layouts = [(x, Layout.of(x)) for x in arrays]
        cached = launching(operation, run, allocators, 0, operands, outs, layouts)
    return cached and cached._replace(guards=[*guards, *cached.guards, *call.guards])


def _conditions(call: Call, leaves: Sequence[Any]) -> list[Step] | None:
    """Return the guards under which a call holds for other floats, or None if it does not.

    A float is followed by its identity, so it must occur just once in each list of arguments.
    """
    if call.requires is None:
        return None
    for values in (leaves, call.arguments):
        ids = [id(x) for x in values]
        if any(type(x) is float and ids.count(id(x)) != 1 for x in leaves):
            return None
    named = dict(zip(call.operation.names, call.arguments, strict=False))
    guards = []
    for requirement in call.requires:
        if not all(type(named.get(name)) in (float, int) for name in requirement.names):
            return None
        holds = Step(requirement.holds, [named[name] for name in requirement.names])
        guards.append(Step(bool, [holds]))
    return guards


def _for_any_shape(operation: Operation, operands: Sequence[Any]) -> Step | None:
    """Return the step that makes the call on new shapes, or returns None for one it cannot."""
    if adapter := adapter_for(operands):
        return cast(Step | None, adapter.for_any_shape(operation, operands))
    if not (inputs := packed_inputs(operation, operands)):
        return None
    x = inputs[0]
    if operation.axes is None:
        plan = flat_plan(operation, operands, len(inputs))
        flat = partial(runtime().flat, {x.dtype: plan.words}, None)
        vars(flat)["plan"] = plan  # the words hold only its kernel's address
        return Step(flat, inputs)
    run = on_new_shapes(operation, operands, x.dtype, partial(np.empty, dtype=x.dtype))
    return Step(run, [x]) if run and x.flags.c_contiguous else None
