"""Infers what each column of a table holds, and what the task is."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nonlin.net.data.cells import Cells
from nonlin.net.data.feeds import Feed
from nonlin.net.data.table import Table
from nonlin.net.data.values import date_readings, is_gap, number_readings
from nonlin.net.data.words import words
from nonlin.net.devices import HostArray
from nonlin.net.errors import ConfigError, DataError, choices
from nonlin.net.printing import aligned

KINDS = ("numbers", "categories", "dates", "text", "ignore")
TASKS = ("regression", "classification", "ranking")

_SAMPLED_ROWS = 100_000
_SAMPLED_PARTITIONS = 16
_MOST_CLASS_NUMBERS = 10  # A target with more whole numbers than this is a quantity.
_MOST_CLASSES = 1000
_PRINTED_COLUMNS = 25
_CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(id|code|zip|zipcode|postcode|plz|sku|index|rownames|unnamed: 0))$|[a-z]I[dD]$"
)


class Column(NamedTuple):
    name: str
    kind: str  # one of KINDS
    note: str
    has_gaps: bool = False


@dataclass(frozen=True)
class Inferred:
    """What a table holds. `missing` has the words that mean a gap in the target."""

    task: str
    target: Column
    query: str | None
    features: list[Column]
    missing: list[str]
    rows: int

    def names(self, kind: str) -> list[str]:
        """List the columns of one kind, in an order that does not depend on the file's."""
        return sorted((each.name for each in self.features if each.kind == kind), key=str.casefold)

    def __str__(self) -> str:
        rows = [[self.target.name, "target", f"{self.task}: {self.target.note}"]]
        rows += [[self.query, "query", "rows are ranked within each"]] if self.query else []
        if len(self.features) <= _PRINTED_COLUMNS:
            rows += [[name or "(no name)", kind, note] for name, kind, note, _ in self.features]
        else:
            for kind in KINDS:
                if names := self.names(kind):
                    listed = ", ".join(name or "(no name)" for name in names[:_PRINTED_COLUMNS])
                    more = ", ..." * (len(names) > _PRINTED_COLUMNS)
                    rows.append([_counted(len(names), "column"), kind, listed + more])
        return aligned([["column", "read as", ""], *rows])


def inferred(
    feed: Feed, target: str, task: str | None, query: str | None, kinds: Mapping[str, str]
) -> Inferred:
    """Look at a sample of the rows. `kinds` overrules the guess for some names or patterns."""
    if task not in (None, *TASKS):
        raise ConfigError(f"unknown task {task!r}; {choices(task, TASKS)}")
    if (task or ("ranking" if query else None)) == "ranking" and not query:
        raise ConfigError("ranking needs a query: the column within whose values rows are ranked")
    if query and task not in (None, "ranking"):
        raise ConfigError(f"a query is for ranking, and not for {task}")
    tables, rows = _tables(feed)
    first, missing = tables[0], feed.notation.options.missing
    target, query = (name and first.names[first.position(name)] for name in (target, query))  # type: ignore[assignment]
    overruled: dict[str, str] = {}
    for pattern, kind in kinds.items():
        if kind not in KINDS:
            raise ConfigError(f"column {pattern!r}: unknown kind {kind!r}; {choices(kind, KINDS)}")
        overruled |= {first.names[first.position(name)]: kind for name in first.matching([pattern])}
    features = []
    for name in first.names:
        if name in (target, query):
            continue
        if not name.strip():
            features.append(Column(name, "ignore", "it has no name"))
        elif overruled.get(name) == "ignore":
            features.append(Column(name, "ignore", "as you asked"))
        else:
            features.append(_Sample(name, tables, missing).column(overruled.get(name)))
    if all(each.kind == "ignore" for each in features):
        notes = "; ".join(f"{each.name!r} is ignored: {each.note}" for each in features[:5])
        raise DataError(f"there is no column to predict {target!r} from. {notes}".strip())
    task, column, words_for_gaps = _Sample(target, tables, missing).task(
        "ranking" if query else task
    )
    return Inferred(task, column, query, features, words_for_gaps, rows)


def _tables(feed: Feed) -> tuple[list[Table], int]:
    """Return the parts to sample from, and about how many rows the whole has."""
    if feed.partitions is None:
        tables, share = [part.table for part in feed], 1.0
    else:
        count = len(feed.partitions)
        picked = np.unique(np.linspace(0, count - 1, _SAMPLED_PARTITIONS).round().astype(int))
        tables, share = [feed.partition(int(i)).table for i in picked], len(picked) / count
    rows = sum(len(table.column(0)) for table in tables if table.names)
    if not rows:
        raise DataError("the data has no rows")
    return tables, round(rows / share)


