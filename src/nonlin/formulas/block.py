"""Bias, activation, dropout and gradient clipping, composed into one program each way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nonlin.expr import ops
from nonlin.expr.autodiff import clipped
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr, node
from nonlin.expr.program import DY, RANDOM, Program

LEVELS = 2**24  # The top 24 bits of a random word, which every float32 device compares alike.
LEVEL = node("convert", RANDOM >> 8)

BIAS, CLIP = ops.parameter("(bias)"), ops.parameter("(error_clip)")
CUT, GAIN = ops.parameter("(p)"), ops.parameter("(gain)")


def dropout_arguments(p: float, scaled: bool) -> tuple[float, float]:
    """Return the values of CUT and GAIN for the rate `p`."""
    return float(math.ceil(p * LEVELS)), 1 / (1 - p) if scaled and p < 1 else 1.0


def dropped(value: Expr) -> Expr:
    """Return `value` where the element is kept, and 0 where it is dropped."""
    return ops.where(LEVEL >= CUT, value, 0)


class Parts(NamedTuple):
    """What a block has besides its activation."""

    bias: bool
    dropout: bool
    clip: bool

    @property
    def leaves(self) -> tuple[Expr, ...]:
        return (*[BIAS] * self.bias, *[CUT, GAIN] * self.dropout, *[CLIP] * self.clip)


_X = ops.input("x")
DROPOUT = Program("dropout", (_X, CUT, GAIN), (dropped(_X * GAIN),), nan_sources=())
UNSCALED_DROPOUT = Program("dropout", (_X, CUT, GAIN), (dropped(_X),), nan_sources=())
"""Dropout with a gain of 1, which keeps every bit of the values that it keeps."""


def forward(formula: Formula, parts: Parts) -> Program:
    """Build the program that takes x, the leaves of `parts`, then the formula's parameters."""
    activated = _activated(formula, parts)
    (y,), (z,) = activated.source, activated.nan_sources
    return replace(
        activated,
        results=(dropped(y * GAIN) if parts.dropout else y,),
        nan_sources=(dropped(z) if parts.dropout else z,),
        cotangent_limit=CLIP if parts.clip else None,
    )


def backward(formula: Formula, parts: Parts, wrt: Sequence[int]) -> Program:
    """Build the program that takes x, dy, the leaves of `parts`, then the parameters.

    It gives a gradient for each position in `wrt`. The cotangent is clipped and scaled before it
    meets the slope, so the bits are those that separate calls would give.
    """
    activated = _activated(formula, parts)
    x, *rest = activated.arguments
    dy = clipped(DY, CLIP) if parts.clip else DY
    wanted = [max(position - 1, 0) for position in wrt]
    gradients = activated.gradients(wanted, {0: dy * GAIN if parts.dropout else dy})
    return Program(
        f"{activated.name}.backward",
        (x, DY, *rest),
        tuple(map(dropped, gradients)) if parts.dropout else gradients,
        dict(enumerate(wrt)),
        nan_sources=forward(formula, parts).nan_sources,
    )


def _activated(formula: Formula, parts: Parts) -> Program:
    """Build the block up to its dropout."""
    x, *parameters = formula.signature.leaves
    z = x + BIAS if parts.bias else x
    arguments, y = (x, *parts.leaves, *parameters), formula.apply([z, *parameters])
    return Program(f"fused {formula.name}", arguments, (y,), nan_sources=(z,))
