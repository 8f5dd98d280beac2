"""Reads and writes a .npy file a tile at a time, so that it need not fit in memory."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from nonlin.codegen.element import element_of
from nonlin.engine.arrays import Array, DType

_OTHER_FORMATS = {
    b"PK": "a zip archive, such as .npz: unzip it, and give one of the .npy files in it",
    b"\x1f\x8b": "compressed with gzip: unpack it first",
    b"\x80": "a pickle, which could run code: save the array with numpy.save",
}


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Tile(NamedTuple):
    """A part of an array that is seen as slabs of rows of columns, in the order of the file."""

    slabs: range
    rows: range
    columns: range


@dataclass(frozen=True)
class Stored:
    """The numbers of an open file, from the byte `start` on, as an array of three axes."""

    file: BinaryIO
    start: int
    dtype: DType
    shape: tuple[int, int, int]

    def read(self, tile: Tile, buffer: Array) -> Array:
        """Read the tile into the first elements of `buffer`, and return a view of them."""
        shape = tuple(map(len, tile))
        values = buffer[: math.prod(shape)].reshape(shape)
        for run in self._runs(tile, values):
            if self.file.readinto(run) != run.nbytes:  # type: ignore[attr-defined]
                raise OSError(f"{self.file.name} got shorter while it was read")
        return values

    def write(self, tile: Tile, values: Array) -> None:
        for run in self._runs(tile, np.ascontiguousarray(values, self.dtype)):
            self.file.write(run.data)

    def _runs(self, tile: Tile, values: Array) -> Iterator[Array]:
        """Seek to each contiguous part of the tile, and yield it. Several slabs must be whole."""
        _, rows, columns = self.shape
        first = (tile.slabs.start * rows + tile.rows.start) * columns + tile.columns.start
        runs = [values] if len(tile.columns) == columns else values[0]
        for row, run in enumerate(runs):
            self.file.seek(self.start + (first + row * columns) * self.dtype.itemsize)
            yield run


@contextmanager
def opened(path: Path) -> Iterator[tuple[BinaryIO, Header]]:
    """Open a file at its first number, after checking that it holds one array of real numbers."""
    if path.exists() and not path.is_file():
        raise OSError(f"cannot read {path}: it is not a regular file")
    with path.open("rb") as file:
        _check_format(path, file)
        header = _read_header(path, file)
        _check_dtype(path, header.dtype)
        _check_length(path, header, os.fstat(file.fileno()).st_size - file.tell())
        yield file, header


def write_header(file: BinaryIO, header: Header) -> None:
    fields = {"shape": header.shape, "fortran_order": header.fortran_order}
    npy_format.write_array_header_1_0(file, {"descr": header.dtype.str, **fields})


def _check_format(path: Path, file: BinaryIO) -> None:
    start = file.read(len(npy_format.MAGIC_PREFIX))
    file.seek(0)
    if start != npy_format.MAGIC_PREFIX:
        known = (text for magic, text in _OTHER_FORMATS.items() if start.startswith(magic))
        what = next(known, "not a .npy file, as numpy.save writes them") if start else "empty"
        raise ValueError(f"{path} is {what}")


def _read_header(path: Path, file: BinaryIO) -> Header:
    try:
        major, _ = npy_format.read_magic(file)
        read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        header = Header(*read(file))
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise ValueError(f"{path} has a truncated or damaged header: {error}") from None
    if not 1 <= major <= 3:
        raise ValueError(f"{path} is in version {major} of the .npy format, which is unknown")
    if min(header.shape, default=0) < 0:
        raise ValueError(f"{path} has a damaged header: its shape is {header.shape}")
    return header


def _check_dtype(path: Path, dtype: DType) -> None:
    if dtype.hasobject:
        raise ValueError(f"{path} holds pickled Python objects: save an array of numbers")
    if dtype == "V2":
        raise ValueError(f"{path} holds untyped bytes, as NumPy saves bfloat16: save it as float32")
    if dtype.names or element_of(dtype) is None:
        raise ValueError(f"{path} holds {dtype}, not real numbers of at most 64 bits")


def _check_length(path: Path, header: Header, present: int) -> None:
    needs = f"{header.dtype} of shape {header.shape} takes {header.nbytes:,} bytes"
    if present < header.nbytes:
        raise ValueError(f"{path} is truncated: {needs}, and it has {present:,}")
    if present > header.nbytes:
        raise ValueError(
            f"{path} holds more than one array, or is damaged: {needs}, and it has {present:,}"
        )
