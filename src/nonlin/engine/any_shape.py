"""Repeats a known call on contiguous arrays of a shape that it has not seen."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonlin.backends.cache import LaunchCache
from nonlin.backends.cpu.elementwise import plan_flat, plan_packed
from nonlin.backends.cpu.packed_rows import plan_packed_rows
from nonlin.backends.cpu.plan import Plan, interpolated
from nonlin.backends.layout import Layout, Shape
from nonlin.codegen.element import element_of
from nonlin.engine.arrays import Array, DType
from nonlin.engine.operation import Operation

_MAX_SIZE = 2**16  # elements; beyond this, planning in full costs little beside the kernel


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


def on_new_shapes(
    operation: Operation,
    arguments: Sequence[Any],
    dtype: DType,
    new_result: Callable[[Shape], Any],
    omp_parallel: int = 0,
) -> Callable[[Any], Any] | None:
    """Return a quick form of a call on one array and some floats, or None if it has none.

    The quick form takes an array or a tensor in C order, of the same dtype and number of axes. It
    returns None for a shape that comes again, since a cached call for that shape is quicker still.
    """
    program, (x, *numbers), element = operation.program, arguments, element_of(dtype)
    if not (
        (element and element.is_float and not element.swapped and x.ndim)
        and operation.axes in (None, (x.ndim - 1,))
        and not (operation.random or operation.by or program.results[1:] or program.gradient_of)
        and program.arguments[0].op == "input"
        and all(type(number) is float for number in numbers)
    ):
        return None
    keepdims, seen = program.row_results.get(0), LaunchCache[bool]()
    row_shape, is_elementwise = (1,) if keepdims else (), operation.axes is None
    if is_elementwise:
        arrays = [True, *[False] * len(numbers), True]
        plan = interpolated(lambda size, _: plan_packed(program, dtype, arrays, size))
    else:
        plan = plan_packed_rows(program, dtype, [keepdims is not None])

    def run(x: Any) -> Any:
        size = math.prod(shape := x.shape)
        if not 0 < size <= _MAX_SIZE or seen.get(shape):
            return None
        seen.put(shape, True)
        y = new_result(shape if keepdims is None else shape[:-1] + row_shape)
        length = 1 if is_elementwise else shape[-1]
        plan(size // length, length)(omp_parallel, x, *numbers, y)
        return y if y.ndim else y[()]

    return run
