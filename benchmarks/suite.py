"""Cells, targets, the command line that picks among them, and the table that comes out."""

import argparse
import os
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from ml_dtypes import bfloat16
from rich import box
from rich.console import Console
from rich.table import Table

import nonlin as nl
from benchmarks.results import SAVE_TO, record
from benchmarks.timing import MODES, Contender, race

LOST_TAIL = 1e-30  # a rival may give 0 for less
THREADS = nl.get_num_threads()
DTYPES = {"float32": np.float32, "bfloat16": bfloat16}
ALL_DTYPES = DTYPES | {"float64": np.float64, "float16": np.float16}
SIZES = {"16": 16, "64": 64} | {f"{n}K": n << 10 for n in (1, 4, 16, 64, 256)}
SIZES |= {f"{n}M": n << 20 for n in (1, 4, 16, 64)}


@dataclass(frozen=True)
class Cell:
    """One job, everybody's way of doing it, and a check that raises on a wrong result."""

    ours: Contender
    rivals: list[Contender]
    check: Callable[..., None]
    mode: str | None = None  # where the cell is about one way of calling
    checked: Callable = lambda result: result  # the part of a result that `check` is given


@dataclass(frozen=True)
class Suite:
    """A cell for each combination of `tags`. Targets are speed-ups over the fastest rival."""

    title: str
    cell: Callable[..., Cell]
    tags: list[list[str]]
    every_cell: float
    geometric_mean: float | None = None
    within: tuple[str, float] | None = None  # a yardstick, and how much longer we may take


def normal(shape, dtype="float32", seed=0):
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return (2 * values).astype(ALL_DTYPES[dtype], copy=False)


def assert_close(got, expected, dtype="float32", terms=0):
    """Loose enough for any honest approximation, and too tight for float32 done in bfloat16.

    `terms` is the size of what cancels in the result.
    """
    tolerance = 2e-4 if dtype == "float32" else 5e-2
    error = np.abs(got - expected)
    scale = np.abs(expected) + np.abs(expected).mean() + terms
    assert got.shape == expected.shape, f"shape {got.shape}"
    assert (error <= tolerance * scale + LOST_TAIL).all(), f"off by {error.max():.2g}"


def _to_numpy(result):
    result = result.detach().float() if hasattr(result, "detach") else result
    return np.asarray(result).astype(np.float32, copy=False)


def _check(contender, cell):
    contender.prepare()
    results = contender.call()
    results = results if isinstance(results, tuple | list) else [results]
    cell.check(*(_to_numpy(cell.checked(result)) for result in results))


def _eligible(cell, label, without):
    for rival in cell.rivals:
        if any(word.lower() in rival.name.lower() for word in without):
            continue
        try:
            if rival.competes:
                _check(rival, cell)
        except AssertionError as error:
            print(f"{label}: {rival.name} is left out, its result is {error}", file=sys.stderr)
        else:
            yield rival


def _measure(suite, tags, options):
    cell, label = suite.cell(*tags), " ".join(tags)
    _check(cell.ours, cell)
    rivals = list(_eligible(cell, label, options.without))
    if not any(rival.competes for rival in rivals):
        sys.exit(f"{label}: no rival is left")
    times = race(cell.ours, rivals, 3 if options.quick else 9, MODES[cell.mode or options.mode])
    nl.set_num_threads(THREADS)  # a cell may have changed it
    return record(
        suite.title,
        tags,
        times[cell.ours.name],
        {rival.name: times[rival.name] for rival in rivals if rival.competes},
        yardsticks={rival.name: times[rival.name] for rival in rivals if not rival.competes},
    )


def show(title, headings, rows):
    """Print a table that is also Markdown."""
    table = Table(*headings, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    Console(width=240, highlight=False, markup=False).print(f"\n{title}", table)


def verdict(what, figure, met):
    print(f"{what}: {figure}: {'met' if met else 'MISSED'}", flush=True)
    return met


def show_worst_first(title, results, rivals):
    def listed(times, count):
        return ", ".join(f"{name} {_microseconds(time)}" for name, time in [*times.items()][:count])

    several = len({result.table for result in results}) > 1
    rows = [
        (
            (f"{result.table}: " if several else "") + " ".join(result.tags),
            f"{result.speed_up:.2f}×",
            _microseconds(result.ours),
            listed(result.rivals, rivals),
            listed(result.yardsticks, 3),
        )
        for result in sorted(results, key=lambda result: result.speed_up)
    ]
    headings = ["cell", "speed-up", "nonlin, µs", "rivals, µs", "yardsticks, µs"]
    show(f"{title}, worst first", headings, rows)


def _judge(suite, results):
    ratios = [result.speed_up for result in results]
    figures = [
        ("worst cell", min(ratios), suite.every_cell),
        (f"geometric mean of {len(ratios)} cells", geometric_mean(ratios), suite.geometric_mean),
    ]
    met = [
        verdict(what, f"{ratio:.2f}×, target {target:.3g}×", ratio >= target)
        for what, ratio, target in figures
        if target
    ]
    if suite.within:
        yardstick, limit = suite.within
        most = max(filter(None, (result.against(yardstick) for result in results)), default=0)
        figure = f"{most:.2f}× at most, target {limit:g}×"
        met.append(verdict(f"time over {yardstick}", figure, most <= limit))
    return all(met)


def _microseconds(seconds):
    return f"{seconds * 1e6:.{2 if seconds < 1e-4 else 0}f}"


def _parser(suites):
    tags = dict.fromkeys(tag for suite in suites for choices in suite.tags for tag in choices)
    parser = argparse.ArgumentParser(
        description=sys.modules["__main__"].__doc__, epilog=f"tags: {' '.join(tags)}"
    )
    add = parser.add_argument
    add("only", nargs="*", help="keep cells with these tags; `a,b c` means (a or b) and c")
    add("--quick", action="store_true", help="3 turns for each contender instead of 9")
    add("--mode", choices=MODES, default="back-to-back", help="what surrounds each call")
    add("--without", nargs="+", default=[], metavar="RIVAL", help="leave out, e.g. `compile`")
    add("--rivals", type=int, default=2, metavar="N", help="show the fastest N (default 2)")
    add("--sample", type=int, metavar="N", help="only N random cells of each table")
    add("--save", type=Path, metavar="FILE", help="append the results, for benchmarks.report")
    return parser


def run(*suites):
    """Run the cells that the command line picks, and say whether they met their targets."""
    parser = _parser(suites)
    options, met = parser.parse_args(), []
    if options.save:
        os.environ[SAVE_TO] = str(options.save)
    wanted = [set(word.split(",")) for word in options.only]
    for suite in suites:
        if picked := [t for t in product(*suite.tags) if all(w.intersection(t) for w in wanted)]:
            if options.sample:
                picked = random.sample(picked, min(options.sample, len(picked)))
            results = [_measure(suite, tags, options) for tags in picked]
            show_worst_first(results[0].table, results, options.rivals)
            met.append(_judge(suite, results))
    if not met:
        parser.error(f"no cell has the tags {' '.join(options.only)}")
    return all(met)
