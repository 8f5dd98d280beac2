"""Writes what a network predicted, as CSV or .npy."""

from __future__ import annotations

import csv
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from nonlin.files import replacing
from nonlin.net import Sequences
from nonlin.net.devices import HostArray
from nonlin.net.sequences import Segments

# A spreadsheet may start a cell at any of these separators, whatever the file's own is.
_BEFORE_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=\s*[=@＝＠＋－]|\s*[-+](?![\d.]+$))")
_CHUNK = 2**12  # rows


def write_predictions(
    predicted: Any, name: str, labels: Sequence[str] | None, path: Path | None
) -> None:
    if path is None:
        _write_csv(sys.stdout, predicted, name, labels)
        return
    with replacing(path) as draft:
        if path.suffix.lower() == ".npy":
            with draft.open("wb") as binary:
                np.save(binary, _rows(predicted))
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                _write_csv(file, predicted, name, labels)


def _rows(predicted: Any) -> HostArray:
    rows: HostArray = predicted.rows if isinstance(predicted, Sequences) else predicted
    return rows if rows.ndim == 2 else rows[:, None]


def _write_csv(file: TextIO, predicted: Any, name: str, labels: Sequence[str] | None) -> None:
    rows, leading = _rows(predicted), {}
    width = rows.shape[1]
    if isinstance(predicted, Sequences):
        leading["sequence"] = Segments(predicted.offsets).owners
    headings = [name] if width == 1 else [f"{name}.{i}" for i in range(width)]
    if labels:
        best = (rows[:, 0] > 0.5).astype(int) if width == 1 else rows[:, : len(labels)].argmax(1)
        texts = np.array([*map(_as_text, labels), ""], object)
        leading["prediction"] = texts[np.where(np.isnan(rows).any(axis=1), -1, best)]
        named = labels[1:2] if width == 1 else labels[:width]
        headings[: len(named)] = [f"{name}.{label}" for label in named]
    bare_return = "\r" in "".join([name, *(labels or ())])  # which Python 3.11 leaves unquoted
    quoting: Any = csv.QUOTE_ALL if bare_return else csv.QUOTE_MINIMAL
    writer = csv.writer(file, lineterminator="\n", quoting=quoting)
    writer.writerow(map(_as_text, [*leading, *headings]))
    writer.writerows(_records(list(leading.values()), rows))


def _records(leading: list[HostArray], rows: HostArray) -> Iterator[tuple[Any, ...]]:
    for start in range(0, len(rows), _CHUNK):
        span = slice(start, start + _CHUNK)
        numbers = rows[span].T.astype(np.dtypes.StringDType()).tolist()
        yield from zip(*(column[span].tolist() for column in leading), *numbers, strict=True)


def _as_text(label: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return _BEFORE_FORMULA.sub("'", label)
