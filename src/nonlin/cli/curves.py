"""Draws activations: values, slopes, and errors against float64."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from nonlin.cli import figures, rivals
from nonlin.engine.arrays import Array
from nonlin.functions.activation import Activation

_POINTS = 2001
_BINS, _PER_BIN = 100, 4096
_JUMP = 10  # a step this many times as high as its neighbours is a jump, and is not drawn
_POLE = 2  # a curve has a pole if its few outermost points stretch its range so many times
_MOST_LINEAR_ULPS = 16
_TORCH_LOOK: dict[str, Any] = {"linewidth": 1, "linestyle": ":", "drawstyle": "steps-mid"}


def comparison(
    functions: Mapping[str, Activation], low: float, high: float, beside_torch: bool = False
) -> Figure:
    """Draw the functions' values, slopes and errors in three panels, from `low` to `high`."""
    figure = Figure((12, 4.2), layout="constrained")
    values, slopes, errors = figure.subplots(1, 3, sharex=True)
    lines = []
    for function, colour in zip(functions.values(), figures.colours(len(functions)), strict=True):
        x, value, slope = sampled(function, low, high)
        lines.append(draw(values, x, value, color=colour))
        draw(slopes, x, slope, color=colour)
        _draw_errors(errors, *worst_errors(function, low, high), colour)
        if beside_torch and (theirs := rivals.on_arrays(function)):
            x, ulps = worst_errors(function, low, high, theirs)
            errors.plot(x, ulps, color=colour, **_TORCH_LOOK)
    labels = list(functions)
    if len(errors.lines) > len(lines):
        lines.append(Line2D([], [], color="0.3", **_TORCH_LOOK))
        labels.append("PyTorch's error")
    for axes, title in ((values, "value"), (slopes, "slope")):
        figures.style(axes, title, "x")
        frame(axes)
    figures.style(errors, "the value's worst float32 error, in ULP", "x")
    worst = max(errors.dataLim.y1, 1)
    if worst > _MOST_LINEAR_ULPS:
        errors.set_yscale("symlog", linthresh=1, linscale=0.5)
    errors.set(xlim=(low, high), ylim=(0, worst * (2 if worst > _MOST_LINEAR_ULPS else 1.1)))
    figures.legend(figure, lines, labels)
    return figure


def _draw_errors(axes: Axes, x: Array, ulps: Array, colour: Any) -> None:
    axes.plot(x, ulps, color=colour, linewidth=1.2, drawstyle="steps-mid", clip_on=False)
    if (failures := x[np.isinf(ulps)]).size:
        band = {"color": colour, "alpha": 0.2, "transform": axes.get_xaxis_transform()}
        axes.bar(failures, 1, np.ptp(x) / (len(x) - 1), label="NaN or ∞", **band)
        axes.legend(loc="upper right", frameon=False)


def sampled(function: Activation, low: float, high: float) -> tuple[Array, Array, Array]:
    """Return inputs, values and slopes. The slope is NaN wherever the value is."""
    x = np.linspace(low, high, _POINTS)
    value = function(x)
    return x, value, np.where(np.isnan(value), np.nan, function.grad(x))


@np.errstate(all="ignore")
def draw(axes: Axes, x: Array, y: Array, **look: Any) -> Line2D:
    """Draw a curve, with a gap at each jump."""
    steps = np.nan_to_num(np.abs(np.diff(y)))
    around = np.pad(steps, 2, mode="edge")  # a jump can take two steps, as sign(x) does
    jumps = np.flatnonzero(steps > _JUMP * np.maximum(around[:-4], around[4:]) + _noise(y)) + 1
    return axes.plot(np.insert(x, jumps, np.nan), np.insert(y, jumps, np.nan), **look)[0]


def _noise(y: Array) -> float:
    return 1e-6 * float(np.abs(y[np.isfinite(y)]).max(initial=0))


def frame(axes: Axes) -> None:
    """Choose limits so that a pole does not flatten the rest, and draw axes through the origin."""
    curves = [y[np.isfinite(y)] for y in (np.asarray(line.get_ydata()) for line in axes.lines)]
    ends = [_worth_showing(y) for y in curves if y.size]
    if ends and (height := np.ptp(ends)):
        axes.set_ylim(np.min(ends) - height / 20, np.max(ends) + height / 20)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    axes.axhline(0, color="0.7", linewidth=0.8, zorder=1)
    axes.axvline(0, color="0.7", linewidth=0.8, zorder=1)


def _worth_showing(y: Array) -> tuple[float, float]:
    least, low, high, most = np.percentile(y, [0, 0.4, 99.6, 100])
    if 0 < _POLE * (high - low) < most - least:
        least, most = np.percentile(y, [7, 93])
    return least, most


@np.errstate(all="ignore")
def worst_errors(
    function: Activation, low: float, high: float, judged: Callable[[Array], Array] | None = None
) -> tuple[Array, Array]:
    """Return the middle of each bin, and the worst error there of `judged`, by default `function`.

    The error is infinite where float32 gives no number, and float64 does.
    """
    x = np.linspace(low, high, _BINS * _PER_BIN).astype(np.float32).reshape(_BINS, _PER_BIN)
    got, expected = (judged or function)(x), function(x.astype(np.float64))
    miss, rounded = np.abs(got - expected), expected.astype(np.float32)
    ulps = miss / np.spacing(np.abs(rounded))
    ulps[miss < np.finfo(np.float32).tiny] = 0
    ulps[np.isfinite(rounded) & ~np.isfinite(got)] = np.inf
    return x[:, _PER_BIN // 2], np.fmax.reduce(ulps, 1)
