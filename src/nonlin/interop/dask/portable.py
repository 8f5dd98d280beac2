"""Operations as plain data, which any worker can unpickle without the user's source."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from nonlin.expr.graph import Expr, node
from nonlin.expr.program import Program
from nonlin.expr.simplify import simplify
from nonlin.expr.walk import ordered
from nonlin.functions.elementwise import Elementwise
from nonlin.functions.rows import AlongAxes, along_axes


def portable(operation: Elementwise | AlongAxes) -> Callable[[], Any]:
    """Makes the operation again. A worker compiles it once, however many tasks carry it."""
    if isinstance(operation, Elementwise):
        return partial(_elementwise, *_flattened(operation.program))
    assert operation.form is not None
    return partial(along_axes, operation.form, operation.axes, operation.keepdims)


@lru_cache(maxsize=256)
def _flattened(program: Program) -> tuple[Any, ...]:
    results = simplify(program.results)  # which expands calls to formulas
    nodes = ordered([*program.arguments, *program.fixed, *results])
    places = {expr: i for i, expr in enumerate(nodes)}
    return (
        program.name,
        tuple((x.op, x.type, _exact(x.attr), *(places[arg] for arg in x.args)) for x in nodes),
        tuple(places[leaf] for leaf in program.arguments),
        tuple(places[root] for root in results),
        tuple(program.gradient_of.items()),
        tuple((places[leaf], value) for leaf, value in program.fixed.items()),
    )


def _exact(attr: Any) -> Any:
    """As a key, -0.0 equals 0.0 and NaN differs from itself. Their bytes do better."""
    return attr.hex().encode() if isinstance(attr, float) else attr


@lru_cache(maxsize=256)
def _elementwise(
    name: str, steps: Any, arguments: Any, results: Any, sums: Any, fixed: Any
) -> Elementwise:
    nodes: list[Expr] = []
    for op, type, attr, *args in steps:
        attr = float.fromhex(attr.decode()) if isinstance(attr, bytes) else attr
        nodes.append(node(op, *(nodes[i] for i in args), type=type, attr=attr))
    leaves, roots = (tuple(nodes[i] for i in places) for places in (arguments, results))
    return Elementwise(Program(name, leaves, roots, dict(sums), {nodes[i]: v for i, v in fixed}))
