"""Prints saved results as one table, worst first, and then each table's mean."""

import argparse
from itertools import groupby, product
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import chart
from benchmarks.results import load
from benchmarks.suite import ALL_DTYPES, SIZES, show, show_worst_first

EVERY_FUNCTION = "Every function"
DIRECTIONS = ["forward", "backward"]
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


def report(saved, below=np.inf):
    raced = sorted((r for r in load(saved) if r.rivals), key=lambda result: result.table)
    tables = {title: list(group) for title, group in groupby(raced, lambda r: r.table)}
    show_worst_first("Cells", [r for r in raced if r.speed_up < below and r.unit == "s"], 1)
    show_tables(tables)
    for title, group in tables.items():
        if title.startswith(EVERY_FUNCTION):
            show_by_size(title, group)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("saved", type=Path, help="a file that --save wrote")
    parser.add_argument("--chart", type=Path, metavar="PNG", help="draw the README's chart")
    parser.add_argument("--below", type=float, default=np.inf, help="list only cells under this")
    options = parser.parse_args()
    report(options.saved, options.below)
    if options.chart:
        chart.draw(load(options.saved), options.chart)
