"""Operations as plain data, which any worker can unpickle without the user's source."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from nonlin.engine.elementwise import Elementwise
from nonlin.engine.rows import AlongAxes, along_axes
from nonlin.expr.program import Program
from nonlin.expr.simplify import simplify


def portable(operation: Elementwise | AlongAxes) -> Callable[[], Any]:
    """Makes the operation again. A worker compiles it once, however many tasks carry it."""
    if isinstance(operation, Elementwise):
        return partial(_elementwise, *_parts(operation.program))
    assert operation.form is not None
    return partial(along_axes, operation.form, operation.axes, operation.keepdims)


@lru_cache(maxsize=256)
def _parts(program: Program) -> tuple[Any, ...]:
    """A key that is equal each time it is unpickled, as a call to a formula would not be."""
    results = tuple(simplify(program.results))
    sums, fixed = tuple(program.gradient_of.items()), tuple(program.fixed.items())
    return program.name, program.arguments, results, sums, fixed


@lru_cache(maxsize=256)
def _elementwise(name: str, arguments: Any, results: Any, sums: Any, fixed: Any) -> Elementwise:
    return Elementwise(Program(name, arguments, results, dict(sums), dict(fixed)))
