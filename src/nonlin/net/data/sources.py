"""Opens a file of data, as a table or as arrays by the name of their layer."""

from __future__ import annotations

import glob
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from nonlin.net.config import TableOptions
from nonlin.net.data.delimited import read_delimited
from nonlin.net.data.table import Table
from nonlin.net.errors import DataError
from nonlin.net.sequences import Sequences


def read_data(path: Path, options: TableOptions) -> Table | dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return _read_npz(path)
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    if suffix in (".xls", ".xlsx", ".ods", ".npy", ".json", ".gz", ".zip"):
        raise DataError(f"{path} is not in a format that can be read: use CSV, Parquet or .npz")
    return read_delimited(path, options)


def _read_npz(path: Path) -> dict[str, Any]:
    """The sequences of the array `name` are in `name.offsets` and `name.sub_offsets`."""
    with path.open("rb") as file:
        try:
            arrays: dict[str, Any] = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise DataError(f"{path} is not a whole .npz file of plain arrays: {error}") from None
    for name in [name for name in arrays if f"{name}.offsets" in arrays]:
        offsets, sub_offsets = (
            arrays.pop(f"{name}.offsets"),
            arrays.pop(f"{name}.sub_offsets", None),
        )
        try:
            arrays[name] = Sequences(arrays[name], offsets, sub_offsets)
        except DataError as error:
            raise DataError(f"{path}: {name}.{error}") from None
    return arrays


def _read_parquet(path: Path) -> Table:
    import duckdb

    only_this_file = glob.escape(str(path.resolve(strict=True)))
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            columns = database.read_parquet(only_this_file, hive_partitioning=False).fetchnumpy()
    except duckdb.Error as error:
        reason = str(error).splitlines()[0]
        raise DataError(f"{path} is not a whole Parquet file: {reason}") from None
    return Table.of(columns)
