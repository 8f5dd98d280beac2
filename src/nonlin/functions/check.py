"""Measures how accurate a formula is as written, against the same formula in float64."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nonlin.engine.arrays import Array
from nonlin.functions.activation import Activation
from nonlin.functions.registry import elementwise


@dataclass(frozen=True)
class Accuracy:
    """The worst float32 error that was found, and the inputs that gave NaN without being NaN."""

    ulps: float
    input: float
    got: float
    expected: float
    conditioned_ulps: float  # the worst after allowing for one ULP of change in the input
    nan_inputs: Array  # nearest to 0 first

    def __str__(self) -> str:
        text = (
            f"worst error {self.ulps:.3g} ULP at x = {self.input:.9g} (gives {self.got:.9g}, "
            f"not {self.expected:.9g}); {self.conditioned_ulps:.3g} allowing for x's own rounding"
        )
        if not self.nan_inputs.size:
            return text
        return f"{text}; NaN at {self.nan_inputs.size} inputs, first x = {self.nan_inputs[0]:.9g}"


@dataclass(frozen=True, repr=False)
class Report:
    name: str
    value: Accuracy
    slope: Accuracy

    def __repr__(self) -> str:
        return f"{self.name}\n  value: {self.value}\n  slope: {self.slope}"


def check(act: str | Activation, /, **parameters: Any) -> Report:
    """An activation's worst float32 error and its input, and any NaN that it makes itself.

    It tries the value and the slope at about a million inputs, from the smallest to infinity.
    """
    function, x = elementwise(act).with_defaults(**parameters), _inputs()
    return Report(function.name, _measure(function, x), _measure(function.grad, x))


def _inputs() -> Array:
    everywhere = np.arange(0, 0x7F800000, 4099, dtype=np.uint32).view(np.float32)
    kinks = np.arange(257, dtype=np.float32) / 8
    near_kinks = [np.nextafter(kinks, np.float32(side)) for side in (0, np.inf)]
    usual = np.linspace(0, 32, 2**16 - 1, dtype=np.float32)
    ends = np.array([np.finfo(np.float32).max, np.inf], np.float32)
    sizes = np.unique(np.concatenate([everywhere, kinks, *near_kinks, usual, ends]))
    return np.stack([sizes, -sizes], axis=1).ravel()


def _measure(function: Activation, x: Array) -> Accuracy:
    wide = x.astype(np.float64)
    got, expected = function(x), function(wide)
    with np.errstate(all="ignore"):
        miss = np.abs(got - expected)
        excused = (got == expected.astype(np.float32)) & np.isinf(got)
        miss[excused | ~(miss >= np.finfo(np.float32).tiny)] = 0  # NaN is reported apart
        ulps = miss / _spacing(expected)
        sensitivity = np.nan_to_num(np.abs(function.grad(wide)) * _spacing(wide))
        conditioned = np.nan_to_num(miss / (_spacing(expected) + sensitivity), posinf=np.inf)
    worst = ulps.argmax()
    found = (ulps[worst], x[worst], got[worst], expected[worst], conditioned.max())
    error, at, value, truth, conditioned_error = map(float, found)
    return Accuracy(error, at, value, truth, conditioned_error, x[np.isnan(got)])


def _spacing(values: Array) -> Array:
    """Of float32, at float64 values."""
    limits = np.finfo(np.float32)
    sizes = np.clip(np.nan_to_num(np.abs(values)), limits.tiny, limits.max)
    spacing: Array = np.ldexp(1.0, np.frexp(sizes)[1] - 24)
    return spacing
