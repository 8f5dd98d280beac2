"""Any program as ONNX's operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.ops import where
from nonlin.expr.passes import REDUCTIONS
from nonlin.expr.program import Program
from nonlin.expr.walk import fold, rebuilt
from nonlin.interop.primitives import in_primitives
from nonlin.net.export.graph import Graph, Value

Reduce = Callable[[str, Value], Value]

# The others are called the same, with a capital.
_OPERATORS = {"lt": "Less", "le": "LessOrEqual", "eq": "Equal", "isnan": "IsNaN"}


def evaluated(
    graph: Graph, program: Program, arguments: Sequence[Any], reduce: Reduce | None = None
) -> Value:
    """The program's one result, in the shape of its first argument."""

    def step(expr: Expr, *args: Value) -> Value:
        if expr.op == "const":
            return graph.constant(bool(expr.attr) if expr.type == "bool" else expr.attr)
        if expr.op in REDUCTIONS and reduce:
            return reduce(expr.op, *args)
        return _operator(graph, expr, *args)

    width, special = 8 * graph.dtype.itemsize, ("max", "min", "sigmoid")
    roots = fold(in_primitives(program, width, special), _in_standard)
    (result,) = fold(roots, step, dict(zip(program.arguments, arguments, strict=True)))
    return result if roots[0].varies else graph.Expand(result, graph.Shape(arguments[0]))


def _operator(g: Graph, expr: Expr, *args: Value) -> Value:
    if expr.op == "ne":
        return g.Not(g.Equal(*args))
    if expr.op == "arctan":
        return _arctan(g, *args)
    if expr.op in ("max", "min") and (expr.args[1].op != "const" or math.isnan(expr.args[1].attr)):
        x, bound = args  # a NaN is passed over in the bound, and kept in x
        return g.Where((g.Greater if expr.op == "max" else g.Less)(bound, x), bound, x)
    return g.node(_OPERATORS.get(expr.op, expr.op.capitalize()), *args)


def _arctan(g: Graph, x: Value) -> Value:
    """ONNX Runtime has it for float32 only. The tangent of what that misses is as good as it."""
    if g.dtype == np.float32:
        return g.Atan(x)
    x = g.Clip(x, -1e30, 1e30)
    angle = g.cast(g.Atan(g.cast(x, np.float32)), g.dtype)
    sin, cos = g.Sin(angle), g.Cos(angle)
    return g.Add(angle, g.Div(g.Sub(g.Mul(x, cos), sin), g.Add(cos, g.Mul(x, sin))))


def _log1p(x: Expr) -> Expr:
    """The quotient undoes the rounding of 1 + x."""
    rounded = 1 + x
    corrected = ops.log(rounded) * (x / (rounded - 1))
    return where((rounded == 1) | (x == math.inf), x, corrected)


def _arcsinh(x: Expr) -> Expr:
    size = abs(x)
    near = _log1p(size + size * size / (1 + ops.sqrt(1 + size * size)))
    result = where(size > 2.0**30, ops.log(size) + math.log(2), near)
    return where(x < 0, -result, result)


_MISSING: dict[str, Callable[..., Expr]] = {
    "log1p": _log1p,
    "sigmoid": lambda x: 1 / (1 + ops.exp(-x)),  # runtimes' own loses small values' digits
    "expm1": lambda x: ops.tanh(0.5 * x) * (ops.exp(x) + 1),
    "arcsinh": _arcsinh,
    "logaddexp": lambda a, b: ops.at_least(a, b) + _log1p(ops.exp(-abs(where(a == b, 0, a - b)))),
}


def _in_standard(expr: Expr, *args: Expr) -> Expr:
    return _MISSING[expr.op](*args) if expr.op in _MISSING else rebuilt(expr, *args)
