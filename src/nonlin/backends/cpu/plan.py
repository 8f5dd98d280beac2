"""Compiled kernels, and plans: a kernel with the loops that take it over an array."""

from __future__ import annotations

import math
import weakref
from array import array
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nonlin import system
from nonlin.backends.cpu.jit import Compiled, host_isa
from nonlin.backends.cpu.runtime.loader import runtime
from nonlin.backends.layout import Axis, Layout
from nonlin.codegen.llvm.memory import SCALAR, Access, walk_of
from nonlin.codegen.llvm.tile import ENTRY, Tile
from nonlin.expr.program import Program

MAX_TASKS = 1024

# A call that moves more bytes than this uses non-temporal stores. The inner caches
# add about half to the last one, and a cache of over 32 MiB is shared with many other cores.
CACHED_BYTES = min((system.largest_cache() or 2**25) * 3 // 2, 2**25)

# A rough cost, which only decides how many threads are worth using.
_PICOSECONDS_PER_INSTRUCTION, _PICOSECONDS_PER_BYTE = 90, 6


class Kernel:
    def __init__(self, tile: Tile) -> None:
        self._code = Compiled(tile.source(), tile.vectors.isa)
        self.address = self._code.address(ENTRY)
        moved = sum(a.element.size for a in tile.accesses if a.walk not in ("scalar", "repeated"))
        self.bytes_moved = moved
        gathers = sum(access.walk == "strided" for access in tile.accesses)
        instructions = tile.operations / tile.vectors.lanes + 2 * gathers
        self.picoseconds = int(
            instructions * _PICOSECONDS_PER_INSTRUCTION + moved * _PICOSECONDS_PER_BYTE + 1
        )


_KERNELS: weakref.WeakKeyDictionary[Program, dict[Hashable, Kernel]] = weakref.WeakKeyDictionary()


def kernel_for(schedule: Callable[..., Tile], program: Program, *options: Hashable) -> Kernel:
    """`schedule(program, isa, *options)`, compiled once, and kept as long as the program is."""
    kernels, key = _KERNELS.setdefault(program, {}), (schedule, *options)
    if key not in kernels:
        kernels.setdefault(key, Kernel(schedule(program, host_isa(), *options)))
    return kernels[key]


@dataclass(frozen=True)
class Plan:
    """`run(omp_parallel, *operands)` runs it, on our own threads if `omp_parallel` is 0."""

    words: bytes
    run: Callable[..., None]

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        axes: Sequence[Axis],
        tile: tuple[int, int],
        *,
        max_tasks: int = MAX_TASKS,
        offsets: Sequence[int] = (),
        task_steps: Sequence[int] = (),
        flat_inputs: int = 0,
        passes: int = 1,
        weight: int = 1,
        linear: bool = False,
        bytes_moved: int = 0,
    ) -> Plan:
        """`weight` is how many elements one point of `axes` stands for.

        `bytes_moved` is for each point, and stands for the kernel's where operands are broadcast.
        """
        count = len(axes[0].strides)
        stream_from = CACHED_BYTES // max(bytes_moved or kernel.bytes_moved * weight, 1) + 1
        picoseconds = kernel.picoseconds * weight
        words = [kernel.address, count, len(axes), max_tasks, picoseconds, stream_from]
        words += [flat_inputs, passes, linear]
        words += [axis.extent for axis in axes] + [*tile] + [1] * (len(axes) - 2)
        words += [*(offsets or [0] * count), *(task_steps or [0] * count)]
        words += [stride for axis in axes for stride in axis.strides]
        packed = array("q", words).tobytes()
        run = partial(runtime().launch, packed)
        vars(run)["kernel"] = kernel  # the words hold only its address
        return cls(packed, run)


def access_of(layout: Layout | None, stride: int) -> Access:
    """An operand without a layout is a float."""
    return Access(element := layout.element, walk_of(stride, element)) if layout else SCALAR


def allocator(layout: Layout) -> Callable[[], np.ndarray[Any, Any]]:
    """Makes arrays of a packed `layout`, in recycled memory if they are large."""
    size = min(math.prod(layout.shape) * layout.dtype.itemsize, 2**62)
    words = array("q", [size, len(layout.shape), *layout.shape, *layout.strides])
    return partial(runtime().empty, layout.dtype, words.tobytes())
