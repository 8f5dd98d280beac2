"""Native ways round the checks and planning of a call, learnt from earlier calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper, wraps
from types import MethodType
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from nonlin.backends.cpu.elementwise import plan_flat
from nonlin.backends.cpu.plan import Plan
from nonlin.backends.cpu.runtime.loader import PROBES, runtime
from nonlin.backends.cpu.served import Served, ServedMethod
from nonlin.backends.layout import Layout
from nonlin.codegen.element import element_of
from nonlin.engine.cached_call import CachedCall, distinct_arrays, record_of
from nonlin.engine.dispatch import adapter_for, compilable, is_compiling
from nonlin.engine.elementwise import Elementwise
from nonlin.engine.launching import ProgramOperation
from nonlin.engine.operation import as_outs, remember

_MAX_RECORDS = 16  # for one key: tensors of one size share it


class Call(NamedTuple):
    """What a public function makes of its arguments, once it has checked them."""

    operation: ProgramOperation
    arguments: Sequence[Any]
    out: Any
    single: bool = True  # gives its first result, and no tuple
    repeatable: bool = True  # no check read an array, and each array is one that the caller gave


class CallCache(Served):
    """A function that serves calls natively, once it has seen their like.

    One plan serves contiguous NumPy inputs of any shape, at the default parameters. A record serves
    the calls that have the same layouts and numbers.
    """

    def __init__(self) -> None:
        super().__init__()
        self._kept: list[Plan] = []  # which own their kernels

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The shortcut of a method gives None for a call that it cannot serve."""

    @property
    def has_learnt(self) -> bool:
        return bool(self._plans or self._records)

    def make(self, call: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Make the `Call` that these arguments came to. Anything else is the result already."""
        if type(call) is not Call:
            return call
        results = call.operation(*call.arguments, out=call.out)
        if call.repeatable and not self._learn_flat(call, args, kwargs):
            self._learn(call, args, kwargs, results)
        return results[0] if call.single else results

    def _learn_flat(self, call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Says whether a plan serves such calls."""
        if not args or type(x := args[0]) is not np.ndarray or not _is_flat(call, args, kwargs):
            return False
        if x.dtype not in self._plans:
            plan = plan_flat(call.operation.program, x.dtype, call.arguments[len(args) :])
            self._kept.append(plan)
            self._plans.setdefault(x.dtype, plan.words)
            self._serve()
        return True

    def _learn(
        self, call: Call, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[Any]
    ) -> None:
        arrays = distinct_arrays(args, kwargs)
        kinds = set(map(type, arrays))
        if kinds != {np.ndarray} and not (kinds and kinds <= PROBES.keys()):
            return
        key = runtime().key(*args, **kwargs)
        if (known := self._records.get(key)) is None:  # a call that never comes again costs little
            remember(self._records, key, ())
        elif key is not None and len(known) < _MAX_RECORDS:
            routine = _routine(call, arrays)
            if routine and (record := record_of(routine, args, kwargs, results, call.single)):
                self._records[key] = (*known, record)
                self._serve()


class CachedOperation(CallCache):
    """Gives `operation(*arguments)`."""

    def __init__(self, operation: ProgramOperation) -> None:
        super().__init__()
        self._operation = operation

    def __call__(self, /, *arguments: Any) -> Any:
        return self.make(Call(self._operation, arguments, None, single=False), arguments, {})


def _is_flat(call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    x, operation = args[0], call.operation
    if kwargs.keys() - {"out"} or not x.flags.forc or type(operation) is not Elementwise:
        return False
    inputs = sum(leaf.op == "input" for leaf in operation.program.arguments)
    if len(args) != inputs or operation.random or not call.single:
        return False
    arrays = args if call.out is None else (*args, call.out)
    element = element_of(x.dtype)
    return (
        bool(element and element.is_float and not element.swapped)
        and all(type(y) is np.ndarray and Layout.of(y) == Layout.of(x) for y in arrays)
        and {float, int}.issuperset(map(type, call.arguments[inputs:]))
    )


def _routine(call: Call, arrays: Sequence[Any]) -> CachedCall | None:
    operands = [float(x) if type(x) is int else x for x in call.arguments]
    outs, given = as_outs(call.out), set(map(id, arrays))
    if {id(x) for x in (*operands, *outs) if x is not None and type(x) is not float} != given:
        return None  # the call made an array of its own, or read a value from one, such as an axis
    if adapter := adapter_for(arrays):
        return cast(CachedCall | None, adapter.repeat_of(call.operation, operands, outs, arrays))
    return call.operation.repeat_of(operands, outs, arrays)


F = TypeVar("F", bound=Callable[..., Any])


class _Function(CallCache):
    __qualname__: str

    def __init__(self, prepare: Callable[..., Any]) -> None:
        super().__init__()

        @wraps(prepare)
        def function(*args: Any, **kwargs: Any) -> Any:
            return self.make(prepare(*args, **kwargs), args, kwargs)

        self._function = compilable(function)
        update_wrapper(self, prepare)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<function {self.__qualname__}>"


class _Method(ServedMethod):
    def __init__(self, prepare: Callable[..., Any]) -> None:
        super().__init__(f"_{prepare.__name__}")

        @wraps(prepare)
        def method(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            shortcut = getattr(owner, self._attribute)
            result = shortcut.make(prepare(owner, *args, **kwargs), args, kwargs)
            if shortcut.has_learnt:
                self._serve()
            return result

        self._function = compilable(method)
        update_wrapper(self, prepare)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, owner: object, _: type | None = None) -> Callable[..., Any]:
        if owner is None:
            return self._function
        return partial(self._function, owner) if is_compiling() else MethodType(self, owner)

    def __set_name__(self, owner: type, name: str) -> None:
        self._home = owner, name

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle takes a bound method apart, and pickles its function."""
        return getattr, self._home


def cached_function(prepare: F) -> F:
    """For a function that gives a `Call`."""
    return cast(F, _Function(prepare))


def cached_method(prepare: F) -> F:
    """For a method that gives a `Call`. Its owner has a `CallCache` of the same name, after `_`."""
    return cast(F, _Method(prepare))


def cached_call(prepare: F) -> F:
    """For the `__call__` of a `CallCache`, which gives a `Call`."""

    @wraps(prepare)
    def call(self: CallCache, /, *args: Any, **kwargs: Any) -> Any:
        made = prepare(self, *args, **kwargs)
        if type(self).__call__ is not entry and type(made) is Call:  # a subclass has its own
            made = made._replace(repeatable=False)
        return self.make(made, args, kwargs)

    entry = compilable(call)
    return cast(F, entry)
