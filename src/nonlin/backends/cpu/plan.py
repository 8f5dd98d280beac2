"""Compiled kernels, and plans. A plan is a kernel with the loops that take it over an array."""

from __future__ import annotations

import math
import struct
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nonlin import system
from nonlin.backends.cpu.jit import Compiled, host_isa
from nonlin.backends.cpu.runtime.loader import runtime
from nonlin.backends.layout import Axis, Layout
from nonlin.codegen.llvm.memory import SCALAR, Access, walk_of
from nonlin.codegen.llvm.tile import ENTRY, Tile
from nonlin.expr.program import Program

MAX_TASKS = 1024

# A call that moves more bytes than this uses non-temporal stores. The inner caches add about half
# to the last one, and a cache of over 32 MiB is shared with many other cores.
CACHED_BYTES = min((system.largest_cache() or 2**25) * 3 // 2, 2**25)

# A rough cost, which only decides how many threads are worth using.
_PICOSECONDS_PER_INSTRUCTION, _PICOSECONDS_PER_BYTE = 90, 6


class Kernel:
    """The machine code of a tile, with an estimate of what one element costs."""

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
    """Compile `schedule(program, isa, *options)` once, and keep it as long as the program lives.

    No option may refer to the program, which could then never be freed.
    """
    kernels, key = _KERNELS.setdefault(program, {}), (schedule, *options)
    if key not in kernels:
        kernels.setdefault(key, Kernel(schedule(program, host_isa(), *options)))
    return kernels[key]


class Plan(NamedTuple):
    """The words that `abi.PlanField` describes, and `run(omp_parallel, *operands)` to run them."""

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
        """Plan a kernel over `axes`, innermost first, with tiles that span the first two.

        `weight` is how many elements one point of `axes` stands for. `bytes_moved` is for each
        point, and replaces the kernel's own figure where operands are broadcast.
        """
        count, depth = len(axes[0].strides), len(axes)
        stream_from = CACHED_BYTES // (bytes_moved or kernel.bytes_moved * weight or 1) + 1
        header = kernel.address, count, depth, max_tasks, kernel.picoseconds * weight, stream_from
        words = [*header, flat_inputs, passes, linear]
        strides: list[int] = []
        for axis in axes:
            words.append(axis.extent)
            strides += axis.strides
        words += tile
        words += [1] * (depth - 2)
        words += offsets or [0] * count
        words += task_steps or [0] * count
        packed = _packed(words + strides)
        run = partial(runtime().launch, packed)
        run.kernel = kernel  # type: ignore[attr-defined]  # the words hold only its address
        return cls(packed, run)


def interpolated(plan: Callable[[int, int], Plan]) -> Callable[[int, int], Callable[..., None]]:
    """Return a quick `plan(a, b).run`, for plans whose words are affine in `a` and `b`.

    Read as one large integer, all the words of a plan follow from two products and two sums.
    """
    first, *others = plan(1, 1), plan(2, 1), plan(1, 2)
    base = int.from_bytes(first.words, "little")
    per_a, per_b = (int.from_bytes(other.words, "little") - base for other in others)
    base, launch = base - per_a - per_b, runtime().launch

    def run_for(a: int, b: int) -> Callable[..., None]:
        return partial(launch, (base + a * per_a + b * per_b).to_bytes(len(first.words), "little"))

    return run_for


def access_of(layout: Layout | None, stride: int) -> Access:
    """Return how a kernel walks an operand. An operand without a layout is a float."""
    return Access(element := layout.element, walk_of(stride, element)) if layout else SCALAR


def allocator(layout: Layout) -> Callable[[], np.ndarray[Any, Any]]:
    """Return a function that makes arrays of a packed `layout`, in recycled memory if large."""
    shape, strides, dtype = layout
    size = min(math.prod(shape) * dtype.itemsize, 2**62)
    return partial(runtime().empty, dtype, _packed([size, len(shape), *shape, *strides]))


def _packed(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}q", *words)