class _Sample:
    """Evenly spaced cells of one column."""

    def __init__(self, name: str, tables: Sequence[Table], missing: Sequence[str]) -> None:
        whole = [table.cells([name], missing) for table in tables]
        step = -(-sum(map(len, whole)) // _SAMPLED_ROWS)
        self._parts: list[Cells] = [x.take(np.arange(0, len(x), step)) for x in whole if len(x)]
        self._name, self._rows = name, sum(map(len, self._parts))

    def column(self, kind: str | None) -> Column:
        if kind is None:
            kind, why = self._guess()
            if kind == "ignore":
                return Column(self._name, kind, why)
        if kind == "numbers":
            known = self._checked_numbers()
            gaps, note = self._rows - len(known), self._range if len(known) else ""
        elif kind == "dates":
            dates = np.concatenate([part.dates for part in self._parts])
            known = np.floor(dates[~np.isnan(dates)]).astype(np.int64).astype("M8[D]")
            gaps, note = (
                self._rows - len(known),
                f"{known.min()} to {known.max()}" if len(known) else "",
            )
        else:
            gaps, note = self._rows - self._counts.total(), self._examples
        return Column(
            self._name, kind, note + f", {_counted(gaps, 'gap')}" * bool(gaps), bool(gaps)
        )

    def task(self, task: str | None) -> tuple[str, Column, list[str]]:
        """Return the task of a target, its description, and the words that mean a gap in it."""
        numbers = self._numbers
        if numbers is None and task != "classification":
            if task:
                self._checked_numbers()
            self._refuse_stray_text("--task classification")
        distinct = len(self._known if numbers is None else np.unique(numbers))
        if distinct < 2 and len(self._counts) < 2:
            raise DataError(f"the target {self._name!r} must have at least two different values")
        if task is None and numbers is not None:
            few = distinct == 2 or (distinct <= _MOST_CLASS_NUMBERS and _whole(numbers))
            task = "classification" if few else "regression"
        if task in ("regression", "ranking"):
            return task, Column(self._name, "numbers", self._range), []
        if distinct > _MOST_CLASSES or (distinct > 20 and 2 * distinct > self._rows):
            raise DataError(
                f"the target {self._name!r} is not numbers, and has too many different values to "
                f"be classes: {self._examples}"
            )
        gaps = sorted(self._counts.keys() - self._known.keys() - self._labels_like_gaps)
        for word in gaps:
            del self._counts[word]
        return "classification", Column(self._name, "categories", self._examples), gaps

    def _guess(self) -> tuple[str, str]:
        numbers = self._numbers
        distinct = len(self._counts if numbers is None else np.unique(numbers))
        filled = self._counts.total() if numbers is None else len(numbers)
        if not distinct or (distinct == 1 and filled == self._rows):
            return "ignore", "it is constant" if distinct else "it is empty"
        unique = distinct > max(0.95 * filled, 10)
        if numbers is not None:
            if not (_whole(numbers) and self._is_code(numbers)):
                return "numbers", ""
        elif self._share(date_readings) >= 0.9:
            return "dates", ""
        else:
            self._refuse_stray_text(f"--column {self._name}=categories")
            lengths = [len(words(text)) for text in list(self._counts)[:1000] if " " in text]
            if sum(lengths) >= 3 * min(distinct, 1000) and distinct > 0.1 * filled:
                return "text", ""
        return ("ignore", "an id: rows hardly ever share one") if unique else ("categories", "")

    def _is_code(self, numbers: HostArray) -> bool:
        """Whether whole numbers name things: by their heading, leading zeros, or counting rows."""
        texts = self._parts[0].take(np.arange(min(len(self._parts[0]), 1000))).distinct[0]
        counts_rows = len(numbers) > 10 and numbers[0] in (0, 1) and np.ptp(np.diff(numbers)) == 0
        padded = any(len(text) > 2 and text.isdecimal() and text[0] == "0" for text in texts)
        return bool(_CODE_NAME.search(self._name) or padded or counts_rows)

    def _refuse_stray_text(self, overruling: str) -> None:
        """Stop at a column of numbers with a few other cells, and do not take it for categories."""
        share = self._share(number_readings)
        if share == 1 or (share >= 0.8 and len(self._known) > 20 and self._others() <= 5):
            try:
                self._checked_numbers()
            except DataError as error:
                raise DataError(f"{error}. If it holds no numbers, pass {overruling}") from None

    def _others(self) -> float:
        """Count the different texts that are no numbers, less one for each hundred that are."""
        found = [bool(number_readings(text)) for text in self._known]
        return found.count(False) - found.count(True) / 100

    def _share(self, readings: Callable[[str], object]) -> float:
        common = self._known.most_common(2000)
        fitting = sum(count for text, count in common if readings(text))
        return fitting / max(sum(count for _, count in common), 1)

    def _checked_numbers(self) -> HostArray:
        """Return the numbers less the gaps, or raise an error that names a cell that is neither."""
        numbers: HostArray = np.concatenate([x.numbers[:, 0] for x in self._parts], dtype=float)
        return numbers[~np.isnan(numbers)]

    @cached_property
    def _numbers(self) -> HostArray | None:
        try:
            return self._checked_numbers()
        except DataError:
            return None

    @cached_property
    def _counts(self) -> Counter[str]:
        counts = Counter[str]()
        for texts, codes in (part.distinct for part in self._parts):
            counts.update(dict(zip(texts, np.bincount(codes).tolist(), strict=True)))
        del counts[""]
        return counts

    @cached_property
    def _known(self) -> Counter[str]:
        return Counter({text: count for text, count in self._counts.items() if not is_gap(text)})

    @property
    def _labels_like_gaps(self) -> set[str]:
        """`None` is a usual answer in text, and so is `NA` among codes such as `DE` and `FR`."""
        if self._numbers is not None:
            return set()
        is_code = all(re.fullmatch("[A-Z]{2,5}", text) for text in self._known)
        return {"None", "none", "NONE", *["NA"] * (is_code and len(self._known) > 2)}

    @property
    def _range(self) -> str:
        assert self._numbers is not None
        ends = self._numbers.min(), self._numbers.max()
        return " to ".join(f"{x:,.0f}" if 1e4 <= abs(x) < 1e15 else f"{x:.6g}" for x in ends)

    @property
    def _examples(self) -> str:
        ranked = sorted(self._counts, key=lambda text: (-self._counts[text], text))
        shown = ", ".join(text if len(text) < 20 else f"{text[:17]}..." for text in ranked[:3])
        return f"{_counted(len(ranked), 'value')} ({shown}{', ...' * (len(ranked) > 3)})"


def _whole(numbers: HostArray) -> bool:
    return bool((numbers == np.floor(numbers)).all())


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
