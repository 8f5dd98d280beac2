"""Derives the slopes by a formula's other arguments from the surrogate slope that it was given.

A surrogate for a hard step H(u) says what H′ is taken to be. In a spiking neuron u = x − threshold,
so the threshold's slope is the surrogate's, negated. The derived slope would be 0, and the
threshold would never train.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nonlin.engine.arrays import Array
from nonlin.engine.elementwise import Elementwise
from nonlin.expr import ops
from nonlin.expr.derivatives import derivative
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program
from nonlin.expr.walk import fold, ordered, rebuilt

# The operations that jump, each with its u as a function of its arguments.
_STEPS: dict[str, Callable[..., Expr]] = {
    "lt": operator.sub,
    "le": operator.sub,
    "floor": operator.pos,
    "fmod": operator.truediv,
}
_SAMPLES = 1024
_TOLERANCE = 1e-6  # A given slope that differs by more than this is a surrogate.


def with_surrogate_slopes(formula: Formula) -> Formula:
    """Give or refuse a slope for each argument that moves a step whose slope is a surrogate."""
    leaves = formula.signature.leaves
    slopes = [*formula.given_slopes, *[None] * (len(leaves) - len(formula.given_slopes))]
    given = {leaf: slope for leaf, slope in zip(leaves, slopes, strict=True) if slope is not None}
    steps = _steps(formula.body) if given and not formula.refused_slopes else []
    moving = [i for i, x in enumerate(leaves) if x not in given and _moved_by(x, steps)]
    if not moving:
        return formula
    surrogates = [x for x in given if _differ(formula, given[x], derivative(formula.body, x))]
    refused = []
    for index in moving:
        leaf = leaves[index]
        shared = [x for x in surrogates if set(_moved_by(x, steps)) & set(_moved_by(leaf, steps))]
        if not shared:
            continue
        x = shared[0]
        ratio, *others = (derivative(u, leaf) / derivative(u, x) for u in _moved_by(x, steps))
        if any(_differ(formula, ratio, other) for other in others):
            refused.append(index)
        else:
            through_step = given[x] - derivative(formula.body, x)
            slopes[index] = derivative(formula.body, leaf) + ops.times(through_step, ratio)
    return replace(formula, given_slopes=tuple(slopes), refused_slopes=tuple(refused))


def moves_a_step(leaf: Expr, body: Expr) -> bool:
    """Return whether `leaf` decides where `body` may jump."""
    return bool(_moved_by(leaf, _steps(body)))


def _steps(body: Expr) -> list[Expr]:
    """List the values u at whose sign changes or whole numbers the body may jump."""

    def inlined(expr: Expr, *args: Expr) -> Expr:
        is_exact = expr.op == "call" and expr.attr.well_conditioned
        return expr.attr.expand(args) if is_exact else rebuilt(expr, *args)

    nodes = ordered(fold([body], inlined))
    return [_STEPS[x.op](*x.args) for x in nodes if x.op in _STEPS and x.args[0].type == "float"]


def _moved_by(leaf: Expr, steps: Sequence[Expr]) -> list[Expr]:
    return [u for u in steps if not derivative(u, leaf).equals(0)]


def _differ(formula: Formula, a: Expr, b: Expr) -> bool:
    """Compare two expressions at inputs of all usual sizes, with the default parameters."""
    if a is b:
        return False
    signature, rng = formula.signature, np.random.default_rng(0)
    defaults = [float(value) for value in signature.flatten({})]
    centres = rng.choice([0.0, *defaults], (len(signature.inputs), _SAMPLES))
    inputs = centres + rng.standard_normal(centres.shape) * 10 ** rng.uniform(-4, 1, centres.shape)
    both = Elementwise(Program(signature.name, signature.leaves, (a, b)))
    values: Sequence[Array] = both(*inputs, *defaults)
    with np.errstate(all="ignore"):
        return bool((abs(values[0] - values[1]) > _TOLERANCE * (1 + abs(values[1]))).any())
