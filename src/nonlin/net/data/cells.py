"""Reads columns as numbers, dates, ids or text, with errors that say where the wrong cell is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from nonlin.net.data.notation import Notation, how_to_set
from nonlin.net.data.values import (
    as_text,
    date_readings,
    days,
    is_gap,
    number_readings,
    spelled,
)
from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError

_NUMBERS = (Real, Decimal, np.bool_)
_CURRENCIES = frozenset("$€£¥₹")


def missing_numbers(missing: Iterable[str], mark: str | None) -> list[float]:
    """Return the words for a gap that are numbers, such as -999, which a frame holds as numbers."""
    found = [readings for word in missing if (readings := number_readings(word))]
    return [float(each.get(mark or ".") or next(iter(each.values()))) for each in found]


@dataclass(frozen=True)
class Cells:
    """The columns that one layer reads.

    `columns` is a transposed matrix, or a list of NumPy vectors and Polars series. `place(row,
    column)` describes a position, and `nearby()` gives texts from other columns of the same table.
    """

    columns: Any
    place: Callable[[int, int], str]
    notation: Notation
    missing: Sequence[str] = ()
    nearby: Callable[[], Iterable[str]] = tuple

    def __len__(self) -> int:
        return len(self.columns[0])

    def take(self, rows: HostArray) -> Cells:
        """Keep some rows, which messages still call by their first numbers."""
        columns = [column[rows] for column in self.columns]
        return replace(self, columns=columns, place=lambda row, i: self.place(int(rows[row]), i))

    def refuse(self, wrong: HostArray, why: str) -> None:
        """Raise an error about the first cell that is `wrong`, if there is one."""
        if wrong.any():
            row, column = divmod(int(wrong.argmax()), wrong.size // len(wrong))
            self._fail(row, column % len(self.columns), why)

    @cached_property
    def numbers(self) -> HostArray:
        """A matrix of any real dtype, with NaN for a gap."""
        if isinstance(self.columns, np.ndarray) and self.columns.dtype.kind in "fiub":
            return self._without_markers(self.columns.T)
        columns = [self._without_markers(self._numbers(i)) for i in range(len(self.columns))]
        return np.stack(columns).T

    @cached_property
    def dates(self) -> HostArray:
        """A matrix of days since 1970-01-01, with NaN for a gap."""
        return np.stack([self._dates(i) for i in range(len(self.columns))]).T

    @cached_property
    def gaps(self) -> HostArray:
        """A matrix that says which cells of numbers or dates have no value."""
        try:
            return np.isnan(self.numbers)
        except DataError:
            found = map(self.texts, range(len(self.columns)))
            return np.stack([np.array([*map(is_gap, t)], bool)[codes] for t, codes in found]).T

    def ids(self, size: int) -> HostArray:
        """Read one column as whole numbers below `size`, unless that is 0."""
        numbers, column = self.numbers, self.columns[0]
        if numbers.dtype.kind == "f":
            self.refuse(numbers != np.floor(numbers), "is not an id, a whole number")
            rounded = numbers > min(2 / float(np.finfo(numbers.dtype).eps), 2.0**53) - 1
            if rounded.any():
                texts, codes = self.distinct
                exact = np.array([t.isdecimal() for t in texts], bool)[codes]
                if isinstance(column[int(rounded.argmax())], float | np.floating):
                    exact[:] = False
                self.refuse(rounded[:, 0] & ~exact, "is too large to be an exact id")
                wholes = np.array([int(t) if t.isdecimal() else 0 for t in texts], object)[codes]
                numbers = np.where(rounded, wholes[:, None], numbers.astype(object))
        highest = (size or 2**63) - 1
        above = numbers > (highest if numbers.dtype.kind != "b" else min(highest, 1))
        self.refuse((numbers < 0) | above, f"is not an id from 0 to {highest}")
        return numbers.astype(np.int64).reshape(-1)

    @cached_property
    def distinct(self) -> tuple[list[str], HostArray]:
        """The `texts` of the first column."""
        return self.texts(0)

    def texts(self, index: int) -> tuple[list[str], HostArray]:
        """Return a column's different texts, with "" for a gap, and which of them each row has."""
        cells, rows = self._distinct_cells(index)
        if str(self.columns[index].dtype).lower() == "float32":  # 0.1, and not 0.10000000149
            cells = [c if c is None or c.is_integer() else np.float32(c) for c in cells]
        texts: dict[str, int] = {}
        codes = [texts.setdefault(self._text(cell), len(texts)) for cell in cells]
        return list(texts), np.array(codes, np.int64)[rows]

    def date_order(self, texts: Sequence[str], codes: HostArray, index: int = 0) -> str:
        """Return the order of day and month in a column, or refuse its first ambiguous date."""
        readings = [date_readings(text) for text in texts]
        if (order := self.notation.order_of(readings)) is None:
            unclear = np.array([len(set(each.values())) > 1 for each in readings])[codes]
            advice = how_to_set("dates", "day-first", "month-first")
            why = f"is an ambiguous date, since its day or its month may come first: {advice}"
            self._fail(int(unclear.argmax()), index, why)
        return order

    def _distinct_cells(self, index: int) -> tuple[list[Any], HostArray]:
        column = self.columns[index]
        if is_polars_text(column):
            import polars as pl

            found = column.drop_nulls().unique(maintain_order=True)
            codes = column.cast(pl.Enum(found)).to_physical().cast(pl.Int64)
            gap = [None] * column.has_nulls()
            return [*found.to_list(), *gap], codes.fill_null(len(found)).to_numpy()
        if isinstance(column, np.ndarray) and column.dtype.kind in "fiub":
            found, rows = np.unique(column, return_inverse=True)
            return found.tolist(), rows
        cells = column.tolist() if isinstance(column, np.ndarray) else column.to_list()
        places: dict[Any, int] = {}
        try:
            codes = [places.setdefault(cell, len(places)) for cell in cells]
        except TypeError:
            self._fail(0, index, "is in a column that holds more than text and numbers")
        return list(places), np.array(codes, np.int64)

    def _text(self, cell: Any) -> str:
        text = as_text(cell)
        return "" if self.missing and self._is_marker(text) else text

    def _is_marker(self, text: str) -> bool:
        if text in self._missing_words:
            return True
        numbers = number_readings(text).values() if self._missing_numbers else ()
        return any(float(number) in self._missing_numbers for number in numbers)

    @cached_property
    def _missing_words(self) -> set[str]:
        return set(map(spelled, self.missing))

    @cached_property
    def _missing_numbers(self) -> list[float]:
        return missing_numbers(self.missing, self.notation.options.decimal)

    def _without_markers(self, numbers: HostArray) -> HostArray:
        for marker in self._missing_numbers if self.missing else ():
            if (marked := numbers == marker).any():
                numbers = np.where(marked, np.nan, numbers)
        return numbers

    def _numbers(self, index: int) -> HostArray:
        column = self.columns[index]
        if isinstance(column, np.ndarray):
            if column.dtype.kind in "fiub":
                return column
            if column.dtype.kind in "cV" and len(column):
                self._fail(0, index, "is not a real number")
        elif column.dtype.is_integer() or column.dtype.is_float():
            return column.to_numpy()  # type: ignore[no-any-return]
        elif is_polars_text(column) and (plain := self._plain_numbers(column)) is not None:
            return plain
        return self._parsed_numbers(index)

    def _plain_numbers(self, texts: Any) -> HostArray | None:
        """Let Polars convert a column of plain numerals and gaps. Return None for any other."""
        if not self.notation.takes_points:
            if texts.str.contains(".", literal=True).any():
                return None
            if self.notation.mark == ",":
                texts = texts.str.replace(",", ".", literal=True)
        numbers = texts.cast(float, strict=False)
        if numbers.null_count() > texts.null_count():
            numbers = texts.str.strip_chars().cast(float, strict=False)
            others = texts.filter(numbers.is_null()).drop_nulls().unique()
            if not all(is_gap(self._text(text)) for text in others):
                return None
        return numbers.to_numpy()  # type: ignore[no-any-return]

    def _parsed_numbers(self, index: int) -> HostArray:
        cells, codes = self._distinct_cells(index)
        numbers, texts = np.full(len(cells), np.nan), {}
        for i, cell in enumerate(cells):
            if isinstance(cell, _NUMBERS):
                numbers[i] = Decimal(cell) if isinstance(cell, int) else cell  # inf if too large
            elif not is_gap(text := self._text(cell)):
                texts[i] = cell if isinstance(cell, str) else text
        readings = [number_readings(text) for text in texts.values()]
        characters = set("".join(texts.values()))
        mark = self.notation.mark_of(readings, "," in characters, self.nearby)
        currencies = characters & _CURRENCIES
        for (i, text), each in zip(texts.items(), readings, strict=True):
            why = _why_no_number(text, each, mark)
            if not why and len(currencies) > 1 and max(currencies) in text:
                why = "is in another currency than other cells of its column"
            if why:
                self._fail(int((codes == i).argmax()), index, why)
            numbers[i] = float(each[mark or "."])
        return numbers[codes]

    def _dates(self, index: int) -> HostArray:
        texts, codes = self.texts(index)
        order, numbers = self.date_order(texts, codes, index), np.full(len(texts), np.nan)
        for i, text in enumerate(texts):
            if order in (readings := date_readings(text)):
                numbers[i] = days(readings[order])
            elif not is_gap(text):
                why = f"is not {order} like the rest" if readings else "is not a date"
                self._fail(int((codes == i).argmax()), index, f"{why}; write dates as 2024-01-31")
        return numbers[codes]

    def _fail(self, row: int, index: int, why: str) -> NoReturn:
        cell = self.columns[index][row]
        cell = cell.item() if isinstance(cell, np.generic) else cell
        shown = f"{cell!r:.60}" if self._text(cell) else "an empty cell"
        raise DataError(f"{self.place(row, index)}: {shown} {why}")


def is_polars_text(column: Any) -> bool:
    return not isinstance(column, np.ndarray) and str(column.dtype) == "String"


def _why_no_number(text: str, readings: dict[str, str], mark: str | None) -> str | None:
    if not readings:
        if any(map(str.isdigit, text)):
            return "is not a number; save plain numbers, without units"
        advice = how_to_set("missing", text[:20].strip())
        return f"is not a number; text needs an encoding, and if it means a gap, {advice}"
    if mark is None and len(set(map(float, readings.values()))) > 1:
        point, comma = (f"{float(readings[mark]):.15g}" for mark in ".,")
        advice = how_to_set("decimal", ".", ",")
        return f"is ambiguous: {point} with a decimal point, {comma} with a decimal comma; {advice}"
    if (mark or ".") not in readings:
        return f"is not a number with the decimal mark {mark!r}, which its column has"
    return None
