"""Decides how one feed writes its numbers and dates, where a cell alone does not say."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nonlin.net.config import TableOptions
from nonlin.net.data.values import date_readings, number_readings


def how_to_set(key: str, *values: str) -> str:
    """Word the advice to set a key of `[table]`, in a way that suits the command and Python."""
    return f"set the table key {' or '.join(f'{key}={value}' for value in values)} (option --table)"


class Notation:
    """The decimal mark and the date order of a feed, which its first telling cells settle.

    `delimiter` is that of a text file, "" for a spreadsheet, and None for data with types. `habit`
    is the `record` of the training data: a file like that one is read as that one was.
    """

    def __init__(
        self, options: TableOptions, habit: Mapping[str, str], delimiter: str | None = None
    ) -> None:
        self.options, self.habit, self.delimiter = options, habit, delimiter
        self.mark: str | None = options.decimal
        self.order: str | None = options.dates

    @property
    def record(self) -> dict[str, str]:
        """What has been settled, for a model to keep."""
        known = {"delimiter": self.delimiter, "decimal": self.mark, "dates": self.order}
        settled = {key: value for key, value in known.items() if value is not None}
        return settled if self.mark or self.order else {}

    @property
    def takes_points(self) -> bool:
        """Whether 1.234 is a little more than 1 here, whatever the other cells are."""
        return (self.mark or self._habitual_mark or self._usual_mark) == "."

    def mark_of(
        self, readings: list[dict[str, str]], commas: bool, nearby: Callable[[], Iterable[str]]
    ) -> str | None:
        """Return the decimal mark of a column, or None if it is ambiguous.

        The key decides, then the column, the earlier and the `nearby` cells, and the training file.
        Last, a point is taken as decimal where decimal commas would not be at home.
        """
        if self.options.decimal:
            return self.options.decimal
        if mark := _evidence(readings):
            self.mark = self.mark or mark
            return mark
        if all(len(set(map(float, each.values()))) < 2 for each in readings):
            return "."
        if commas or not self.takes_points:
            self.mark = self.mark or _evidence(map(number_readings, nearby()), unanimous=True)
        return self.mark or self._habitual_mark or (None if commas else self._usual_mark)

    def order_of(self, readings: list[dict[str, Any]]) -> str | None:
        """Return the order of day and month in a column, or None if it is ambiguous."""
        if self.options.dates:
            return self.options.dates
        if order := _evidence(readings):
            self.order = self.order or order
            return order
        if all(len(set(each.values())) < 2 for each in readings):
            return "day-first"
        return self.order or self.habit.get("dates")

    @property
    def _habitual_mark(self) -> str | None:
        return self.habit.get("decimal") if self.habit.get("delimiter") == self.delimiter else None

    @property
    def _usual_mark(self) -> str | None:
        return "." if self.delimiter in (",", None) else None


def own_order(texts: Iterable[str]) -> str | None:
    """Return the order of day and month that these texts show by themselves, if they show one."""
    return _evidence(map(date_readings, texts), unanimous=True)


def _evidence(readings: Iterable[Mapping[str, Any]], unanimous: bool = False) -> str | None:
    """Return the convention that most of the cells with only one reading follow."""
    votes = [next(iter(each)) for each in readings if len(each) == 1]
    candidates = list(dict.fromkeys(votes))
    if not votes or (unanimous and len(candidates) > 1):
        return None
    return max(candidates, key=votes.count)
