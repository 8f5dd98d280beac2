"""Checks a formula for NaNs of its own making and for wrong slopes, and measures its accuracy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nonlin.engine.arrays import Array
from nonlin.functions.activation import Activation
from nonlin.functions.differences import Call, Comparison, compare
from nonlin.functions.registry import get

_FLOAT32 = np.finfo(np.float32)
_ROW_LENGTH = 19
_SAMPLES, _ROWS = 2**18, 2**12  # for NaNs and errors
_DIFFERENCES, _ROW_DIFFERENCES = 2**12, 48
_DIFFERENCES_END = 1e4  # Further out, a step would pass over a sine's whole period.

Range = tuple[float, float]


@dataclass(frozen=True)
class Accuracy:
    """The worst float32 error against float64, and the inputs that gave NaN.

    An input is a number. For a row formula it is a row, and with several inputs it has one entry
    for each.
    """

    ulps: float
    input: Any
    got: float
    expected: float

    conditioned_ulps: float
    """The worst error after allowing for one ULP of change in the inputs."""

    nan_inputs: Array
    """The smallest come first."""

    def __str__(self) -> str:
        return (
            f"worst float32 error {self.ulps:.3g} ULP at {_shown(self.input)} (gives {self.got:.9g}"
            f", not {self.expected:.9g}); {self.conditioned_ulps:.3g} allowing for input rounding"
        )


@dataclass(frozen=True, repr=False)
class Report:
    """What `check` found. It is true if the formula passed."""

    name: str
    range: Range
    value: Accuracy

    slope: Accuracy
    """The accuracy of the gradient by the first input."""

    comparisons: dict[str, Comparison]
    """How the slope by each argument compares with differences of the value."""

    failures: tuple[str, ...]

    notes: tuple[str, ...]
    """Findings that do not fail the formula, such as a NaN outside the range."""

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        verdict = f"{self.name} {'passes' if self else 'FAILS'} on {list(self.range)}"
        agreeing = ", ".join(
            x for x, found in self.comparisons.items() if found.outcome == "agrees"
        )
        lines = [*self.failures, f"value: {self.value}", f"slope: {self.slope}", *self.notes]
        lines += [f"slopes that agree with differences: {agreeing}"] * bool(agreeing)
        return "\n  ".join([verdict, *lines])


def check(act: str | Activation, /, range: Range = (-10, 10), **values: Any) -> Report:
    """Test an activation on a range of inputs, and give a verdict.

    It fails if the value or a slope is NaN at finite float32 inputs, or if a slope disagrees with
    float64 differences of the value. A given slope passes as a surrogate if the derived one is 0
    almost everywhere. Rounding errors are reported in ULPs, and never fail a formula.

    Args:
        act: An activation or its name. It may have several inputs or results, or work along rows.
        range: The lowest and the highest input. Either may be infinite.
        **values: Parameters, and any input after the first that should be held at one number.

    Returns:
        A report to print. `bool(report)` is the verdict.

    Example:
        >>> assert nl.check(snake, range=(-100, 100), alpha=2.0)
    """
    function = get(act) if isinstance(act, str) else act
    if not isinstance(function, Activation):
        raise TypeError(f"check takes an activation that is a formula, or its name, not {act!r}")
    if "range" in function.defaults and np.ndim(range) == 0:  # It is the formula's own parameter.
        values, range = {**values, "range": range}, (-10, 10)
    held = {x: values.pop(x) for x in function.family.signature.inputs[1:] if x in values}
    with np.errstate(all="ignore"):
        return _report(_Sampler(function.with_defaults(**values), held), _validated(range))


def _validated(span: Any) -> Range:
    try:
        low, high = map(float, span)
    except (TypeError, ValueError):
        raise TypeError(f"range must be two numbers, not {span!r}") from None
    if not max(low, -float(_FLOAT32.max)) < min(high, float(_FLOAT32.max)):
        raise ValueError(f"range must rise, and hold float32 numbers, but it is {span!r}")
    return low, high


class _Sampler:
    """Makes calls of an activation on seeded inputs."""

    def __init__(self, function: Activation, held: dict[str, Any]) -> None:
        self.formula, _, parameters, _ = function.member
        self._parameters, self._held = self.formula.signature.flatten({**parameters, **held}), held
        self.varied = [i for i, x in enumerate(self.formula.signature.inputs) if x not in held]
        self._shape = np.broadcast_shapes(*map(np.shape, self._parameters))
        if self.formula.reads_rows and self._shape[-1:] in ((), (1,)):
            self._shape = (*self._shape[:-1], _ROW_LENGTH)

    @property
    def has_slope_from_output(self) -> bool:
        """Whether the output decides the slope, which for elu depends on the sign of alpha."""
        requirement, names = self.formula.output_requires, self.formula.signature.defaults
        if self.formula.slope_from_output is None or requirement is None:
            return self.formula.slope_from_output is not None
        given = dict(zip(names, map(np.asarray, self._parameters), strict=True))
        return bool(np.all(requirement.holds(*(given[name] for name in requirement.names))))

    def thorough(self, span: Range) -> Call:
        """Every scale, and the round numbers at which formulas have kinks and 0/0."""
        if self.formula.reads_rows:
            return self.random(span, _ROWS)
        points, rng = _points(span), np.random.default_rng(0)
        points = points[:: 1 + points.size * math.prod(self._shape) // 2**23]
        columns = [points]
        if len(self.varied) > 1:
            columns = [np.append(points, rng.permutation(points)) for _ in self.varied]
        spread = (np.multiply.outer(x, np.ones(self._shape, x.dtype)) for x in columns)
        return self._call(spread)

    def random(self, span: Range, count: int) -> Call:
        """Half of the samples cover the range evenly, and the others crowd towards 0."""
        low, high = np.clip(span, -_FLOAT32.max, _FLOAT32.max).astype(float)
        rng, near = np.random.default_rng(1), float(np.clip(0, low, high))
        count = max(
            count * (_ROW_LENGTH if self.formula.reads_rows else 1) // math.prod(self._shape), 8
        )
        shrunk = max(math.log2(high - low), 0) + 4
        scales = 2 ** (-rng.uniform(0, shrunk, count) * rng.integers(0, 2, count))
        scales = scales.reshape(-1, *[1] * len(self._shape))
        draws = (rng.uniform(low, high, (count, *self._shape)) for _ in self.varied)
        return self._call(near + (x - near) * scales for x in draws)

    def _call(self, columns: Iterator[Array]) -> Call:
        names = self.formula.signature.inputs
        inputs = [self._held[name] if name in self._held else next(columns) for name in names]
        return Call(self.formula, [*inputs, *self._parameters])


def _points(span: Range) -> Array:
    """The finite float32 inputs within `span`, smallest first."""
    low, high = np.clip(span, -_FLOAT32.max, _FLOAT32.max).astype(float)
    everywhere = np.arange(0, 0x7F800000, 0x7F800000 // _SAMPLES | 1, dtype=np.uint32).view(
        np.float32
    )
    kinks = np.arange(257, dtype=np.float32) / 8
    sizes = np.concatenate([everywhere, kinks, *(np.nextafter(kinks, side) for side in (0, 99))])
    even = np.linspace(low, high, _SAMPLES // 2).astype(np.float32)
    points = np.unique(np.concatenate([sizes, -sizes, even]))
    points = points[(low <= points.astype(float)) & (points.astype(float) <= high)]
    return np.asarray(points[np.argsort(np.abs(points), kind="stable")])


def _report(sampler: _Sampler, span: Range) -> Report:
    formula, call = sampler.formula, sampler.thorough(span)
    value, slope = (_accuracy(call, sampler.varied, part) for part in _value_and_slope(call))
    nans = {"the value": value.nan_inputs, f"the slope by {call.name(0)}": slope.nan_inputs}
    failures, notes, comparisons = [], [], {}
    near = np.clip(span, -_DIFFERENCES_END, _DIFFERENCES_END)
    smooth = sampler.random(
        (near[0], near[1]) if near[0] < near[1] else span,
        _ROW_DIFFERENCES if formula.reads_rows else _DIFFERENCES,
    )
    parameters = range(len(formula.signature.inputs), len(formula.signature.leaves))
    for index in (*sampler.varied, *parameters):
        comparisons[name := call.name(index)] = compare(smooth, index)
        if index and comparisons[name].outcome != "not given":
            nans[f"the slope by {name}"] = _nan_slopes(call, sampler.varied, index)
    if sampler.has_slope_from_output:
        comparisons[f"{call.name(0)} from the output"] = compare(smooth, 0, from_output=True)
    for what, inputs in nans.items():
        if len(inputs) and (what == "the value" or len(inputs) > len(value.nan_inputs)):
            failures.append(f"{what} is NaN at {len(inputs)} inputs, first at {_shown(inputs[0])}")
    for name, found in comparisons.items():
        if found.outcome == "disagrees":
            at = _inputs(smooth, sampler.varied, np.array([found.sample]))[0]
            failures.append(
                f"the slope by {name} is wrong at {found.share:.0%} of the inputs: at {_shown(at)} "
                f"it is {found.slope:.6g}, but differences give {found.difference:.6g}"
            )
        elif found.outcome != "agrees":
            notes.append(f"the slope by {name} is {found.outcome}")
    if not failures and (beyond := _first_nan_anywhere(sampler)) is not None:
        notes.append(f"outside the range, the value or the slope is NaN first at {_shown(beyond)}")
    return Report(formula.name, span, value, slope, comparisons, tuple(failures), tuple(notes))


Evaluation = Callable[[Sequence[Any]], Sequence[Array]]


def _value_and_slope(call: Call) -> tuple[Evaluation, Evaluation]:
    return call.results, partial(_slope, call, 0)


def _slope(call: Call, index: int, values: Sequence[Any]) -> list[Array]:
    """A row's cotangents vary, because a constant one is in the null space of every norm."""
    results = call.results(values)
    ramps = [
        np.linspace(1, 1 + call.formula.reads_rows, y.shape[-1], dtype=np.float32) for y in results
    ]
    cotangents = [
        np.broadcast_to(w, y.shape).astype(y.dtype) for w, y in zip(ramps, results, strict=True)
    ]
    return [call.gradient(values, cotangents, index)]


