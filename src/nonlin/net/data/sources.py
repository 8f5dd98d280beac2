"""Opens a file or a folder of data, as tables or as arrays by the name of their layer."""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from nonlin.net.data.delimited import read_delimited
from nonlin.net.data.json_lines import read_json
from nonlin.net.data.notation import Notation
from nonlin.net.data.polars_pool import polars
from nonlin.net.data.sheets import read_sheet
from nonlin.net.data.table import Table, Wanted, matcher
from nonlin.net.errors import DataError
from nonlin.net.sequences import Sequences

Reader: TypeAlias = Callable[[Path, Notation, Wanted], Iterator[Any]]

BLOCK_CELLS = 2**20


def read_data(path: Path, notation: Notation, wanted: Wanted) -> Iterator[Table | dict[str, Any]]:
    """Yield a file's rows in one or more blocks."""
    try:
        with _seekable(path) as file:
            yield from _reader(file)(file, notation, wanted)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def blocks_of(frame: Any, notation: Notation, wanted: Wanted) -> Iterator[Table]:
    """Yield the rows of a Polars LazyFrame in blocks, with only the `wanted` columns loaded."""
    names, tests = frame.collect_schema().names(), [*map(matcher, wanted)]
    used = [name for name in names if any(test(name) for test in tests)] or names[:1]
    frame = frame.select(polars().nth([names.index(name) for name in used]))
    rows = max(BLOCK_CELLS // max(len(used), 1), 1)
    return _numbered(frame.collect_batches(chunk_size=rows), frame, names, notation)


@contextmanager
def _seekable(path: Path) -> Iterator[Path]:
    """Copy standard input, which is called `-`, or a pipe to a file that can be read twice."""
    from_stdin = str(path) == "-"
    if not from_stdin and (path.is_file() or path.is_dir()):
        yield path
        return
    stream = nullcontext(sys.stdin.buffer) if from_stdin else path.open("rb")
    with stream as source, tempfile.TemporaryDirectory() as folder:
        with (copy := Path(folder, path.name)).open("wb") as file:
            shutil.copyfileobj(source, file)
        yield copy


def _reader(path: Path) -> Reader:
    """Go by the suffix or, as for standard input, by the first bytes."""
    if path.is_dir():
        return _read_parquet
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".npy", ".zip"):
        raise DataError("this format cannot be read: use CSV, Excel, Parquet, JSON Lines or .npz")
    with path.open("rb") as file:
        start = file.read(6)
    by_start = (reader for magic, reader in _BY_START.items() if start.startswith(magic))
    return _BY_SUFFIX.get(suffix) or next(by_start, read_delimited)


def _read_parquet(path: Path, notation: Notation, wanted: Wanted) -> Iterator[Table]:
    with _explaining("Parquet"):
        files = _parquet_parts(path.resolve()) if path.is_dir() else [path.resolve()]
        frame = polars().scan_parquet(files, glob=False, hive_partitioning=path.is_dir())
        yield from blocks_of(frame, notation, wanted)


def _parquet_parts(folder: Path) -> list[Path]:
    """List the parts with their numbers in order, so that part.2 comes before part.10."""
    files = [
        file
        for file in folder.rglob("*")
        if file.is_file()
        and not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)
        and file.suffix.lower() in (".parquet", ".pq", ".parq", "")
    ]
    if not files:
        raise DataError("it is a folder with no Parquet file in it")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def _read_feather(path: Path, notation: Notation, wanted: Wanted) -> Iterator[Table]:
    with _explaining("Feather"):
        yield from blocks_of(polars().scan_ipc(path.resolve(), glob=False), notation, wanted)


def _numbered(
    frames: Iterable[Any], whole: Any, names: list[str], notation: Notation
) -> Iterator[Table]:
    def table(frame: Any, above: int) -> Table:
        return Table(names, lambda i: frame[names[i]], notation, lambda i: f"row {above + i + 1}")

    rows = 0
    for frame in frames:
        if len(frame):
            yield table(frame, rows)
            rows += len(frame)
    if not rows:
        yield table(whole.clear().collect(), 0)


@contextmanager
def _explaining(kind: str) -> Iterator[None]:
    errors = polars().exceptions
    try:
        yield
    except (errors.PolarsError, errors.PanicException, OSError) as error:
        raise DataError(f"it is not whole, valid {kind}: {str(error).splitlines()[0]}") from None


def _read_npz(path: Path, *_: object) -> Iterator[dict[str, Any]]:
    """The sequences of the array `name` are in `name.offsets` and `name.sub_offsets`."""
    with path.open("rb") as file:
        try:
            arrays: dict[str, Any] = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise DataError(f"it is not a whole .npz file of plain arrays: {error}") from None
    for name in [name for name in arrays if f"{name}.offsets" in arrays]:
        offsets = arrays.pop(f"{name}.offsets"), arrays.pop(f"{name}.sub_offsets", None)
        try:
            arrays[name] = Sequences(arrays[name], *offsets)
        except DataError as error:
            raise DataError(f"{name}.{error}") from None
    yield arrays


_BY_SUFFIX: dict[str, Reader] = {
    **dict.fromkeys([".csv", ".tsv"], read_delimited),
    **dict.fromkeys([".parquet", ".pq"], _read_parquet),
    **dict.fromkeys([".feather", ".arrow", ".ipc"], _read_feather),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], read_json),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], read_sheet),
    ".npz": _read_npz,
}
_BY_START: dict[bytes, Reader] = {
    b"PAR1\x15": _read_parquet,
    b"ARROW1": _read_feather,
    b'{"': read_json,
    b"PK\x03\x04": read_sheet,
}
