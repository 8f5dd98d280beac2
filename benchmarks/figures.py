"""Fills the marked places in the manual with figures from the saved results.

benchmarks/saved has one file of results for each kind of processor. A page marks a place with a
comment that says what to show, and this module rewrites the text up to the next `<!-- end -->`:

    <!-- table "Softmax" -->                     every cell: our figure, the best rival, the ratio
    <!-- table "Softmax" rows=1,2 columns=0 -->  a grid, by the positions of the cells' tags
    <!-- table "*" below=0.95 -->                the cells of every table that lose
    <!-- summary "Softmax" "Segments" -->        each table's mean and worst speed-up
    <!-- figure "Softmax" show=mean -->          one figure in a sentence; it must not start a line
    <!-- rest -->                                every table that no other place shows

`only=a,b only=c` keeps the cells with the tags (a or b) and c. `show` is one of the keys of
`STATISTICS`, and `rival=PyTorch` compares with that rival or yardstick instead of the fastest.
`heads="size,dtype"` names the columns of tags. A `*` ends a title that stands for several.
"""

import argparse
import re
import shlex
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from benchmarks import chart
from benchmarks.results import load

ROOT = Path(__file__).parents[1]
SAVED = ROOT / "benchmarks/saved"
PLACE = re.compile(r"(?s)<!-- ((?:table|summary|figure|rest)\b[^\n]*?) -->(.*?)<!-- end -->")
MOST_LISTED = 40  # cells; a longer table in `rest` becomes a grid of means


def pages():
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def saved_results():
    """Return the results of each processor, those of the most measured one first."""
    return sorted(map(load, sorted(SAVED.glob("*.jsonl"))), key=len, reverse=True)


def merge(paths):
    """Add the results in `paths` to the files of their processors, in place of earlier ones."""
    for name, new in grouped(load(*paths), lambda r: r.processor.partition(",")[0]).items():
        path = SAVED / f"{name}.jsonl"
        cells = {(r.table, *r.tags): r for r in [*(load(path) if path.exists() else ()), *new]}
        lines = [f"{result}\n" for result in sorted(cells.values(), key=lambda r: r.table)]
        SAVED.mkdir(exist_ok=True)
        path.write_text("".join(lines), "utf-8")


