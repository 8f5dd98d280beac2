"""Native ways round the checks and planning of a call on NumPy arrays, learnt from other calls."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nonlin.backends.cpu.elementwise import plan_flat
from nonlin.backends.cpu.plan import Plan
from nonlin.backends.cpu.runtime import runtime
from nonlin.backends.layout import Layout
from nonlin.codegen.element import element_of
from nonlin.functions.launching import Launch, ProgramOperation
from nonlin.functions.operation import remember


def _decline(*_: object) -> None:
    return None


class Shortcuts:
    """For one function. Both shortcuts give None for a call that they cannot serve.

    `flat(plans, out, *inputs)` serves contiguous inputs of any shape, at the default parameters.
    `replay(*call)` serves a call without `out` that is laid out just like an earlier one.
    """

    __slots__ = ("_kept", "_records", "flat", "plans", "replay")

    def __init__(self) -> None:
        self.flat: Callable[..., Any] = _decline
        self.replay: Callable[..., Any] = _decline
        self.plans: dict[np.dtype[Any], bytes] = {}
        self._kept: list[Plan] = []  # which own their kernels
        self._records: dict[Hashable, tuple[Any, ...]] = {}

    def serve(self, out: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = None if kwargs else self.flat(self.plans, out, *args)
        if result is None and out is None:
            return self.replay(len(args), *args, *kwargs, *kwargs.values())
        return result

    def learn_flat(
        self, operation: ProgramOperation, inputs: Sequence[Any], values: Sequence[Any]
    ) -> bool:
        """Says whether `flat` serves such calls."""
        x = inputs[0]
        if not x.flags.forc or not {float, int}.issuperset(map(type, values)):
            return False
        if any(type(y) is not np.ndarray or Layout.of(y) != Layout.of(x) for y in inputs):
            return False
        if not (element := element_of(x.dtype)) or not element.is_float or element.swapped:
            return False
        if x.dtype not in self.plans:
            self._kept.append(plan := plan_flat(operation.program, x.dtype, values))
            self.plans.setdefault(x.dtype, plan.words)
            self.flat = runtime().flat
        return True

    def learn(
        self, call: Sequence[Any], operation: ProgramOperation, arguments: Sequence[Any]
    ) -> None:
        """Record that `call` became `operation(*arguments)`, with no check that read an array."""
        if (key := runtime().key(*call)) is None:
            return
        places = {id(x): i for i, x in enumerate(call) if type(x) is np.ndarray}
        if len(places) < sum(type(x) is np.ndarray for x in call):
            return  # one array twice: which of the two an argument came from is unknown
        operands = [float(x) if type(x) is int else x for x in arguments]
        if not all(type(x) is float or id(x) in places for x in operands):
            return
        launch = operation.launch_for(operands)
        if isinstance(launch.run, partial) and all(result.shape for result in launch.results):
            named = [getattr(x, "dtype", x) for x in call]  # the key holds their addresses
            remember(self._records, key, (_record(launch, operands, places), launch, named))
            self.replay = partial(runtime().replay, self._records)


def _record(launch: Launch, operands: Sequence[Any], places: Mapping[int, int]) -> bytes:
    """For a launch that is one bare plan."""
    assert isinstance(launch.run, partial)
    plan = ctypes.cast(launch.run.args[0], ctypes.c_void_p).value
    parts = [struct.pack("3q", plan, len(operands), len(launch.results))]
    for x in operands:
        is_number = type(x) is float
        parts.append(struct.pack("qd", -1, x) if is_number else struct.pack("2q", places[id(x)], 0))
    for shape, strides, dtype in launch.results:
        words = [id(dtype), math.prod(shape) * dtype.itemsize, len(shape), *shape, *strides]
        parts.append(struct.pack(f"{len(words)}q", *words))
    return b"".join(parts)
