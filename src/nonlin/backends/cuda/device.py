"""A CUDA device and a stream on it. A subclass takes its memory from an array library."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nonlin.backends.cuda import driver
from nonlin.backends.gpu.device import Again, Device
from nonlin.backends.gpu.launch import ALIGNMENT, Launch
from nonlin.backends.gpu.scheduling import Limits
from nonlin.backends.gpu.view import Memory, View
from nonlin.backends.layout import Layout
from nonlin.codegen.gpu.languages import Cuda

_CLUSTERS_FROM, _CLUSTER = 90, 8  # from Hopper on, every card can run a cluster of eight groups


def enabled() -> bool:
    """Return whether the user has asked for these kernels, in place of the library's operations."""
    choice = os.environ.get("NONLIN_CUDA", "").lower() or "library"
    if choice not in ("library", "native"):
        raise ValueError(f"NONLIN_CUDA must be native or library, not {choice!r}")
    return choice == "native"


class CudaDevice(Device):
    """Launches on one stream of one card."""

    widest = 64
    limits = Limits(
        Cuda,
        packet_bytes=16,
        threads=512,
        resident=64,  # of the 128 registers that each of 512 threads can have
        span=2**44,
        buffers=256,
        shares_buffers=False,
        warps=True,
    )

    def __init__(self, ordinal: int, stream: int) -> None:
        self.name, self.ordinal, self.stream = f"cuda:{ordinal}", ordinal, stream
        if driver.architecture(ordinal) >= _CLUSTERS_FROM:
            self.limits = self.limits._replace(cluster=_CLUSTER)

    def view(self, owner: Any, address: int, layout: Layout) -> View:
        """Return the view of memory that is already on this device."""
        size = layout.dtype.itemsize
        if address % size or any(stride % size for stride in layout.strides):
            raise ValueError(f"a CUDA array of {layout.dtype} must be aligned to {size} bytes")
        start = address % ALIGNMENT
        return View(Memory(owner, None, address - start), start, layout)

    @staticmethod
    def refuse_capture(capturing: bool) -> None:
        if capturing:
            raise RuntimeError(
                "a CUDA graph cannot capture a call that copies to or from the host: stats, "
                "sequence_softmax, segment_softmax, or one that is given a NumPy array"
            )

    def submit(
        self, launches: Sequence[Launch], memories: Sequence[Memory], numbers: Sequence[float]
    ) -> Again:
        addresses = [memory.address for memory in memories]
        for launch in launches:
            launcher(self.ordinal, launch)(self.stream, addresses, numbers)
        return partial(self.submit, launches, memories, numbers)


def launcher(ordinal: int, launch: Launch) -> Callable[[int, Sequence[int], Sequence[float]], None]:
    """Return a function that makes a launch from a stream, the memories' addresses and numbers."""
    source, width, words = launch.kernel
    types: dict[str, Any] = {
        "index": int,
        "u32": np.uint32,
        "float": np.dtype(f"f{width // 8}").type,
    }
    groups, threads, count = launch.groups, launch.threads, len(launch.windows)
    fixed = [
        *[0] * count,
        *(types[type](x) for (_, type), x in zip(words, launch.words, strict=True)),
    ]
    pointers = [(i, slot, start) for i, (slot, start, _) in enumerate(launch.windows)]
    given = [(count + i, slot, types[words[i][1]]) for i, slot in launch.numbers.items()]

    def start(stream: int, addresses: Sequence[int], numbers: Sequence[float]) -> None:
        arguments = fixed.copy()
        for i, slot, offset in pointers:
            arguments[i] = addresses[slot] + offset
        for i, slot, convert in given:
            arguments[i] = convert(numbers[slot])
        driver.launch(ordinal, stream, source, groups, threads, arguments)

    return start
