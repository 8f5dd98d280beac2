"""The preparation of a data layer's numbers, and the target's units, as steps in float32."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nonlin.expr import ops
from nonlin.expr.graph import Expr, combine
from nonlin.net.data.learning import YEAR, Learned
from nonlin.net.export.recording import Constant, Evaluation, Matrix
from nonlin.net.export.steps import Steps, Vector, as_float32
from nonlin.net.layers.data import DataOptions

_X, _MEAN, _SCALE, _REST, _FILL = map(ops.input, ["x", "mean", "scale", "rest", "fill"])
_CYCLE = 400  # years, which make a whole number of days


def prepared(
    steps: Steps, options: DataOptions, learned: Learned, markers: Sequence[float], x: Vector
) -> Matrix:
    """Do what `predict` does to the numbers `x`, in which each of `markers` stands for a gap.

    The mean is subtracted in two parts, so that a large one costs no accuracy. The division lies
    between them, or a shader compiler would add them up first.
    """
    raw = _X
    for marker in markers:
        raw = ops.where(combine("eq", _X, marker), math.nan, raw)
    parts = [Matrix(part, part.width) for part in _run(steps, x, _encoded(raw, options), {})]
    x = steps.join(parts) if len(parts) > 1 else parts[0].value
    value, constants, mean, scale = _X, {}, np.array(0.0), np.array(1.0)
    if learned.mean is not None:
        mean, scale = np.array(learned.mean), np.array(learned.scale)
        constants = {_MEAN: mean, _SCALE: scale, _REST: (mean - as_float32(mean)) / scale}
        value = (_X - _MEAN) / _SCALE - _REST
    if (fill := learned.fill or options.fill) is not None:
        constants[_FILL] = (np.array(fill) - mean) / scale
        value = ops.where(ops.isnan(_X), _FILL, value)
    return Matrix(_run(steps, x, [value], constants)[0], x.width)


def restored(steps: Steps, y: Vector, mean: np.ndarray, scale: np.ndarray) -> Vector:
    """Undo the standardisation of the target that `y` predicts."""
    return _run(steps, y, [_X * _SCALE + _MEAN], {_MEAN: mean, _SCALE: scale})[0]


def _encoded(x: Any, options: DataOptions) -> list[Expr]:
    """Return the numbers of `learning.raw_numbers`. The time of year is exact for whole days."""
    if options.encoding == "gaps":
        return [ops.where(ops.isnan(x), 1, 0)]
    if options.encoding == "dates":
        return [x, x * _CYCLE % round(YEAR * _CYCLE) / _CYCLE, np.floor(x + 3) % 7, x % 1]
    return [x]


def _run(
    steps: Steps, x: Vector, results: Sequence[Expr], constants: Mapping[Expr, np.ndarray]
) -> list[Vector]:
    if len(results) == 1 and results[0] is _X:
        return [x]
    sources: dict[Expr, Matrix | Constant] = {_X: Matrix(x, x.width)}
    for leaf, values in constants.items():
        sources[leaf] = Constant(leaf.attr, np.broadcast_to(values, x.width))
    return steps.evaluate(Evaluation(x.width, sources, [(y, x.width) for y in results]))
