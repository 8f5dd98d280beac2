"""Everything that a GPU kernel is compiled for. Sizes, strides and offsets come with each launch.

A kernel's loops are "kept" or "reduced", and each kind is numbered from the innermost. A position
in the kept loops is a row, and a position in the reduced loops is a column. The threads that share
a row are its lanes, and each lane moves a packet of neighbouring elements at a time. An elementwise
kernel has no reduced loop.
"""

from typing import Literal, NamedTuple

from nonlin.codegen.element import Element

# How an operand moves through a packet. A "dense" one is aligned, and a "number" has no memory.
Walk = Literal["number", "repeated", "dense", "strided"]

# The element of an operand that has no memory, and whose value is its own index.
COUNTER = Element("counter", 8)

ENTRY = "run"  # the name of every kernel's function
WARP = 32


class Access(NamedTuple):
    """How a kernel reaches one operand."""

    element: Element
    walk: Walk
    per_row: bool  # it has one value for each row
    buffer: int = -1


class Schedule(NamedTuple):
    """The choices that shape a kernel's source."""

    width: int
    accesses: tuple[Access, ...]  # the program's arguments, then its results
    kept: int
    reduced: int
    contiguous: bool  # packets lie along the first reduced loop; if not, along the first kept one
    packet: int
    threads: int  # the most that a group may have
    resident: int  # the packets of a row that each lane keeps in registers; 0 reads them again
    cluster: int  # the groups that hold one resident row together
    split: bool  # several groups share each row, and each gives a partial result
    aligned_by: int | None  # the operand whose alignment leaves loose elements at a row's ends
    random: Walk | None  # the walk of the index into the random stream, which follows the operands
    seed: int | None = None  # the buffer that holds the seed, unless the launch gives it
    table: int | None = None  # the buffer with each row's first column read, written, and length

    @property
    def walks(self) -> list[Walk]:
        """The walk of each operand, and then that of any index into the random stream."""
        return [*(access.walk for access in self.accesses), *filter(None, [self.random])]


class Kernel(NamedTuple):
    """Source whose entry point takes the buffers and then `words`, which are names and types."""

    source: str
    width: int
    words: tuple[tuple[str, str], ...]
