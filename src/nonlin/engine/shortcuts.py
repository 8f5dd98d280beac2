"""Native ways round the checks and planning of a call, learnt from earlier calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from nonlin.backends.cpu.elementwise import plan_flat
from nonlin.backends.cpu.plan import Plan
from nonlin.backends.cpu.runtime.loader import PROBES, runtime
from nonlin.backends.cpu.served import Served
from nonlin.backends.layout import Layout
from nonlin.codegen.element import element_of
from nonlin.engine.dispatch import adapter_for
from nonlin.engine.elementwise import Elementwise
from nonlin.engine.launching import ProgramOperation
from nonlin.engine.operation import as_outs, remember
from nonlin.engine.records import distinct_arrays, record_of
from nonlin.engine.routine import Routine

_MAX_RECORDS = 16  # for one key: tensors of one size share it


class Call(NamedTuple):
    """What a public function makes of its arguments, once it has checked them."""

    operation: ProgramOperation
    arguments: Sequence[Any]
    out: Any
    single: bool = True  # gives its first result, and no tuple
    repeatable: bool = True  # no check read an array, and each array is one that the caller gave


class Shortcut(Served):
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


class ServedOperation(Shortcut):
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


def _routine(call: Call, arrays: Sequence[Any]) -> Routine | None:
    operands = [float(x) if type(x) is int else x for x in call.arguments]
    outs, given = as_outs(call.out), set(map(id, arrays))
    if {id(x) for x in (*operands, *outs) if x is not None and type(x) is not float} != given:
        return None  # the call made an array of its own, or read a value from one, such as an axis
    if adapter := adapter_for(arrays):
        return cast(Routine | None, adapter.routine(call.operation, operands, outs, arrays))
    return call.operation.routine(operands, outs, arrays)
