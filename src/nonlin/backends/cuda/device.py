"""A CUDA device and a stream on it. A subclass takes its memory from an array library."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from nonlin.backends.cuda import driver
from nonlin.backends.gpu.device import Again, Device
from nonlin.backends.gpu.launch import ALIGNMENT, Launch
from nonlin.backends.gpu.scheduling import Limits
from nonlin.backends.gpu.view import Memory, View
from nonlin.backends.layout import Layout
from nonlin.codegen.gpu.languages import Cuda

_WORDS = {
    width: {"index": ctypes.c_int64, "u32": ctypes.c_uint32, "float": real}
    for width, real in ((32, ctypes.c_float), (64, ctypes.c_double))
}


def enabled() -> bool:
    """Whether the user has asked for these kernels, in place of the array library's operations."""
    choice = os.environ.get("NONLIN_CUDA", "").lower() or "library"
    if choice not in ("library", "native"):
        raise ValueError(f"NONLIN_CUDA must be native or library, not {choice!r}")
    return choice == "native"


class CudaDevice(Device):
    widest = 64
    limits = Limits(
        Cuda,
        packet_bytes=16,
        threads=1024,
        resident=56,  # of the 64 registers that each of 1024 threads can have
        span=2**44,
        buffers=256,
        shares_buffers=False,
    )

    def __init__(self, ordinal: int, stream: int) -> None:
        self.name, self.ordinal, self.stream = f"cuda:{ordinal}", ordinal, stream

    def view(self, owner: Any, address: int, layout: Layout) -> View:
        """Of memory that is already on this device."""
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
        for launch in launches:
            pointers = [ctypes.c_int64(memories[w.slot].address + w.start) for w in launch.windows]
            words = launch.arguments(numbers, _WORDS[launch.kernel.width])
            driver.launch(self.ordinal, self.stream, launch.kernel, launch.groups, pointers + words)
        return partial(self.submit, launches, memories, numbers)
