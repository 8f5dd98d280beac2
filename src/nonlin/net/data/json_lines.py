"""Reads JSON Lines, or one JSON array of objects.

Python's parser reads them, since Polars refuses the NaN that Python itself writes, and a key whose
values differ in type.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nonlin.net.data.notation import Notation
from nonlin.net.data.table import Table
from nonlin.net.data.text import line_blocks
from nonlin.net.errors import DataError


def read_json(path: Path, notation: Notation, *_: object) -> Iterator[Table]:
    """Yield a table for each block. A key that a row lacks is a gap."""
    keys: dict[str, None] = {}
    for rows, unit in _numbered_rows(line_blocks(path, notation.options.encoding)):
        for number, row in rows.items():
            if not isinstance(row, dict):
                raise DataError(f"{unit} {number} is not an object with a key for each column")
            keys |= dict.fromkeys(row)
        if rows:
            yield _table(list(keys), rows, unit, notation)
    if not keys:
        raise DataError("it is empty")


def _numbered_rows(blocks: Iterator[bytes]) -> Iterator[tuple[dict[int, Any], str]]:
    first, above = next(blocks, b""), 0
    if first.lstrip().startswith(b"["):
        yield dict(enumerate(_parsed(b"".join([first, *blocks]), 1), 1)), "row"
        return
    for block in chain([first], blocks):
        lines = list(enumerate(block.splitlines(), above + 1))
        yield {number: _parsed(line, number) for number, line in lines if line.strip()}, "line"
        above += len(lines)


def _parsed(text: bytes, line: int) -> Any:
    try:
        return json.loads(text.decode())
    except json.JSONDecodeError as error:
        raise DataError(f"line {line + error.lineno - 1} is not valid JSON: {error.msg}") from None
    except RecursionError:
        raise DataError(f"line {line} is nested too deeply") from None


def _table(names: list[str], rows: dict[int, Any], unit: str, notation: Notation) -> Table:
    def column(position: int) -> Any:
        return np.fromiter((row.get(names[position]) for row in rows.values()), object, len(rows))

    numbers = list(rows)
    return Table(names, column, notation, lambda index: f"{unit} {numbers[index]}")
