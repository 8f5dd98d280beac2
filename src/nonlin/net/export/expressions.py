"""Writes any program in ONNX's standard operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.ops import where
from nonlin.expr.passes import Passes
from nonlin.expr.program import Program
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.walk import fold, ordered, rebuilt
from nonlin.interop.primitives import in_primitives
from nonlin.net.errors import ConfigError
from nonlin.net.export.fused_operators import FUSED, with_fused_operators
from nonlin.net.export.graph import Graph, Value
from nonlin.net.export.recording import Constant, Evaluation, Matrix
from nonlin.net.export.segments import Segments

# Any other operation has its operator's name, but for the capital.
_OPERATORS = {"lt": "Less", "le": "LessOrEqual", "eq": "Equal", "isnan": "IsNaN"}
_NATIVE = ("max", "min", "sigmoid")


def evaluated(
    g: Graph,
    evaluation: Evaluation,
    operand: Callable[[Matrix | Constant], Value],
    segments: Segments | None,
) -> list[Value]:
    """Return the results as matrices. Reductions run down `segments`, or else along each row."""
    width, sources = evaluation.width, evaluation.sources
    arrays = {leaf: x for leaf, x in sources.items() if not isinstance(x, int | float)}
    batched = {leaf for leaf, x in arrays.items() if isinstance(x, Matrix)}
    if not batched:
        raise ConfigError("it computes rows from nothing but constants")
    wide = {leaf for leaf, x in arrays.items() if getattr(x, "width", width) == width}
    roots = _in_operators(evaluation, g.dtype, wide & batched)
    per_element = Passes.of(roots, wide).per_element

    def stretched(expr: Expr, value: Value, columns: int) -> Value:
        """Broadcast a value that lacks the batch's rows or the row's columns."""
        if not batched.isdisjoint(ordered([expr])) and (columns == 1 or expr in per_element):
            return value
        rows = g.length(operand(next(x for x in arrays.values() if isinstance(x, Matrix))))
        return g.Expand(value, g.Concat(rows, [columns], axis=0))

    def step(expr: Expr, *args: Value) -> Value:
        if expr in arrays:
            return operand(arrays[expr])
        if expr.op == "const":
            return g.constant(bool(expr.attr) if expr.type == "bool" else expr.attr)
        if expr is ops.POSITION:
            return g.constant(np.arange(width, dtype=g.dtype))
        if expr.op not in REDUCTIONS:
            return _operator(g, expr, *args)
        name, terms = REDUCTIONS[expr.op].name, stretched(expr.args[0], args[0], width)
        if segments:
            return segments.spread(getattr(segments, name)(terms))
        return g.node(f"Reduce{name.capitalize()}", terms, [1])

    columns = [count for _, count in evaluation.results]
    return list(map(stretched, roots, fold(roots, step), columns))


def _in_operators(evaluation: Evaluation, dtype: np.dtype[Any], whole: set[Expr]) -> list[Expr]:
    """Rewrite the results so that each node is one operator. `whole` has the full matrices."""
    roots: Sequence[Expr] = [value for value, _ in evaluation.results]
    numbers = {leaf: x for leaf, x in evaluation.sources.items() if isinstance(x, int | float)}
    if not evaluation.down_sequences:
        roots = with_fused_operators(roots, numbers, dtype, whole)
        numbers[ops.LENGTH] = evaluation.width
    program = Program("", (), tuple(roots), fixed=numbers)
    return fold(in_primitives(program, 8 * dtype.itemsize, _NATIVE), _in_standard)


def _operator(g: Graph, expr: Expr, *args: Value) -> Value:
    if expr.op in FUSED:
        return g.node(FUSED[expr.op].operator, *args, **FUSED[expr.op].attributes)
    if expr.op == "ne":
        return g.Not(g.Equal(*args))
    if expr.op == "remainder":
        return g.Mod(*args, fmod=1)
    if expr.op == "arctan":
        return _arctan(g, *args)
    if expr.op in ("max", "min") and (expr.args[1].op != "const" or math.isnan(expr.args[1].attr)):
        x, bound = args  # a NaN is passed over in the bound, and kept in x
        return g.Where((g.Greater if expr.op == "max" else g.Less)(bound, x), bound, x)
    return g.node(_OPERATORS.get(expr.op, expr.op.capitalize()), *args)


def _arctan(g: Graph, x: Value) -> Value:
    """ONNX Runtime has `Atan` only for float32, so one Newton step refines that in float64."""
    if g.dtype == np.float32:
        return g.Atan(x)
    x = g.Clip(x, -1e30, 1e30)
    angle = g.cast(g.Atan(g.cast(x, np.float32)), g.dtype)
    sin, cos = g.Sin(angle), g.Cos(angle)
    return g.Add(angle, g.Div(g.Sub(g.Mul(x, cos), sin), g.Add(cos, g.Mul(x, sin))))


def _log1p(x: Expr) -> Expr:
    """ONNX has no log1p. The quotient x / ((1 + x) - 1) undoes the rounding of 1 + x."""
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
    "sigmoid": lambda x: 1 / (1 + ops.exp(-x)),  # ONNX Runtime's own is inaccurate near 0
    "expm1": lambda x: ops.tanh(0.5 * x) * (ops.exp(x) + 1),
    "arcsinh": _arcsinh,
    "logaddexp": lambda a, b: ops.at_least(a, b) + _log1p(ops.exp(-abs(where(a == b, 0, a - b)))),
}


def _in_standard(expr: Expr, *args: Expr) -> Expr:
    return _MISSING[expr.op](*args) if expr.op in _MISSING else rebuilt(expr, *args)
