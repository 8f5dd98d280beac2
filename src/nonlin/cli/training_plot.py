"""Draws a training run: each cost and validation figure, and what flows through each layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nonlin.cli import figures
from nonlin.net.inspect.watching import LayerStatistics, Watcher
from nonlin.net.train.state import Epoch

_PANELS_IN_A_ROW = 4
_MOST_LABELS = 15
_MOST_DOTS = 30
_WORTH_A_LOG_SCALE = 30  # the ratio of the largest value to the least
_TITLES = {
    "mean": "mean of the output",
    "std": "its standard deviation",
    "dead": "dead units",
    "saturated": "saturated units",
}


def drawn(history: Sequence[Epoch], watcher: Watcher) -> Figure:
    names = list(dict.fromkeys(n for epoch in history for n in (*epoch.train, *epoch.validation)))
    rows = math.ceil(len(names) / _PANELS_IN_A_ROW)
    figure = Figure((12, 3.6 * (rows + 1)), layout="constrained")
    above, below = figure.subfigures(2, 1, height_ratios=[rows, 1], squeeze=False)[:, 0]
    for number, name in enumerate(names, 1):
        _draw_figure(above.add_subplot(rows, math.ceil(len(names) / rows), number), name, history)
    _draw_layers(below, watcher)
    return figure


def _draw_figure(axes: Axes, name: str, history: Sequence[Epoch]) -> None:
    for part, look in (("train", {"color": "0.55"}), ("validation", {"color": "black"})):
        points = {e.number: getattr(e, part)[name] for e in history if name in getattr(e, part)}
        if points:
            _draw(axes, points, label=part, **look)
    _finish(axes, name, may_be_logarithmic=True)
    axes.legend(frameon=False)


def _draw_layers(figure: SubFigure, watcher: Watcher) -> None:
    layers = watcher.history
    panels = figure.subplots(1, len(_TITLES), sharex=True, squeeze=False)[0]
    for axes, field in zip(panels, LayerStatistics._fields, strict=True):
        for by_epoch, colour in zip(layers.values(), figures.colours(len(layers)), strict=True):
            _draw(axes, {n: getattr(each, field) for n, each in by_epoch.items()}, color=colour)
        _finish(axes, _TITLES[field], may_be_logarithmic=field == "std")
    for axes in panels[2:]:
        top = max(axes.get_ylim()[1], 0.1)
        axes.set_ylim(-top / 25, top)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    named = np.unique(np.linspace(0, len(layers) - 1, min(len(layers), _MOST_LABELS)).round())
    labels = list(layers)
    figures.legend(
        figure, [panels[0].lines[int(i)] for i in named], [labels[int(i)] for i in named]
    )


def _draw(axes: Axes, points: dict[int, float], **look: Any) -> None:
    marker = "." if len(points) <= _MOST_DOTS else None
    axes.plot(list(points), list(points.values()), marker=marker, **look)


def _finish(axes: Axes, title: str, *, may_be_logarithmic: bool) -> None:
    figures.style(axes, title, "epoch")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    least, most = axes.dataLim.intervaly
    if may_be_logarithmic and 0 < _WORTH_A_LOG_SCALE * least < most:
        axes.set_yscale("log")
