"""Finds the header among the first rows of a sheet or a text file, and what is left below it."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence

from nonlin.net.data.table import matcher

log = logging.getLogger("nonlin.net")

SEARCHED_ROWS = 50
TITLE = "; if a title stands above the header, set the table key `skip`"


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
