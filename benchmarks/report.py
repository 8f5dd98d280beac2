"""Saved results as one table, worst first, with their means and a chart."""

import argparse
from itertools import groupby, product
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from matplotlib.figure import Figure

from benchmarks.results import load
from benchmarks.suite import ALL_DTYPES, SIZES, show, show_worst_first

EVERY_FUNCTION = "Every function"
DIRECTIONS = {"forward": "#0072B2", "backward": "#D55E00"}
LOSING = 0.95


def having(results, *tags):
    return [result for result in results if set(tags) <= set(result.tags)]


def mean(results):
    return geometric_mean(result.speed_up for result in results) if results else np.nan


def entry(results):
    return f"{mean(results):.1f}×" if results else ""


def sizes_of(results):
    return [size for size in SIZES if having(results, size)]


def show_tables(tables):
    rows = [
        (
            title,
            str(len(results)),
            f"{mean(results):.2f}×",
            f"{min(result.speed_up for result in results):.2f}×",
            str(sum(result.speed_up < LOSING for result in results)),
        )
        for title, results in tables.items()
    ]
    show("Tables", ["table", "cells", "geometric mean", "worst", f"under {LOSING}×"], rows)


def show_by_size(title, results):
    sizes = sizes_of(results)
    groups = [*product(ALL_DTYPES, DIRECTIONS), ("numpy",), ("torch",)]
    rows = [
        (" ".join(tags), *(entry(having(results, *tags, size)) for size in sizes))
        for tags in groups
    ]
    show(title, ["", *sizes], rows)


def chart(results, path):
    """Every cell as a dot, and the geometric means as lines."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    sizes, jitter = sizes_of(results), np.random.default_rng(0)
    panels = figure.subplots(1, len(ALL_DTYPES), sharey=True)
    for axes, dtype in zip(panels, ALL_DTYPES, strict=True):
        for side, (direction, colour) in zip((-0.17, 0.17), DIRECTIONS.items(), strict=True):
            groups = [having(results, dtype, direction, size) for size in sizes]
            for place, group in enumerate(groups):
                places = place + side + jitter.uniform(-0.12, 0.12, len(group))
                axes.scatter(places, [r.speed_up for r in group], 7, colour, alpha=0.35, lw=0)
            means = list(map(mean, groups))
            axes.plot(np.arange(len(sizes)) + side, means, "o-", c=colour, ms=4, label=direction)
        axes.axhline(1, c="black", lw=0.8)
        axes.set(title=dtype, yscale="log", xlabel="elements")
        axes.set_xticks(range(len(sizes)), sizes)
        axes.spines[["top", "right"]].set_visible(False)
    ticks = [0.5, 1, 2, 3, 5, 10, 20]
    panels[0].set_yticks(ticks, [f"{tick}×" for tick in ticks])
    panels[0].set_yticks([], minor=True)
    panels[0].set_ylabel("speed-up over the fastest rival")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def report(saved, chart_path=None, below=np.inf):
    results = sorted(load(saved), key=lambda result: result.table)
    tables = {title: list(group) for title, group in groupby(results, lambda r: r.table)}
    show_worst_first("Cells", [result for result in results if result.speed_up < below], 1)
    show_tables(tables)
    for title, group in tables.items():
        if title.startswith(EVERY_FUNCTION):
            show_by_size(title, group)
    if chart_path:
        chart(tables[EVERY_FUNCTION], chart_path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("saved", type=Path, help="a file that --save wrote")
    parser.add_argument("--chart", type=Path, metavar="PNG", help="draw the survey's first table")
    parser.add_argument("--below", type=float, default=np.inf, help="list only cells under this")
    options = parser.parse_args()
    report(options.saved, options.chart, options.below)
