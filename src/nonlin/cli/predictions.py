"""Writes what a network predicts as CSV, Parquet or .npy, one block of rows at a time."""

from __future__ import annotations

import logging
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl

from nonlin.cli.outputs import whole_file
from nonlin.net import Network, Sequences
from nonlin.net.data.feeds import Part
from nonlin.net.data.values import as_text
from nonlin.net.devices import HostArray
from nonlin.net.sequences import Segments
from nonlin.net.wiring import needed_for

log = logging.getLogger("nonlin.net")

SUFFIXES = (".csv", ".parquet", ".npy")

# A spreadsheet may start a cell at any of these separators, whatever the file's own is. It runs a
# cell that starts with one of these signs, unless the rest is a number or nothing but signs.
_SUSPECT = r"(?:^|[;\t\r\n])\s*[-+=@＝＠＋－]"
_BEFORE_FORMULA = re.compile(
    r"(?:^|(?<=[;\t\r\n]))(?=\s*[-+=@＝＠＋－])(?![-+=@/\s]*$|\s*[-+][\d.,]+(?:[eE][-+]?\d+|%)?\s*$)"
)


class Block(NamedTuple):
    """The predictions for some rows, and the input's columns that go with them."""

    predicted: Any
    kept: Sequence[pl.Series] = ()


class Headings(NamedTuple):
    layer: str
    labels: Sequence[str] | None = None
    best: str = "prediction"  # of the column with the most likely label

    @classmethod
    def of(cls, model: Network, layer: str) -> Headings:
        """A layer that has the name of the column it predicts gives that name to the best label."""
        target = model.preparation.roles.data.get(model.preparation.roles.predicted.get(layer, ""))
        named_after_it = target is not None and target.columns == [layer]
        return cls(layer, model.labels(layer), layer if named_after_it else "prediction")


def predicted_blocks(
    model: Network, data: Path, layer: str, keep: Sequence[str]
) -> Iterator[Block]:
    layers = needed_for(model.layers, [model.output_layer(layer)])
    feed = model.preparation.opened(data, [*keep, *(n for k in keep for n in k.split(","))])
    for part, rows in model.preparation.with_sources(feed, layers):
        yield Block(model.predict(rows, layer), _kept(part, keep))


def write_predictions(blocks: Iterable[Block], headings: Headings, path: Path | None) -> None:
    """Write to `path`, which appears only once it is whole, or else to standard output."""
    if path is None:
        sys.stdout.flush()
        _write_csv(sys.stdout.buffer, _frames(blocks, headings))
        return
    with whole_file(path) as file:
        if path.suffix.lower() == ".npy":
            _write_npy(file, (_rows(block.predicted) for block in blocks))
        elif path.suffix.lower() == ".parquet":
            _write_parquet(file, _frames(blocks, headings))
        else:
            _write_csv(file, _frames(blocks, headings))


def _kept(part: Part, keep: Sequence[str]) -> list[pl.Series]:
    """Copy columns as the file has them. One name may be several, with commas between them."""
    table = part.table
    wanted = [name for each in keep for name in ([each] if table.has(each) else each.split(","))]
    found = (table.position(name) for pattern in wanted for name in table.matching([pattern]))
    columns = []
    for position in dict.fromkeys(found):
        cells = table.column(position)
        if not isinstance(cells, pl.Series):
            texts = [(cell if isinstance(cell, str) else as_text(cell)) or None for cell in cells]
            cells = pl.Series(texts, dtype=pl.String)
        columns.append(cells.alias(table.names[position]))
    return columns


def _rows(predicted: Any) -> HostArray:
    rows: HostArray = predicted.rows if isinstance(predicted, Sequences) else predicted
    return rows if rows.ndim == 2 else rows[:, None]


def _frames(blocks: Iterable[Block], headings: Headings) -> Iterator[pl.DataFrame]:
    (name, labels, best), sequences = headings, 0
    for predicted, kept in blocks:
        rows, columns = _rows(predicted), []
        width = rows.shape[1]
        if isinstance(predicted, Sequences):
            owners = Segments(predicted.offsets).owners
            columns.append(pl.Series("sequence", owners + sequences))
            kept, sequences = [column.gather(owners) for column in kept], sequences + len(predicted)
        names = [name] if width == 1 else [f"{name}.{i}" for i in range(width)]
        if labels:
            ids = (rows[:, 0] > 0.5).astype(int) if width == 1 else rows[:, : len(labels)].argmax(1)
            ids = np.where(np.isnan(rows).any(axis=1), len(labels), ids)
            columns.append(pl.Series(best, [*labels, None]).gather(ids))
            named = labels[1:2] if width == 1 else labels[:width]
            names = [f"{name}.{label}" for label in named]
            names += [f"{name}.unused{i}" for i in range(len(named), width)]
        columns += map(pl.Series, names, rows.T)
        taken = {column.name for column in columns}
        kept = [c.alias(f"{c.name}.given") if c.name in taken else c for c in kept]
        yield pl.DataFrame([*kept, *columns])


def _write_csv(file: BinaryIO, frames: Iterable[pl.DataFrame]) -> None:
    changed: set[str] = set()
    for number, frame in enumerate(frames):
        for column in frame.iter_columns():
            if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
                raise ValueError(f"CSV cannot hold column {column.name!r}: write a .parquet file")
            if column.dtype in (pl.String, pl.Categorical, pl.Enum):
                texts = column.cast(pl.String)
                suspects = texts.filter(texts.str.contains(_SUSPECT)).unique()
                if safe := {text: new for text in suspects if (new := _as_text(text)) != text}:
                    frame = frame.with_columns(texts.replace(safe))
                    changed.add(column.name)
        frame.rename(_as_text).write_csv(file, include_header=not number)
    for name in sorted(changed):
        log.warning(
            "column %r has text that a spreadsheet would run, so a ' now leads it; "
            "a .parquet file would keep it as it is",
            name,
        )


def _write_parquet(file: BinaryIO, frames: Iterable[pl.DataFrame]) -> None:
    """Polars cannot append to a Parquet file, so the blocks wait on the disk for the last."""
    with tempfile.TemporaryDirectory() as folder:
        parts = []
        for number, frame in enumerate(frames):
            parts.append(Path(folder, str(number)))
            frame.write_parquet(parts[-1], compression="uncompressed")
        pl.scan_parquet(parts, glob=False).sink_parquet(file)


def _write_npy(file: BinaryIO, blocks: Iterable[HostArray]) -> None:
    """NumPy pads the header so that the number of rows can be corrected at the end."""

    def write_header(rows: HostArray, count: int) -> None:
        header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (count, rows.shape[1])}
        np.lib.format.write_array_header_1_0(file, header)

    count = 0
    for number, rows in enumerate(blocks):
        if not number:
            write_header(rows, 0)
        file.write(rows.tobytes())
        count += len(rows)
    file.seek(0)
    write_header(rows, count)


def _as_text(text: str) -> str:
    return _BEFORE_FORMULA.sub("'", text)
