"""CSV and its relatives. Every cell is read as the text that it is, and nothing is guessed."""

from __future__ import annotations

import csv
import logging
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from nonlin.net.config import TableOptions
from nonlin.net.data.cells import TEXT
from nonlin.net.data.table import Table
from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError

log = logging.getLogger("nonlin.net")

_DELIMITERS = ",;\t|"
_CHUNK = 2**14  # cells that are Python strings at one time
_TITLE = "; if a title stands above the header, set `skip` in the config's [table]"


def read_delimited(path: Path, options: TableOptions) -> Table:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return _table(_records(file, options), options)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text: save it as CSV in UTF-8") from None
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _records(file: TextIO, options: TableOptions) -> Iterator[tuple[int, list[str]]]:
    """Each record from the first that has anything in it, with the line on which it starts."""
    delimiter = options.delimiter
    for above, first in enumerate(file):
        if above >= options.skip and first.strip(f' \n"{_DELIMITERS}'):
            if not (first.lower().startswith("sep=") and len(first) == 6):  # Excel's own hint
                break
            delimiter = delimiter or first[4]
    else:
        raise DataError("it is empty")
    delimiter = delimiter or max(_DELIMITERS, key="".join(first.split('"')[::2]).count)
    latest = first

    def remembered() -> Iterator[str]:
        nonlocal latest
        for latest in chain([first], file):  # noqa: UP028
            yield latest

    reader = csv.reader(
        remembered(),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if options.quoted else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
        strict=True,
    )
    line = above + 1
    try:
        for record in reader:
            yield line, [] if latest.isspace() and delimiter not in latest else record
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"line {line} is not valid CSV ({error}); if its quotes are plain text, set "
            "quoted = false in the config's [table]"
        ) from None


def _table(records: Iterator[tuple[int, list[str]]], options: TableOptions) -> Table:
    names = options.header or [name.strip() for name in next(records)[1]]
    lines = array("q")
    rows = _rows(records, names, lines)
    chunks: list[HostArray] = [np.empty((0, len(names)), TEXT)]
    while chunk := list(islice(rows, _CHUNK // len(names) + 1)):
        chunks.append(np.array(chunk, TEXT))

    def read(positions: Sequence[int]) -> HostArray:
        return np.concatenate([chunk[:, positions] for chunk in chunks])

    return Table(names, read, lambda row: f"row {row + 1} (line {lines[row]})", _TITLE)


def _rows(
    records: Iterator[tuple[int, list[str]]], names: list[str], lines: array[int]
) -> Iterator[list[str]]:
    """Blank rows are left out, but between the rows of a lone column they are its empty cells."""
    width, gaps, emptied, warned = len(names), [], 0, False
    named = max((i + 1 for i, name in enumerate(names) if name), default=0)
    for line, record in records:
        blank = not (record and record[0].strip()) and not "".join(record).strip()
        if blank and not len(record) == width == 1:  # which is a quoted empty cell
            gaps += [line] * (width == 1)
            emptied = emptied or line * (len(record) == width)
            continue
        if emptied and not warned:
            log.warning("line %d has only empty cells: rows like it are skipped", emptied)
            warned = True
        if gaps:
            lines.extend(gaps)
            yield from ([""] for _ in gaps)
            gaps = []
        if len(record) != width or named < width:
            if len(record) < named or "".join(record[named:]).strip():
                raise _ragged(record, names[:named], line, len(lines) + 1)
            record = (record + [""] * width)[:width]
        lines.append(line)
        yield record


def _ragged(record: list[str], names: list[str], line: int, row: int) -> DataError:
    count, width = len(record), len(names)
    where = f"before column {names[count]!r}" if count < width else f"after column {names[-1]!r}"
    return DataError(
        f"row {row} (line {line}) has {count} cells and the header has {width}: it ends {where}"
        + (_TITLE if count > width and (row == 1 or width == 1) else "")
    )
