"""Repeats a known call on contiguous NumPy arrays of a shape that it has not seen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonlin.backends.cache import LaunchCache
from nonlin.backends.cpu.elementwise import plan_flat
from nonlin.backends.cpu.plan import Plan
from nonlin.backends.cpu.rows import plan_packed_rows
from nonlin.backends.layout import Layout
from nonlin.codegen.element import element_of
from nonlin.engine.arrays import Array
from nonlin.engine.operation import Operation

_MAX_ROWS_SIZE = 2**16  # elements; beyond this, planning in full costs little beside the kernel


def packed_inputs(operation: Operation, arguments: Sequence[Any]) -> Sequence[Array]:
    """Return the inputs, if they are contiguous floats of one layout and the rest are numbers.

    Otherwise, or unless the operation has just one result and draws no random words, return none.
    """
    program, x = operation.program, arguments[0]
    if type(x) is not np.ndarray or not (x.ndim and x.flags.forc):
        return ()
    element, count = element_of(x.dtype), sum(leaf.op == "input" for leaf in program.arguments)
    is_packed = (
        (element and element.is_float and not element.swapped)
        and not (operation.random or operation.by or program.results[1:])
        and all(type(y) is np.ndarray and Layout.of(y) == Layout.of(x) for y in arguments[:count])
        and {float, int}.issuperset(map(type, arguments[count:]))
        and all(argument < count for argument in program.gradient_of.values())
    )
    return arguments[:count] if is_packed else ()


def flat_plan(operation: Operation, arguments: Sequence[Any], inputs: int) -> Plan:
    """Plan an elementwise operation on packed inputs for the runtime's `flat`."""
    return plan_flat(operation.program, arguments[0].dtype, arguments[inputs:])


def along_last_axis(
    operation: Operation, x: Array, numbers: Sequence[float]
) -> Callable[[Array], Any]:
    """Return a quick form of `operation(x, *numbers)`, for arrays in C order that are like `x`.

    It returns None for a shape that comes again, since a plan made for that shape is quicker still.
    """
    dtype, keepdims = x.dtype, operation.program.row_results.get(0)
    plan = plan_packed_rows(operation.program, dtype, [keepdims is not None])
    row_shape, seen = (1,) if keepdims else (), LaunchCache[bool]()

    def run(x: Array) -> Any:
        shape, size = x.shape, x.size
        if not 0 < size <= _MAX_ROWS_SIZE or seen.get(shape):
            return None
        seen.put(shape, True)
        y = np.empty(shape if keepdims is None else shape[:-1] + row_shape, dtype)
        plan(size // shape[-1], shape[-1])(0, x, *numbers, y)
        return y if y.ndim else y[()]

    return run
