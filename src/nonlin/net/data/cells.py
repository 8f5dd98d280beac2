"""Cells as numbers, ids or text, with errors that say where the wrong one is."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from nonlin.net.config import TableOptions
from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError

TEXT = np.dtypes.StringDType()

_CHUNK = 2**16  # cells
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_OTHER_SIGNS = str.maketrans("−－＋．，", "--+.,")
_PLAIN = (float, int, bool, type(None))
_TRUTH = {"true": "1", "false": "0"}


def folded(text: str) -> str:
    """Without the differences that a reader overlooks."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def spelled(text: str) -> str:
    """One spelling for a value, whichever format it came through."""
    text = unicodedata.normalize("NFC", text.strip())
    if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal():
        return text[:-2]  # a column of whole numbers turns to floats when one is missing
    return text


def as_number(text: str) -> float:
    """`float`, less its rule for source code, by which the code 1_2 would be 12."""
    if "_" in text:
        raise ValueError(text)
    return float(text)


def _safe_to_cast(cells: HostArray) -> bool:
    """NumPy's cast is quick, but reads 1_2 as `float` does, and takes the real part of anything."""
    if cells.dtype.kind in "TU":
        return not np.strings.count(cells, "_").any()
    others = [cell for cell in cells.tolist() if type(cell) not in _PLAIN]
    return all(isinstance(cell, str) and "_" not in cell for cell in others)


def missing_numbers(options: TableOptions) -> list[float]:
    """Those that stand for an empty cell, such as -999. Only CSV has them as text."""
    numbers = []
    for word in options.missing:
        with suppress(ValueError):
            numbers.append(as_number(word.replace(options.decimal, ".")))
    return numbers


@dataclass(frozen=True)
class Cells:
    """A matrix of any dtype. `place(row, column)` describes a position in it."""

    values: HostArray
    place: Callable[[int, int], str]
    options: TableOptions

    def refuse(self, wrong: HostArray, why: str) -> None:
        """Raise an error about the first cell that is `wrong`, if there is one."""
        if wrong.any():
            self._fail(int(wrong.argmax()), why)

    @cached_property
    def numbers(self) -> HostArray:
        """Numbers of any real dtype, with NaN for an empty cell."""
        numbers = self._as_numbers()
        for marker in missing_numbers(self.options):
            if (marked := numbers == marker).any():
                numbers = np.where(marked, np.nan, numbers)
        return numbers

    def _as_numbers(self) -> HostArray:
        if self.values.dtype.kind in "fiub":
            return self.values
        if self.values.dtype.kind in "cmMV":
            self.refuse(np.ones(self.values.shape, bool), "is not a real number")
        numbers, cells = np.empty(self.values.size), self.values.reshape(-1)
        for start in range(0, len(cells), _CHUNK):
            span = slice(start, start + _CHUNK)
            numbers[span] = self._parsed(cells[span], start)
        return numbers.reshape(self.values.shape)

    def ids(self, size: int) -> HostArray:
        """Whole numbers below `size`, unless that is 0."""
        numbers = self.numbers
        if numbers.dtype.kind == "f":
            self.refuse(numbers != np.floor(numbers), "is not an id, a whole number")
            exact_below = min(2 / float(np.finfo(numbers.dtype).eps), 2.0**53)
            self.refuse(numbers > exact_below - 1, "is too large to be an exact id")
        highest = (size or 2**63) - 1
        above = numbers > (highest if numbers.dtype.kind != "b" else min(highest, 1))
        self.refuse((numbers < 0) | above, f"is not an id from 0 to {highest}")
        return numbers.astype(np.int64).reshape(-1)

    @cached_property
    def distinct(self) -> tuple[list[str], HostArray]:
        """The different texts of one column, in order of appearance, and which each row has."""
        index: dict[Any, int] = {}
        try:
            rows = [index.setdefault(cell, len(index)) for cell in self.values.ravel().tolist()]
        except TypeError:
            self._fail(0, "is in a column that holds more than text and numbers")
        cells: Iterable[Any] = index
        if self.values.dtype == np.float32:  # 0.1, as it was typed, and not 0.10000000149
            cells = (c if c.is_integer() else float(str(np.float32(c))) for c in index)
        texts: dict[str, int] = {}
        codes = [texts.setdefault(self._text(cell), len(texts)) for cell in cells]
        return list(texts), np.array(codes, np.int64)[np.array(rows, np.int64)]

    def _text(self, cell: Any) -> str:
        """Nothing for an empty cell."""
        if cell is None or (isinstance(cell, float | np.floating) and np.isnan(cell)):
            return ""
        text = spelled(cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell))
        return "" if text in self._missing else text

    @cached_property
    def _missing(self) -> set[str]:
        return set(map(spelled, self.options.missing))

    def _parsed(self, cells: HostArray, start: int) -> HostArray:
        if self.options.decimal == "." and not self.options.missing and _safe_to_cast(cells):
            with suppress(ValueError, OverflowError):
                return cells.astype(np.float64)
        numbers = np.empty(len(cells))
        for i, cell in enumerate(cells.tolist()):
            try:
                numbers[i] = self._number(cell)
            except (TypeError, ValueError, OverflowError):
                self._fail(start + i, f"is not a number{self._advice(str(cell))}")
        return numbers

    def _number(self, cell: Any) -> float:
        if isinstance(cell, Real | Decimal | np.bool_):
            return float(cell)
        if not isinstance(cell, str | bytes | None):
            raise TypeError(cell)
        text = (cell.decode() if isinstance(cell, bytes) else cell or "").strip()
        if not text or text in self.options.missing:
            return np.nan
        text = text.translate(_OTHER_SIGNS)
        if self.options.decimal == ",":
            text = text.translate(_SWAPPED_MARKS)
        return as_number(_TRUTH.get(text.lower(), text))

    def _advice(self, text: str) -> str:
        other = "," if self.options.decimal == "." else "."
        if other in text and any(map(str.isdigit, text)):
            return (
                f'; if {other!r} is its decimal mark, set decimal = "{other}" in the config\'s '
                "[table], and if it groups digits, save the numbers without it"
            )
        if any(map(str.isdigit, text)):
            return "; save plain numbers, without units or grouped digits"
        return (
            "; text needs an encoding on its layer, and a word for an empty cell belongs in "
            "`missing` in the config's [table]"
        )

    def _fail(self, position: int, why: str) -> NoReturn:
        row, column = divmod(position, self.values.shape[1])
        cell = self.values[row, column]
        cell = cell.item() if isinstance(cell, np.generic) else cell
        shown = f"{cell!r:.60}" if self._text(cell) else "an empty cell"
        raise DataError(f"{self.place(row, column)}: {shown} {why}")
