"""Reads a sheet of an Excel or OpenDocument workbook, with each cell in its own type."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nonlin.net.data.header import SEARCHED_ROWS, BlankRows, advice_on, header_row, warn_of_a_total
from nonlin.net.data.notation import Notation
from nonlin.net.data.table import Table, Wanted
from nonlin.net.data.values import as_text
from nonlin.net.errors import DataError, choices


def read_sheet(path: Path, notation: Notation, wanted: Wanted) -> Iterator[Table]:
    """Yield the sheet that the key `sheet` names, or else the first with most `wanted` columns."""
    options, notation.delimiter = notation.options, ""
    candidates = []
    for name, whole in _sheets(path, options.sheet).items():
        if rows := whole[options.skip :]:
            sample = [[*map(as_text, row)] for row in rows[:SEARCHED_ROWS]]
            position, found = header_row(sample, () if options.header else wanted)
            candidates.append((found, name, rows, position))
    if not candidates:
        raise DataError("it is empty")
    _, name, rows, position = max(candidates, key=lambda each: each[0])
    names = options.header or [*map(as_text, rows[position])]
    if len(names) != len(rows[0]):
        raise DataError(f"sheet {name!r} has {len(rows[0])} columns, and `header` {len(names)}")
    start = position + (not options.header)
    numbered = dict(enumerate(rows[start:], options.skip + start + 1))
    lines = [n for n, row in numbered.items() if len(row) == 1 or any(map(as_text, row))]
    blank_rows = BlankRows()
    blank_rows.note(sorted(numbered.keys() - lines), lines[-1] if lines else 0)
    columns = np.array([numbered[line] for line in lines], object).reshape(-1, len(names)).T
    table = Table(
        names,
        columns.__getitem__,
        notation,
        lambda i: f"row {lines[i]} of {name!r}",
        advice_on(names, wanted),
    )
    yield table
    warn_of_a_total(table)
    blank_rows.report()


def _sheets(path: Path, only: str | None) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with (
            path.open("rb") as file,
            CalamineWorkbook.from_filelike(file) as book,
        ):
            if only not in (None, *book.sheet_names):
                raise DataError(f"it has no sheet {only!r}; {choices(only, book.sheet_names)}")
            names = [only] if only else book.sheet_names
            return {
                name: _rows(book.get_sheet_by_name(name, load_merged_cells=True)) for name in names
            }
    except CalamineError as error:
        raise DataError(f"it is not a whole workbook: {error}") from None


def _rows(sheet: Any) -> list[list[Any]]:
    """A cell that is merged down a column gives its value to each of its rows."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1] if left == right else ():
            row[left : left + 1] = rows[top][left : left + 1]
    return rows