def _as(call: Call, dtype: type, varied: Sequence[int]) -> list[Any]:
    """The call's values, with its inputs rounded to float32 and then given `dtype`."""
    return [
        x.astype(np.float32).astype(dtype) if i in varied else x for i, x in enumerate(call.values)
    ]


def _flat(call: Call, results: Sequence[Array]) -> Array:
    """All results in one matrix, with a line for each row or else for each element."""
    count = len(call.values[0]) if call.formula.reads_rows else np.size(call.values[0])
    return np.concatenate([np.reshape(y, (count, -1)) for y in results], axis=1)


def _inputs(call: Call, varied: Sequence[int], samples: Array) -> Array:
    found = [_flat(call, [call.values[i]])[samples].astype(np.float32) for i in varied]
    stacked = np.stack([x if call.formula.reads_rows else x[:, 0] for x in found], axis=1)
    return stacked[:, 0] if len(varied) == 1 else stacked


def _where_nan(call: Call, varied: Sequence[int], results: Sequence[Array]) -> Array:
    inputs = _inputs(call, varied, np.flatnonzero(np.isnan(_flat(call, results)).any(axis=1)))
    sizes = np.abs(inputs).max(axis=tuple(range(1, inputs.ndim)), initial=0)
    return inputs[np.argsort(sizes, kind="stable")]


