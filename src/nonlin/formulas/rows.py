"""softmax and its relatives, as elementwise expressions around reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from nonlin.expr import ops
from nonlin.expr.autodiff import DY, OUTPUT, Rule
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr, lift
from nonlin.expr.ops import decay, row_max, row_sum, where
from nonlin.expr.signature import Signature
from nonlin.formulas.thresholds import entmax15_threshold, sparsemax_threshold

X = ops.input("x")
MASK, SCALE, BIAS = ops.parameter("where"), ops.parameter("scale"), ops.parameter("bias")
LAST = ops.parameter("(last key)")
"""In causal attention, the position of the last key that the row's query may see."""

_MAX_LENGTH = 2.0**63


class Options(NamedTuple):
    """Which optional arguments a call has. A kernel pays only for those."""

    masked: bool = False
    causal: bool = False
    scaled: bool = False
    biased: bool = False

    def signature(self, name: str) -> Signature:
        defaults = [(MASK, 1.0), (LAST, math.inf), (SCALE, 1.0), (BIAS, 0.0)]
        present = (pair for pair, given in zip(defaults, self, strict=True) if given)
        return Signature(name, ("x",), {leaf.attr: value for leaf, value in present})


class Row:
    """A row, measured from its top entry so that nothing overflows."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.counts = MASK != 0 if options.masked else lift(True, "bool")
        if options.causal:
            visible = ops.POSITION <= LAST
            self.counts = self.counts & visible if options.masked else visible
        self.scale = SCALE if options.scaled else lift(1)
        # Scaling comes after the subtraction, which is exact for the entries that matter.
        # Halving keeps that difference finite, and the sign decides which entry is on top.
        x = X * where(SCALE < 0, -0.5, 0.5) if options.scaled else X
        x = where(self.counts, x, -math.inf)
        self.top = row_max(x)
        # Entries at +inf tie for the top. Those at -inf never do, so such a row has no weight.
        self.reference = where(self.top == -math.inf, 0, self.top)
        self.on_top = x == self.reference
        self.lag = where(self.on_top, 0, x - self.reference)
        if options.scaled:
            self.top, self.lag = _stretched(self.top), _stretched(self.lag)
        self.weight = decay(self.lag)

    @property
    def share(self) -> Expr:
        """The factor that turns a weight into a probability."""
        total = row_sum(self.weight)
        return where(total == 0, 0, 1 / total)

    @property
    def log_total(self) -> Expr:
        """The log of the total weight, or 0 if there is none.

        The top entries are summed apart from the rest, so that a small rest is not rounded away.
        """
        excess = row_sum(where(self.on_top, 0, self.weight)) + (row_sum(self.on_top) - 1)
        return log_of_one_plus(excess)

    @property
    def probabilities(self) -> Expr:
        """softmax as a call, which has derivatives of any order."""
        softmax = row_formula("softmax", self.options)
        return softmax.apply(softmax.signature.leaves)

    def masked(self, value: Expr, otherwise: float = 0) -> Expr:
        return where(self.counts, value, otherwise)


def log_of_one_plus(excess: Expr) -> Expr:
    """ln(1 + excess), for an excess of weight that is negative only in a row with no weight."""
    return ops.log1p(ops.saturate(excess, 0, _MAX_LENGTH))


def weighed(weight: Expr, value: Expr) -> Expr:
    """A product that is 0 for a weight of 0, even if the value is infinite."""
    return where(weight == 0, 0, weight * value)


def _stretched(half: Expr) -> Expr:
    return where((half == 0) | (abs(half) == math.inf), half, half * abs(SCALE) * 2)


def _softmax(row: Row) -> tuple[Expr, Rule]:
    def gradient(y: Expr, mean: Expr) -> Expr:
        """y(dy - mean). Halving keeps that difference finite, and exact where it cancels."""
        return row.masked(weighed(y + y, DY * 0.5 - mean * 0.5) * row.scale)

    # The weights sum to at most the row's length, so Σ weight·dy can overflow. A second sum, scaled
    # by 2⁻⁶³, then replaces it. Adding 1 to each scaled term avoids subnormals, and is negligible
    # whenever that sum is used.
    term = weighed(row.weight, row.masked(DY) if row.options.causal else DY)
    total, shrunk = row_sum(term), row_sum(term * (1 / _MAX_LENGTH) + 1)
    mean = where(abs(total) < math.inf, total * row.share, shrunk * (row.share * _MAX_LENGTH))
    y, output = row.weight * row.share, row.masked(OUTPUT)
    return row.masked(y), Rule(gradient(output, row_sum(weighed(output, DY))), gradient(y, mean))


def _log_softmax(row: Row) -> tuple[Expr, Rule]:
    total = row_sum(row.masked(DY))
    top = row_max(row.masked(ops.at_most(0, OUTPUT), -math.inf))  # `at_most` turns a NaN into 0.
    smooth = where(top == -math.inf, 0, (DY - decay(OUTPUT) * total) * row.scale)
    direct = where(row.share == 0, 0, (DY - row.weight * (total * row.share)) * row.scale)
    rule = Rule(row.masked(smooth), row.masked(direct))
    return row.masked(row.lag - row.log_total, -math.inf), rule


def _logsumexp(row: Row) -> tuple[Expr, Rule]:
    forms = (row.probabilities, row.weight * row.share)
    smooth, direct = (row.masked(weighed(y, DY) * row.scale) for y in forms)
    return row.top + row.log_total, Rule(smooth, direct, per_row=True)


def _sparsemax(row: Row) -> tuple[Expr, Rule]:
    def gradient(y: Expr) -> Expr:
        # Each term is divided first, so that the mean of a huge dy does not overflow.
        mean = row_sum(where(y == 0, 0, DY * (1 / ops.at_least(row_sum(y > 0), 1))))
        return where(y > 0, (DY - mean) * row.scale, ops.stop_gradient(y))

    y = row.masked(ops.at_least(row.lag - sparsemax_threshold(row.lag), 0))
    return y, Rule(gradient(row.masked(OUTPUT)), gradient(y))


def _entmax15(row: Row) -> tuple[Expr, Rule]:
    def gradient(root: Expr) -> Expr:
        total = row_sum(root)
        mean = row_sum(weighed(root * where(total == 0, 0, 1 / total), DY))
        return row.masked(weighed(root + root, DY * 0.5 - mean * 0.5) * row.scale)

    half = ops.at_least(row.lag * 0.5, -1)
    root, output = row.masked(ops.at_least(half - entmax15_threshold(half), 0)), row.masked(OUTPUT)
    return root * root, Rule(gradient(where(output == 0, 0, ops.sqrt(output))), gradient(root))


_DEFINITIONS: dict[str, Callable[[Row], tuple[Expr, Rule]]] = {
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "sparsemax": _sparsemax,
    "entmax15": _entmax15,
}


def row_formula(name: str, options: Options | None = None, keepdims: bool = True) -> Formula:
    """Return the formula of one of the functions, with the given optional arguments."""
    return _row_formula(name, options or Options(), keepdims)


@cache
def _row_formula(name: str, options: Options, keepdims: bool) -> Formula:
    signature = options.signature(name)
    if not keepdims:
        return Formula(signature, ops.squeeze(row_formula(name, options).apply(signature.leaves)))
    if options.biased:
        plain = row_formula(name, options._replace(scaled=False, biased=False))
        scale = where((SCALE == 0) & (abs(X) == math.inf), 1, SCALE)  # An infinity stays one.
        logits = (X * scale if options.scaled else X) + BIAS
        return Formula(signature, plain.apply([logits, *plain.signature.leaves[1:]]))
    body, rule = _DEFINITIONS[name](Row(options))
    return Formula(
        signature,
        body,
        rule=rule,
        well_conditioned=name != "logsumexp",
        may_flush=name == "softmax" and not options.scaled,  # A huge scale makes tiny inputs count.
    )