def grouped(results, key):
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def number(value):
    """Round to three digits, without an exponent for the usual sizes."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def quantity(value, unit):
    if unit == "s":
        steps = [(1, "s"), (1e-3, "ms"), (1e-6, "µs")]
        scale, unit = next((step for step in steps if value >= step[0]), (1e-9, "ns"))
        value /= scale
    return f"{number(value)}{' ' * (unit not in ('', '×', '%'))}{unit}"


def ratio(value):
    return f"{value:,.{2 if value < 2 else 1 if value < 10 else 0}f}×"


def speed_ups(results):
    return [result.speed_up for result in results if result.rivals]


def our_figure(results):
    values = [result.ours for result in results]
    return quantity(values[0] if len(values) == 1 else geometric_mean(values), results[0].unit)


def span(values, shown):
    return " to ".join(dict.fromkeys([shown(min(values)), shown(max(values))]))


STATISTICS = {
    "mean": lambda results: ratio(geometric_mean(speed_ups(results))),
    "worst": lambda results: ratio(min(speed_ups(results))),
    "best": lambda results: ratio(max(speed_ups(results))),
    "range": lambda results: span(speed_ups(results), ratio),
    "ours": our_figure,
    "span": lambda results: span([r.ours for r in results], lambda x: quantity(x, results[0].unit)),
    "count": lambda results: f"{len(results):,}",
    "processor": lambda results: results[0].processor,
    "software": lambda results: results[0].software,
}


class Place:
    """What one marked place asks for."""

    def __init__(self, text):
        self.kind, *words = shlex.split(text)
        self.titles, self.options = [], defaultdict(list)
        for word in words:
            if option := re.fullmatch(r"(only|rows|columns|heads|show|rival|below)=(.*)", word):
                self.options[option[1]].append(option[2])
            else:
                self.titles.append(word)

    def option(self, name):
        return self.options[name][-1] if self.options[name] else None

    def names(self, title):
        return any(title == t or (t[-1] == "*" and title.startswith(t[:-1])) for t in self.titles)

    def chosen(self, results):
        wanted = [set(tags.split(",")) for tags in self.options["only"]]
        found = [r for r in results if self.names(r.table) and all(w & {*r.tags} for w in wanted)]
        if rival := self.option("rival"):
            found = [result for result in (_against(r, rival) for r in found) if result.rivals]
        if below := self.option("below"):
            losing = [r for r in found if r.rivals and r.speed_up < float(below)]
            found = sorted(losing, key=lambda result: result.speed_up)
        return found

    def statistic(self, results):
        return STATISTICS[self.option("show") or ("mean" if speed_ups(results) else "ours")](
            results
        )

    def text(self, processors):
        """Return what stands in the place. It is empty where nothing has been measured."""
        groups = [found for results in processors if (found := self.chosen(results))]
        if self.kind == "figure":
            return self.statistic(groups[0]) if groups else ""
        rows = self._summary if self.kind == "summary" else self._table
        return "".join(f"\n\n{_markdown(*rows(found))}\n\n{_source(found)}" for found in groups)

    def _summary(self, results):
        tables = grouped([r for r in results if r.rivals], lambda result: result.table)
        columns = ["count", "mean", "worst", "best"]
        rows = [[title, *(STATISTICS[c](t) for c in columns)] for title, t in tables.items()]
        return ["table", "cells", "mean speed-up", "worst", "best"], rows

    def _table(self, results):
        heads = self.option("heads").split(",") if self.option("heads") else []
        if not (self.option("rows") or self.option("columns")):
            return _listed(results, heads)
        across = self._positions("columns")
        down = self._positions("rows") or sorted({*range(len(results[0].tags))} - {*across})
        results = sorted(results, key=_in_order(results))
        columns = grouped(results, lambda result: " ".join(result.tags[i] for i in across))
        columns = dict(
            sorted(columns.items(), key=lambda item: _in_order(results, across)(item[1][0]))
        )
        rows = []
        for tags, row in grouped(results, lambda r: tuple(r.tags[i] for i in down)).items():
            cells = [[result for result in column if result in row] for column in columns.values()]
            rows.append([*tags, *(self.statistic(cell) if cell else "" for cell in cells)])
        plain = "speed-up" if speed_ups(results) and self.option("show") != "ours" else "nonlin"
        return [*(heads or [""] * len(down)), *(name or plain for name in columns)], rows

    def _positions(self, name):
        return [int(position) for position in re.findall(r"\d+", self.option(name) or "")]


def _in_order(results, positions=None):
    """Return a sort key: tags such as 16 and 4K go by size, and others as they first appear."""
    first = {tag: i for i, result in reversed([*enumerate(results)]) for tag in result.tags}

    def rank(tag):
        size = re.fullmatch(r"([\d,]+)([KM]?)", tag)
        return int(size[1].replace(",", "")) << 10 * " KM".find(size[2]) if size else first[tag]

    return lambda r: [rank(r.tags[i]) for i in positions or range(len(r.tags))]


def _against(result, rival):
    """Keep one rival, whose name may end in a thread count, as in "PyTorch/2"."""
    others = (result.rivals | result.yardsticks).items()
    kept = {name: value for name, value in others if name.partition("/")[0] == rival}
    return replace(result, rivals=kept, yardsticks={})


def _listed(results, heads):
    """Return the headings and rows of a table with a row for each cell."""
    several = len({result.table for result in results}) > 1
    raced, measured = any(r.rivals for r in results), any(r.yardsticks for r in results)
    rows = []
    for result in results:
        row = [result.table] * several + (result.tags if heads else [", ".join(result.tags)])
        row.append(our_figure([result]))
        if raced:
            row.append(_others(result.rivals, result.unit, 1))
            row.append(ratio(result.speed_up) if result.rivals else "")
        rows.append(row + [_others(result.yardsticks, result.unit, 3)] * measured)
    headings = ["table"] * several + (heads or [""]) + ["nonlin"]
    return headings + ["best rival", "speed-up"] * raced + ["for comparison"] * measured, rows


def _others(figures, unit, count):
    best = {}
    for name in sorted(figures, key=figures.get):
        best.setdefault(re.sub(r"/\d+$", "", name), figures[name])
    return "; ".join(f"{name}, {quantity(best[name], unit)}" for name in [*best][:count])


def _markdown(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(x.replace('|', '&#124;') for x in line)} |" for line in lines)


def _source(results):
    commands = sorted({f"`{result.command}`" for result in results})
    by = " and ".join(commands) if len(commands) < 3 else "the benchmarks of `make bench`"
    return f"Measured by {by} on {results[0].processor}."


def _rest(processors, places):
    """Return a section for each table that no place shows as a table or a summary."""
    shown = [place for place in places if place.kind != "figure" and not place.option("below")]
    text = ""
    for title, cells in grouped(
        [r for each in processors for r in each], lambda r: r.table
    ).items():
        if not any(place.names(title) for place in shown):
            regular = {len(cell.tags) for cell in cells} == {count := len(cells[0].tags)}
            long = len(cells) > MOST_LISTED and regular and count > 1
            place = Place(f"table {shlex.quote(title)}" + f" rows=0 columns={count - 1}" * long)
            text += f"\n\n### {title}{place.text(processors)}"
    return text


def filled(texts, processors):
    """Return the pages' texts, with each marked place filled."""
    places = [Place(match[1]) for text in texts for match in PLACE.finditer(text)]

    def fill(match):
        place = Place(match[1])
        text = _rest(processors, places) if place.kind == "rest" else place.text(processors)
        end = "" if place.kind == "figure" else "\n\n" if text else "\n"
        return f"<!-- {match[1]} -->{text}{end}<!-- end -->"

    return [PLACE.sub(fill, text) for text in texts]


def unmeasured(texts, processors):
    """Return the places that name a table or a tag that no saved result has."""
    marks = [match[1] for text in texts for match in PLACE.finditer(text)]
    needed = [mark for mark in marks if Place(mark).titles and not Place(mark).option("below")]
    return [mark for mark in needed if not any(map(Place(mark).chosen, processors))]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", nargs="*", type=Path, help="new results to save first")
    parser.add_argument("--preview", type=Path, metavar="PAGE", help="print a page; save nothing")
    options = parser.parse_args()
    if options.preview:
        processors = [load(*options.results)] if options.results else saved_results()
        print(*filled([options.preview.read_text("utf-8")], processors))
        return
    merge(options.results)
    texts, processors = [page.read_text("utf-8") for page in pages()], saved_results()
    for page, text in zip(pages(), filled(texts, processors), strict=True):
        page.write_text(text, "utf-8")
    if processors:
        chart.draw(processors[0], ROOT / "docs/images/speed.png")
    for mark in unmeasured(texts, processors):
        print(f"nothing is saved for: {mark}", file=sys.stderr)


if __name__ == "__main__":
    main()