def _nan_slopes(call: Call, varied: Sequence[int], index: int) -> Array:
    values = _as(call, np.float32, varied)
    if index in varied or not call.formula.reads_rows:
        values[index] = np.broadcast_to(np.float32(values[index]), values[0].shape)
        return _where_nan(call, varied, _slope(call, index, values))
    # A row parameter's gradient is summed over all rows, so the first one stands for the culprit.
    (gradient,) = _slope(call, index, values)
    return _inputs(call, varied, np.arange(int(np.isnan(gradient).any())))


def _first_nan_anywhere(sampler: _Sampler) -> Any:
    call = sampler.thorough((-math.inf, math.inf))
    values = _as(call, np.float32, sampler.varied)
    results = [y for part in _value_and_slope(call) for y in part(values)]
    return next(iter(_where_nan(call, sampler.varied, results)), None)


def _accuracy(call: Call, varied: Sequence[int], evaluate: Evaluation) -> Accuracy:
    narrow, wide = evaluate(_as(call, np.float32, varied)), _as(call, np.float64, varied)
    got, expected = _flat(call, narrow), _flat(call, evaluate(wide))
    miss = np.abs(got - expected)
    overflows = (got == expected.astype(np.float32)) & np.isinf(got)
    miss[overflows | ~(miss >= _FLOAT32.tiny)] = 0  # A NaN is reported apart.
    rng, moves = np.random.default_rng(2), np.zeros_like(expected)
    for i in list(varied) * (4 if call.formula.reads_rows else 1):
        nudged = wide[i] + _spacing(wide[i]) * rng.choice([-1, 1], wide[i].shape)
        moved = _flat(call, evaluate([*wide[:i], nudged, *wide[i + 1 :]]))
        moves = np.fmax(moves, np.abs(moved - expected))
    ulps = miss / _spacing(expected)
    conditioned = np.nan_to_num(miss / (_spacing(expected) + moves), posinf=np.inf).max()
    worst = np.unravel_index(ulps.argmax(), ulps.shape)
    at = _inputs(call, varied, np.array(worst[:1]))[0]
    return Accuracy(
        float(ulps[worst]),
        at if at.ndim else float(at),
        float(got[worst]),
        float(expected[worst]),
        float(conditioned),
        _where_nan(call, varied, narrow),
    )


def _spacing(values: Array) -> Array:
    """The spacing of float32 at float64 values."""
    sizes = np.clip(np.nan_to_num(np.abs(values)), _FLOAT32.tiny, _FLOAT32.max)
    spacing: Array = np.ldexp(1.0, np.frexp(sizes)[1] - 24)
    return spacing


def _shown(inputs: Any) -> str:
    text = np.array2string(
        np.asarray(inputs) + 0.0,  # This drops the sign of a zero.
        threshold=6,
        edgeitems=2,
        separator=", ",
        formatter={"all": "{:.9g}".format},
    )
    return f"{'inputs' if np.ndim(inputs) else 'x ='} {' '.join(text.split())}"
