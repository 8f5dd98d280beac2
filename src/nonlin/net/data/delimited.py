"""Reads CSV and its relatives a block at a time. No type is guessed from the cells.

Polars parses a block in which each line is one whole row. It would misread the others without a
word, so those go to Python's `csv`, which also tells on which line a fault is.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nonlin.net.data.header import SEARCHED_ROWS, BlankRows, advice_on, header_row, warn_of_a_total
from nonlin.net.data.notation import Notation, how_to_set
from nonlin.net.data.polars_pool import polars, polars_works
from nonlin.net.data.table import Table, Wanted, matcher, name_key
from nonlin.net.data.text import line_blocks
from nonlin.net.errors import DataError

MAX_CELL = 2**24  # characters

_TITLE = "; if a title stands above the header, set the table key `skip`"
_DELIMITERS = ",;\t|"
_HINT = re.compile(r'"?sep=(.)"?', re.IGNORECASE)  # Excel reads and writes such a first line.


class _Unfinished(DataError):
    """A quoted cell goes on beyond the end of its block."""


def read_delimited(path: Path, notation: Notation, wanted: Wanted) -> Iterator[Table]:
    """Yield at least one table. The `wanted` names help to find the header and the delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    blocks = line_blocks(path, notation.options.encoding)
    reader, rest = _past_the_header(blocks, notation, wanted)
    unfinished, last = None, None
    for block in chain([b""], blocks):
        block = rest + block
        end = len(block)
        if len(reader.names) == 1:  # Blank lines are gaps only if a row follows them.
            end = block.index(b"\n", len(block.rstrip())) + 1 if block.strip() else 0
        try:
            table = reader.table(block[:end]) if end else None
        except _Unfinished as error:
            unfinished, rest = error, block
            continue
        unfinished, rest = None, block[end:]
        if table:
            yield (last := table)
    if unfinished:
        raise unfinished
    if last is None:
        yield (last := reader.table(b""))
    warn_of_a_total(last)
    reader.blank_rows.report()


def _past_the_header(
    blocks: Iterator[bytes], notation: Notation, wanted: Wanted
) -> tuple[_Reader, bytes]:
    options, start = notation.options, b""
    for block in blocks:
        start += block
        if _count(start, "\n") > options.skip + SEARCHED_ROWS:
            break
    lines = start.split(b"\n", options.skip + SEARCHED_ROWS)[options.skip : -1]
    sample = [line.decode()[:MAX_CELL] for line in lines]
    filled = [i for i, line in enumerate(sample) if line.strip(f' "{_DELIMITERS}')]
    hint = _HINT.fullmatch(sample[filled[0]]) if filled else None
    if len(filled) <= bool(hint):
        raise DataError("it is empty")
    if "\0" in sample[filled[0]]:
        raise DataError(f"it is not plain text; for UTF-16, {how_to_set('encoding', 'utf-16-le')}")
    first = filled[bool(hint)]
    given = options.delimiter or (hint and hint[1])
    delimiter, above = _layout(sample[first:], given or _DELIMITERS, notation, wanted)
    line, notation.delimiter = options.skip + first + above, delimiter
    body = io.BytesIO(start)
    for _ in range(line):
        body.readline()
    names = options.header
    if not names:
        records = _records(map(bytes.decode, body), delimiter, options.quoted, strict=False)
        try:
            names, line = [name.strip() for name in next(records)], line + records.line_num
        except csv.Error as error:
            raise DataError(f"its header is not valid CSV ({error})") from None
    return _Reader(names, delimiter, notation, wanted, line), body.read()


def _layout(
    lines: list[str], delimiters: str, notation: Notation, wanted: Wanted
) -> tuple[str, int]:
    """Return the delimiter, and the number of lines above the header."""
    names, quoted = notation.options.header, notation.options.quoted
    ranked = []
    for delimiter in delimiters:
        rows: list[list[str]] = [
            next(_records([line], delimiter, quoted, strict=False), []) for line in lines
        ]
        if names:  # Text has commas by chance more often than it has the others.
            fitting = sum(len(row) == len(names) for row in rows)
            ranked.append(((fitting, "|,;\t".find(delimiter)), delimiter, 0))
        else:
            position, found = header_row(rows, wanted)
            ranked.append(((found, len(rows[position])), delimiter, position))
    return max(ranked, key=lambda each: each[0])[1:]


def _records(lines: Any, delimiter: str, quoted: bool | None, *, strict: bool = True) -> Any:
    quoting: Any = csv.QUOTE_NONE if quoted is False else csv.QUOTE_MINIMAL
    spaced = delimiter != " "
    return csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=spaced, strict=strict
    )


def _count(block: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)))


