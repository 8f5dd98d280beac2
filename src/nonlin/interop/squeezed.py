"""Serves adapters that broadcast by position, when some arrays of a call lack the row's axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from nonlin.caching import cached_on_owner
from nonlin.engine.operation import Operation
from nonlin.engine.shapes import describe, missing_axes
from nonlin.expr.program import Program


def with_row_axes(
    run: Callable[[Any, list[Any]], Sequence[Any]], operation: Operation, arguments: Sequence[Any]
) -> list[Any]:
    """Call `run` on arrays that all have the row's axes, and drop those axes where results should.

    The arguments are floats, or arrays that have a shape and can be indexed.
    """
    if not operation.squeezed:
        return list(run(operation, list(arguments)))
    whole, results = describe(operation, arguments)
    ndim, count = len(whole.shape), len(arguments)

    def key(own: int, entry: Any) -> tuple[Any, ...]:
        missing = missing_axes(own, operation.axes or (), ndim)
        return (*(entry if axis in missing else slice(None) for axis in range(ndim)), ...)

    expanded = [
        x[key(len(x.shape), None)] if i in operation.squeezed and type(x) is not float else x
        for i, x in enumerate(arguments)
    ]
    values = run(operation.running(_keeping_dims(operation.program)), expanded)
    return [
        y[key(len(result.shape), 0)] if count + j in operation.squeezed and y.ndim else y
        for j, (y, result) in enumerate(zip(values, results, strict=True))
    ]


@cached_on_owner
def _keeping_dims(program: Program) -> Program:
    arguments = dict.fromkeys(program.row_arguments, True)
    results = dict.fromkeys(program.row_results, True)
    return replace(program, row_arguments=arguments, row_results=results)
