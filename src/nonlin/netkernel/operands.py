"""The symbolic matrices that a trace works on."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

ROWS = 2**31 - 1
"""Stands for the number of rows in a shape, which is not known until a kernel is called."""


class UntraceableError(TypeError):
    """An operation, or a combination of operands, that the network kernel does not have."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """Scratch memory for some columns of each row of a block."""

    columns: int


@dataclass(frozen=True)
class Rows:
    """A matrix with one row for each row of the data: some columns of a buffer."""

    buffer: Buffer
    start: int
    columns: int
    transposed: bool = False

    @classmethod
    def new(cls, columns: int) -> Rows:
        return cls(Buffer(columns), 0, columns)

    @property
    def shape(self) -> tuple[int, int]:
        return (self.columns, ROWS) if self.transposed else (ROWS, self.columns)

    @property
    def T(self) -> Rows:
        return replace(self, transposed=not self.transposed)

    def __getitem__(self, index: Any) -> Rows:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        if isinstance(rows, slice) and isinstance(columns, slice) and not self.transposed:
            span = range(self.columns)[columns]
            if len(range(ROWS)[rows]) == ROWS and span.step == 1 and span:
                return Rows(self.buffer, self.start + span.start, len(span))
        raise UntraceableError("only a run of columns can be taken from a matrix of rows")


@dataclass(frozen=True)
class Shared:
    """An operand of the call that every row reads alike, such as a weight or a bias."""

    slot: int
    shape: tuple[int, ...]
    transposed: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Shared:
        return Shared(self.slot, self.shape[::-1], not self.transposed)


@dataclass(frozen=True)
class Total:
    """A sum over the rows of a batch, such as a weight's gradient. Every write adds to it."""

    offset: int  # in elements, within the memory that holds all of a trace's totals
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Ids(NamedTuple):
    """An operand of the call that holds an int64 for each row."""

    slot: int


class Setting(NamedTuple):
    """A number that changes from batch to batch: one column of a float64 table of `columns`."""

    slot: int
    column: int
    columns: int
