"""Compares a formula's slopes with finite differences of its value, in float64."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from nonlin.engine.arrays import Array
from nonlin.expr.autodiff import has_rule
from nonlin.expr.derivatives import derivative
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr
from nonlin.expr.walk import fold, ordered, rebuilt
from nonlin.functions.activation import Activation
from nonlin.functions.authoring import from_formula
from nonlin.functions.surrogates import moves_a_step

# Two steps, relative to the argument. The first suits most functions, and the second steep ones.
_STEPS = (2.0**-16, 2.0**-26)
_RELATIVE, _ABSOLUTE = 1e-4, 1e-7  # The second is a share of the formula's usual slope.
_ROUNDING = 2.0**-46  # What a float64 value may be off by, relative to its size.

Outcome = Literal["agrees", "disagrees", "a surrogate", "not given", "not finite"]


@dataclass(frozen=True)
class Comparison:
    """How one slope compares with the differences, and the sample where they are furthest apart."""

    outcome: Outcome
    share: float = 0.0
    """The share of the samples at which the slope disagrees."""

    sample: int = 0
    slope: float = np.nan
    difference: float = np.nan


class Call:
    """A formula with a value for each of its leaves. Axis 0 of each input counts the samples."""

    def __init__(self, formula: Formula, values: Sequence[Any]) -> None:
        # A step may cross the edge of a requirement, such as eps >= 0.
        self.formula, self.values = replace(formula, requires=None, output_requires=None), values
        self.activation: Activation = from_formula(self.formula)

    def results(self, values: Sequence[Any]) -> tuple[Array, ...]:
        results = self.activation(*self._arguments(values))
        return results if isinstance(results, tuple) else (results,)

    def gradient(self, values: Sequence[Any], cotangents: Sequence[Array], index: int) -> Array:
        """The gradient by the leaf at `index`."""
        signature, arguments = self.formula.signature, self._arguments(values)
        name = self.name(index).partition("[")[0]
        dy = tuple(cotangents) if len(cotangents) > 1 else cotangents[0]
        count = len(signature.inputs)
        found = self.activation.backward(*arguments[:count], dy, *arguments[count:], wrt=name)
        is_vector = isinstance(signature.defaults.get(name), tuple)
        return np.asarray(found[signature.positions(name).index(index)] if is_vector else found)

    def from_output(self, values: Sequence[Any], dy: Array) -> Array:
        (y,), (_, *parameters) = self.results(values), self._arguments(values)
        return np.asarray(self.activation.backward_from_output(y, dy, *parameters))

    def name(self, index: int) -> str:
        return str(self.formula.signature.leaves[index].attr)

    def _arguments(self, values: Sequence[Any]) -> list[Any]:
        """One value for each argument, where `values` has one for each coefficient of a vector."""
        signature = self.formula.signature
        groups = {
            name: [values[i] for i in signature.positions(name)] for name in signature.symbols
        }
        return [
            tuple(group) if isinstance(signature.defaults.get(name), tuple) else group[0]
            for name, group in groups.items()
        ]


def compare(call: Call, index: int, *, from_output: bool = False) -> Comparison:
    """Compare the slope by the leaf at `index` with differences, at each of the call's samples."""
    if not _has_slope(call.formula, index):
        return Comparison("not given")
    if _is_surrogate(call.formula, index):
        return Comparison("a surrogate")
    plain = Call(_without_inner_surrogates(call.formula), call.values)
    rng = np.random.default_rng(index)
    batches = [_measure(plain, values, index, rng, from_output) for values in _batches(call, index)]
    slope, *estimates = (np.concatenate(part, axis=-1) for part in zip(*batches, strict=True))
    differences, doubts = estimates
    usual = np.nan_to_num(np.abs(differences[0]), posinf=0)
    allowed = doubts + _RELATIVE * np.abs(differences) + _ABSOLUTE * np.percentile(usual, 75)
    misses = np.abs(slope - differences)
    wrong = (misses > allowed).all(axis=0)
    if not np.isfinite(misses).any():
        return Comparison("not finite")
    if not wrong.any():
        return Comparison("agrees")
    is_flat = np.mean(np.abs(differences[0]) <= doubts[0]) > 0.99
    if is_flat and any(expr.op == "stop_gradient" for expr in ordered(call.formula.results)):
        return Comparison("a surrogate")
    worst = int(np.where(wrong, misses[0], -1).argmax())
    found = float(slope[worst]), float(differences[0, worst])
    return Comparison("disagrees", float(wrong.mean()), worst, *found)