class _Reader:
    """Parses the blocks of one file in turn, and counts its lines and rows."""

    def __init__(
        self, names: list[str], delimiter: str, notation: Notation, wanted: Wanted, line: int
    ) -> None:
        self.names, self.blank_rows = names, BlankRows()
        self._delimiter, self._notation, self._quoted = delimiter, notation, notation.options.quoted
        self._line, self._rows = line, 0
        self._named = max((i + 1 for i, name in enumerate(names) if name), default=1)
        exact = {name_key(name): numeric for name, numeric in wanted.items()}
        patterns = [(matcher(name), numeric) for name, numeric in wanted.items() if "*" in name]
        self._numeric, self._advice = [], advice_on(names, wanted)
        for i, name in enumerate(names):
            uses = [numeric for test, numeric in patterns if test(name)]
            uses += [exact[name_key(name)]] if name_key(name) in exact else []
            self._numeric += [str(i)] * bool(uses and all(uses))

    def table(self, block: bytes) -> Table:
        count, above = _count(block, "\n"), self._rows
        lines: Sequence[int] = range(self._line + 1, self._line + count + 1)
        columns = self._regular(block, count)
        if columns is None:
            columns, lines = self._irregular(block)
        else:
            self.blank_rows.note([], lines[-1])
        self._line, self._rows = self._line + count, above + len(lines)

        def row(index: int) -> str:
            return f"row {above + index + 1} (line {lines[index]})"

        return Table(self.names, columns.__getitem__, self._notation, row, self._advice)

    def _regular(self, block: bytes, lines: int) -> list[Any] | None:
        """Return the block's columns, or None unless each line is one row with something in it."""
        delimiter, width = self._delimiter, len(self.names)
        if not (lines and delimiter.isascii() and polars_works()):
            return None
        quotes = self._quoted is not False and b'"' in block
        if quotes and not _simply_quoted(block, delimiter):
            return None
        frame = self._parsed(block, quotes, self._numeric if self._notation.takes_points else [])
        if frame is None or len(frame) != lines:
            return None
        columns: list[Any] = frame.get_columns()
        texts = [column for column in columns if not column.dtype.is_float()]
        if columns[-1].has_nulls():  # Polars pads a short row.
            inside = (text.str.count_matches(delimiter, literal=True).sum() for text in texts)
            if _count(block, delimiter) != lines * (width - 1) + (sum(inside) if quotes else 0):
                return None
        if any(column.dtype.is_float() and not column.has_nulls() for column in columns):
            return columns
        blank = np.ones(lines, bool)
        for column in columns:
            blank &= (column.cast(str).str.strip_chars() == "").fill_null(True).to_numpy()
            if not blank.any():
                return columns
        return None

    def _parsed(self, block: bytes, quotes: bool, numeric: list[str]) -> Any:
        """Parse the `numeric` columns at once, until a cell of theirs is no plain numeral."""
        pl = polars()
        schema = {str(i): pl.String for i in range(len(self.names))}
        try:
            return pl.read_csv(
                block,
                has_header=False,
                separator=self._delimiter,
                quote_char='"' if quotes else None,
                schema=schema | dict.fromkeys(numeric, pl.Float64),
            )
        except (pl.exceptions.PolarsError, OSError):
            if not numeric or (frame := self._parsed(block, quotes, [])) is None:
                return None
            self._numeric = []
            return frame

    def _irregular(self, block: bytes) -> tuple[Any, list[int]]:
        lines = [f"{line}\n" for line in block.decode().split("\n")[:-1]]
        if self._quoted is None and self._delimiter == "\t" and self._quotes_are_text(lines):
            self._quoted = False
        rows: list[list[str]] = []
        width, starts, blank = len(self.names), [], []
        for start, record in self._numbered(lines):
            if width == 1 and len(record) < 2:
                record = record or [""]
            elif not "".join(record).strip():
                blank += [start] * (len(record) >= self._named)
                continue
            elif len(record) < self._named or "".join(record[self._named :]).strip():
                raise self._ragged(record, start, self._rows + len(rows) + 1)
            rows.append(record if len(record) == width else (record + [""] * width)[:width])
            starts.append(start)
        self.blank_rows.note(blank, starts[-1] if starts else 0)
        return np.array(rows, object).reshape(-1, width).T, starts

    def _numbered(self, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
        records, start = _records(lines, self._delimiter, self._quoted), self._line + 1
        try:
            for record in records:
                yield start, record
                start = self._line + records.line_num + 1
        except csv.Error as error:
            plain = f"if its quotes are plain text, {how_to_set('quoted', 'false')}"
            if "field limit" in str(error):
                raise DataError(
                    f"line {start} has a cell of over {MAX_CELL:,} characters"
                ) from None
            kind = _Unfinished if "end of data" in str(error) else DataError
            raise kind(f"line {start} is not valid CSV ({error}); {plain}") from None

    def _quotes_are_text(self, lines: list[str]) -> bool:
        """Many programs write TSV without quoting. Then each line is a row, whatever its quotes."""
        filled = [line for line in lines if line.strip()]
        if any(line.count("\t") != len(self.names) - 1 for line in filled):
            return False
        try:
            return sum(1 for _ in _records(filled, "\t", True)) < len(filled)
        except csv.Error:
            return True

    def _ragged(self, record: list[str], line: int, row: int) -> DataError:
        count, width, names = len(record), self._named, self.names
        end = f"before column {names[count]!r}" if count < width else f"after column {names[-1]!r}"
        return DataError(
            f"row {row} (line {line}) has {count} cells and the header has {width}: it ends {end}"
            + (_TITLE if count > width and row == 1 else "")
        )


def _simply_quoted(block: bytes, delimiter: str) -> bool:
    """Whether every quote opens a cell, closes one, or is doubled inside one."""
    codes = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
    fitting = (outside == ord(delimiter)) | (outside == ord("\n")) | (outside == ord('"'))
    return len(quotes) % 2 == 0 and bool(fitting.all())
