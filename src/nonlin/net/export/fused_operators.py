"""Finds the parts of an expression that ONNX has a single operator for.

Runtimes have a tuned kernel for each of these operators. They are found by comparing graphs, so it
does not matter which layer or which user's formula an expression came from.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nonlin.expr.graph import Expr, lift, node
from nonlin.expr.passes import Passes
from nonlin.expr.program import Program, forward
from nonlin.expr.walk import fold, ordered, rebuilt
from nonlin.formulas.catalogue import FORMULAS
from nonlin.formulas.rows import row_formula


class Fused(NamedTuple):
    operator: str
    program: Program
    """What the operator computes, from the program's first argument."""
    attributes: Mapping[str, Any] = {}
    in_float64: bool = False


FUSED = {
    "(relu)": Fused("Relu", forward(FORMULAS["relu"])),
    "(gelu)": Fused("Gelu", forward(FORMULAS["gelu"])),
    "(gelu_tanh)": Fused("Gelu", forward(FORMULAS["gelu_tanh"]), {"approximate": "tanh"}),
    "(softmax)": Fused("Softmax", forward(row_formula("softmax")), in_float64=True),
    "(log_softmax)": Fused("LogSoftmax", forward(row_formula("log_softmax")), in_float64=True),
}
"""By the `op` of the node that stands for the operator."""


def with_fused_operators(
    roots: Sequence[Expr], numbers: Mapping[Expr, float], dtype: Any, whole: Collection[Expr]
) -> list[Expr]:
    """Replace each match whose argument is a full matrix, as the leaves in `whole` are."""
    roots = fold(roots, rebuilt, {leaf: lift(value) for leaf, value in numbers.items()})
    full = Passes.of(roots, whole).per_element
    usable = {op: each for op, each in FUSED.items() if each.in_float64 or dtype == np.float32}
    new: dict[Expr, Expr] = {}
    for expr in ordered(roots):
        found = ((op, _argument(each.program, expr)) for op, each in usable.items())
        fused = [node(op, new[x]) for op, x in found if x is not None and x in full]
        new[expr] = fused[0] if fused else rebuilt(expr, *(new[arg] for arg in expr.args))
    return [new[root] for root in roots]


def _argument(program: Program, expr: Expr) -> Expr | None:
    """Return the x for which `expr` is the program's result at x, if there is one."""
    matched: dict[Expr, Expr] = {}
    x, pairs = program.arguments[0], [(program.results[0], expr)]
    while pairs:
        pattern, given = pairs.pop()
        if pattern not in matched and pattern is not x:
            alike = len(pattern.args) == len(given.args)
            if not alike or rebuilt(pattern, *given.args) is not given:
                return None
            pairs += zip(pattern.args, given.args, strict=True)
        if matched.setdefault(pattern, given) is not given:
            return None
    return matched.get(x)
