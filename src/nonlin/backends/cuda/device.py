"""A CUDA device and a stream on it. A subclass takes its memory from an array library."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nonlin.backends.cuda import driver
from nonlin.backends.gpu.device import Again, Device
from nonlin.backends.gpu.launch import ALIGNMENT, Launch
from nonlin.backends.gpu.plan import Plan
from nonlin.backends.gpu.scheduling import Limits
from nonlin.backends.gpu.view import Memory, View
from nonlin.backends.layout import Layout, Shape
from nonlin.codegen.gpu.languages import Cuda

_CLUSTERS_FROM, _CLUSTER = 90, 8  # from Hopper on, every card can run a cluster of eight groups


def enabled() -> bool:
    """Return whether the user has asked for these kernels, in place of the library's operations."""
    choice = os.environ.get("NONLIN_CUDA", "").lower() or "library"
    if choice not in ("library", "native"):
        raise ValueError(f"NONLIN_CUDA must be native or library, not {choice!r}")
    return choice == "native"


def as_range(array: np.ndarray[Any, Any]) -> range | None:
    """Return the consecutive integers that an array holds, as a causal softmax's last keys are.

    A card can make those itself. Unlike a copy from the host, that needs no wait, and a graph can
    capture it.
    """
    if array.dtype != np.int32 or not array.size or (np.diff(array.ravel()) != 1).any():
        return None
    return range(first := int(array.flat[0]), first + array.size)


class CudaDevice(Device):
    """An array library's current card and stream. An instance serves one call."""

    array_types: frozenset[type]
    address_of: Callable[[Any], int]

    kind_of: Callable[[Any], Hashable]
    """Returns, quickly, all that a launch depends on about an array, apart from its address."""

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

    def __init__(self) -> None:
        self.ordinal, self.stream = self.current()
        self.name = f"cuda:{self.ordinal}"
        if driver.architecture(self.ordinal) >= _CLUSTERS_FROM:
            self.limits = self.limits._replace(cluster=_CLUSTER)
        self.executed: list[tuple[Plan, Sequence[View]]] = []

    @staticmethod
    @abstractmethod
    def current() -> tuple[int, int]:
        """Return the current card's number, and the handle of its current stream."""

    @staticmethod
    @abstractmethod
    def is_capturing() -> bool:
        """Return whether the current stream is being captured into a graph."""

    @staticmethod
    @abstractmethod
    def layout_of(x: Any) -> Layout: ...

    @abstractmethod
    def allocator(self, layout: Layout, temporary: bool = False) -> Callable[[], Any]:
        """Return a function that makes arrays. The caller never sees a `temporary` one."""

    @staticmethod
    @abstractmethod
    def arange(numbers: range, shape: Shape) -> Any:
        """Make a temporary int32 array of consecutive numbers."""

    @abstractmethod
    def _from_host(self, array: np.ndarray[Any, Any]) -> Any: ...

    @abstractmethod
    def _to_host(self, x: Any) -> np.ndarray[Any, Any]: ...

    def view(self, x: Any) -> View:
        """Return the view of an array that is on this card."""
        layout, address = self.layout_of(x), self.address_of(x)
        size = layout.dtype.itemsize
        if address % size or any(stride % size for stride in layout.strides):
            raise ValueError(f"a CUDA array of {layout.dtype} must be aligned to {size} bytes")
        start = address % ALIGNMENT
        return View(Memory(x, None, address - start), start, layout)

    def allocate(self, layout: Layout, temporary: bool = False) -> View:
        return self.view(self.allocator(layout, temporary)())._replace(layout=layout)

    def upload(self, array: np.ndarray[Any, Any]) -> View:
        if (numbers := as_range(array)) is not None:
            return self.view(self.arange(numbers, array.shape))
        self._refuse_capture()
        return self.view(self._from_host(array))

    def download(self, view: View) -> np.ndarray[Any, Any]:
        self._refuse_capture()
        return self._to_host(view.memory.owner)

    def execute(self, plan: Plan, views: Sequence[View], numbers: Sequence[float]) -> Again:
        self.executed.append((plan, views))
        return super().execute(plan, views, numbers)

    def submit(
        self, launches: Sequence[Launch], memories: Sequence[Memory], numbers: Sequence[float]
    ) -> Again:
        addresses, starts = [memory.address for memory in memories], [0] * len(memories)
        for launch in launches:
            launcher(self.ordinal, launch, starts)(self.stream, addresses, numbers)
        return partial(self.submit, launches, memories, numbers)

    def _refuse_capture(self) -> None:
        if self.is_capturing():
            raise RuntimeError(
                "a CUDA graph cannot capture a call that copies to or from the host: stats, "
                "sequence_softmax, segment_softmax, or one that is given a NumPy array"
            )


def launcher(
    ordinal: int, launch: Launch, starts: Sequence[int]
) -> Callable[[int, Sequence[int], Sequence[float]], None]:
    """Return a function that makes a launch, given a stream, addresses and numbers.

    Each address lies so many bytes into its memory as `starts` says.
    """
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
    pointers = [
        (i, slot, start - starts[slot]) for i, (slot, start, _) in enumerate(launch.windows)
    ]
    given = [(count + i, slot, types[words[i][1]]) for i, slot in launch.numbers.items()]

    def start(stream: int, addresses: Sequence[int], numbers: Sequence[float]) -> None:
        arguments = fixed.copy()
        for i, slot, offset in pointers:
            arguments[i] = addresses[slot] + offset
        for i, slot, convert in given:
            arguments[i] = convert(numbers[slot])
        driver.launch(ordinal, stream, source, groups, threads, arguments)

    return start
