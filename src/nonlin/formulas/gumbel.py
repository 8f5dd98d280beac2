"""The two steps of Gumbel-softmax: adding the noise, and picking the largest entry."""

from __future__ import annotations

import math

from nonlin.expr import ops
from nonlin.expr.formula import Formula
from nonlin.expr.graph import lift, node
from nonlin.expr.ops import POSITION, row_max, where
from nonlin.expr.program import RANDOM, Program
from nonlin.formulas.rows import Options, X, row_formula

# The centres of 2²³ equal steps are exact in float32, and none of them is 0 or 1.
_UNIFORM = (node("convert", RANDOM >> 9) + 0.5) * 2.0**-23

PERTURB = Program("gumbel noise", (X,), (X - ops.log(-ops.log(_UNIFORM)),), nan_sources=())


def _straight_through() -> Formula:
    options, top = Options(scaled=True), row_max(X)
    signature = options.signature("gumbel_softmax")
    soft = row_formula("softmax", options).apply(signature.leaves)
    first = -row_max(where((top == X) & (top > -math.inf), -POSITION, -math.inf))
    return Formula(signature, lift(first == POSITION) + (soft - ops.stop_gradient(soft)))


STRAIGHT_THROUGH = _straight_through()
"""1 at the first largest entry of a row and 0 elsewhere, with the derivatives of softmax."""