def _batches(call: Call, index: int) -> Iterator[list[Any]]:
    """The samples, in calls that keep each sample's gradient apart from the others'."""
    count, values = len(call.formula.signature.inputs), list(call.values)
    if call.formula.reads_rows:
        for sample in range(len(values[0])):
            yield [x[sample] if i < count and np.ndim(x) > 1 else x for i, x in enumerate(values)]
    else:
        values[index] = np.broadcast_to(values[index], np.shape(values[0]))
        yield values


def _measure(
    call: Call, values: list[Any], index: int, rng: np.random.Generator, from_output: bool
) -> tuple[Array, Array, Array]:
    """The slope in a random direction, and for each step its difference and that one's doubt."""
    x, centre = np.asarray(values[index], np.float64), call.results(values)
    by_rows = call.formula.reads_rows
    total: Callable[[Any], Array] = (lambda v: np.sum(v)[None]) if by_rows else np.ravel
    is_plain = len(centre) == 1 and not by_rows
    weights = [np.asarray(1 + (not is_plain) * rng.uniform(-0.5, 0.5, y.shape)) for y in centre]
    direction = rng.uniform(-1, 1, x.shape) if by_rows and x.ndim else 1.0
    size = np.abs(x).max(initial=0) if by_rows else np.abs(x)
    size = np.where(size == 0, 1, size)

    def rise(step: Array) -> Array:
        moved = call.results([*values[:index], x + step * direction, *values[index + 1 :]])
        terms = [total(w * (y - y0)) for w, y, y0 in zip(weights, moved, centre, strict=True)]
        return np.asarray(sum(terms))

    noise = _ROUNDING * sum(total(np.abs(y)) for y in centre)
    differences, doubts = [], []
    for step in (relative * size for relative in _STEPS):
        width = np.ravel(step)
        right, left = rise(step) / width, -rise(-step) / width
        wide = (rise(2 * step) - rise(-2 * step)) / (4 * width)
        differences.append((right + left) / 2)
        # A kink or a jump sets the two sides apart, and a high derivative the two widths.
        doubts.append(np.abs(right - left) + np.abs(wide - differences[-1]) + noise / width)
    if from_output:
        gradient = call.from_output(values, weights[0])
    else:
        gradient = call.gradient(values, weights, index)
    return total(gradient * direction), np.array(differences), np.array(doubts)


def _has_slope(formula: Formula, index: int) -> bool:
    """A label has no slope, and nor has a step's position that a surrogate leaves open."""
    calls = [expr for expr in ordered(formula.results) if has_rule(expr)]
    fixed = set(ordered(arg for call in calls for arg in call.args[1:]))
    return index not in formula.refused_slopes and formula.signature.leaves[index] not in fixed


def _is_surrogate(formula: Formula, index: int) -> bool:
    """Whether the slope given for a leaf stands in for that of a hard step.

    It does if the value's own slope by that leaf is 0. It also does if the leaf moves a step that
    has such a surrogate by another leaf, as a quantiser's step size does.
    """
    pairs = zip(formula.signature.leaves, formula.given_slopes, strict=False)
    given = {leaf for leaf, slope in pairs if slope is not None and not slope.equals(0)}
    if (leaf := formula.signature.leaves[index]) not in given:
        return False
    body = _without_inner_surrogates(formula).body
    flat = {other for other in given if derivative(body, other).equals(0)}
    return leaf in flat or (bool(flat) and moves_a_step(leaf, body))


def _without_inner_surrogates(formula: Formula) -> Formula:
    """`formula`, with the slopes of the hard steps that it calls set back to their true 0."""

    def step(expr: Expr, *args: Expr) -> Expr:
        if expr.op == "call" and any(_is_surrogate(expr.attr, i) for i in range(len(args))):
            return _without_inner_surrogates(expr.attr).expand(args)
        return rebuilt(expr, *args)

    body, *further = fold(formula.results, step)
    return replace(formula, body=body, further_results=tuple(further))
