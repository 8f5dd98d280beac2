"""All that a GPU kernel is compiled for. Sizes, strides and offsets come with each launch.

A kernel's loops are "kept" or "reduced", each kind numbered from the innermost. A position in the
kept loops is a row, and one in the reduced loops a column. `lanes` threads share a row, and each
moves a packet of neighbouring elements at a time. An elementwise kernel has no reduced loop.
"""

from typing import Literal, NamedTuple

from nonlin.codegen.element import Element

# How an operand moves through a packet. A "dense" one is aligned, and a "number" has no memory.
Walk = Literal["number", "repeated", "dense", "strided"]


class Access(NamedTuple):
    element: Element
    walk: Walk
    buffer: int = -1


class Schedule(NamedTuple):
    width: int
    accesses: tuple[Access, ...]  # the program's arguments, then its results
    kept: int
    reduced: int
    across: bool  # packets lie along the first reduced loop, and not the first kept one
    packet: int
    lanes: int
    threads: int
    resident: int  # the packets of a row that each thread keeps in registers; 0 reads them again
    split: bool  # several groups share each row
    ragged: bool  # a packet may stick out of its loop
    skewed_by: int | None  # the operand whose alignment says where a row's packets begin
    random: Walk | None  # the walk of the element's index, which follows the operands
    seed: int | None = None  # the buffer that holds the seed, unless the launch gives it
    table: int | None = None  # the buffer with each row's first column read, written, and length

    @property
    def rows_per_group(self) -> int:
        return self.threads // self.lanes


class Kernel(NamedTuple):
    """Its entry point takes the buffers, then `words`, which are names and types."""

    source: str
    width: int
    threads: int
    words: tuple[tuple[str, str], ...]


ENTRY = "run"
