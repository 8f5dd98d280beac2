"""Finds the rows of a sheet or a text file that are not data: titles, blank rows and totals."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Sequence

from nonlin.net.data.notation import how_to_set
from nonlin.net.data.table import Table, matcher

log = logging.getLogger("nonlin.net")

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale?|totaal)[:.]?", re.IGNORECASE)

SEARCHED_ROWS = 50


def header_row(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[int, int]:
    """Return the position of the header in `rows`, and how many of the `wanted` names it has.

    The header is the first of the fullest rows that have the most of those names. If no row has
    any, it is the first row that is not blank. Whatever stands above it is a title.
    """
    tests = [matcher(name) for name in list(wanted)[:20] if name.strip("*")]

    def rank(position: int) -> tuple[int, int, int]:
        cells = [cell for cell in rows[position] if cell.strip()]
        found = sum(any(map(test, cells)) for test in tests)
        return found, len(cells) if found else bool(cells), -position

    best = max(range(len(rows)), key=rank)
    return best, rank(best)[0]


def advice_on(names: Sequence[str], wanted: Collection[str]) -> str:
    """Return what to add to an error, if the header has none of the wanted names."""
    if header_row([names], wanted)[1]:
        return ""
    return f"; if the file has no header, {how_to_set('header', 'NAME,NAME,...')}"


def warn_of_a_total(table: Table) -> None:
    """Point out a last row that looks like a spreadsheet's totals, which would pass for data."""
    cells = (column[-1] for column in map(table.column, range(len(table.names))) if len(column))
    label = next((cell for cell in cells if isinstance(cell, str) and cell.strip()), "")
    if _TOTAL.fullmatch(label.strip()):
        where = table.row(len(table.column(0)) - 1)
        log.warning("%s says %r and is read as data: if it holds totals, delete it", where, label)


class BlankRows:
    """Counts the rows of empty cells that have data below them, since they shift later rows up."""

    def __init__(self) -> None:
        self._count, self._pending, self._first = 0, 0, 0

    def note(self, blank: Sequence[int], last_filled: int) -> None:
        """Take the line numbers of a block's blank rows, and that of its last row with data."""
        self._first = self._first or (blank[0] if len(blank) else 0)
        if last_filled:
            above = sum(line < last_filled for line in blank)
            self._count, self._pending = self._count + self._pending + above, len(blank) - above
        else:
            self._pending += len(blank)

    def report(self) -> None:
        if self._count:
            log.warning(
                "skipped %d row%s of empty cells, the first on line %d, so results do not line up "
                "with the file by position: join them by a column, which `predict --keep` copies",
                self._count,
                "s" * (self._count > 1),
                self._first,
            )
