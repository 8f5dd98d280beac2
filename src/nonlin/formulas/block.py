"""Bias, activation, dropout and gradient clipping, composed into one program each way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from nonlin.expr import ops
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr, node
from nonlin.expr.program import DY, RANDOM, Program

_LEVELS = 2**24  # of a random word's top bits, which every float32 device compares alike

BIAS, CLIP = ops.parameter("(bias)"), ops.parameter("(error_clip)")
CUT, GAIN = ops.parameter("(p)"), ops.parameter("(gain)")


def dropout_arguments(p: float, scaled: bool) -> tuple[float, float]:
    """The values of CUT and GAIN."""
    return float(math.ceil(p * _LEVELS)), 1 / (1 - p) if scaled and p < 1 else 1.0


def dropped(value: Expr) -> Expr:
    """`value` where the element is kept, and 0 where it is dropped."""
    return ops.where(node("convert", RANDOM >> 8) >= CUT, value, 0)


class Parts(NamedTuple):
    """What a block has besides its activation."""

    bias: bool
    dropout: bool
    clip: bool

    @property
    def leaves(self) -> tuple[Expr, ...]:
        return (*[BIAS] * self.bias, *[CUT, GAIN] * self.dropout, *[CLIP] * self.clip)


_X = ops.input("x")
DROPOUT = Program("dropout", (_X, CUT, GAIN), (dropped(_X * GAIN),))
UNSCALED_DROPOUT = Program("dropout", (_X, CUT, GAIN), (dropped(_X),))  # keeps every bit


def forward(formula: Formula, parts: Parts) -> Program:
    """Takes x, the leaves of `parts`, then the formula's parameters.

    It does not read CLIP, but takes it so that a framework's autograd knows of it.
    """
    x, *parameters = formula.signature.leaves
    y = formula.apply([x + BIAS if parts.bias else x, *parameters])
    result = dropped(y * GAIN) if parts.dropout else y
    return Program(f"fused {formula.name}", (x, *parts.leaves, *parameters), (result,))


def backward(formula: Formula, parts: Parts, wrt: Sequence[int]) -> Program:
    """Takes x, dy, the leaves of `parts`, then the parameters. `wrt` picks among those."""
    x, *parameters = formula.signature.leaves
    arguments = (x, DY, *parts.leaves, *parameters)
    z = x + BIAS if parts.bias else x
    dy = ops.at_most(ops.at_least(DY, -CLIP), CLIP) if parts.clip else DY

    def gradient(position: int) -> Expr:
        # The bias has the slope of x, which is the formula's leaf 0.
        slope = formula.slope(max(position - 1 - len(parts.leaves), 0), [z, *parameters])
        value = ops.keep_nan(ops.chain(dy * GAIN if parts.dropout else dy, slope), [z])
        return dropped(value) if parts.dropout else value

    results = tuple(map(gradient, wrt))
    return Program(f"fused {formula.name}.backward", arguments, results, dict(enumerate(wrt)))
