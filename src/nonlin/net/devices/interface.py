"""All that a layer may ask of a device."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from scipy import sparse

from nonlin.expr.program import Program

# A device's own matrix. It has `.shape`, `.T` and slices, which are views, and nothing more.
Array: TypeAlias = Any
HostArray: TypeAlias = np.ndarray[Any, Any]


class Tape:
    """Calls to a GPU, to replay on the same arrays with `seed_shift` added to each seed."""

    def __init__(self) -> None:
        self.calls: list[Callable[[], object]] = []
        self.seed_shift = 0

    def replay(self) -> None:
        for call in self.calls:
            call()


class _Recorder(threading.local):
    """What follows one thread's calls: a tape on a GPU, or the network kernel's tracer."""

    tape: Tape | None = None
    tracer: Any = None


class Device(ABC):
    """Memory and arithmetic in one dtype. Ids and offsets stay on the host, already checked."""

    kind: ClassVar[str]
    max_elements: float = math.inf  # in one array
    max_arrays: float = math.inf  # in one program

    def __init__(self, name: str, dtype: np.dtype[Any]) -> None:
        self.name, self.dtype = name, dtype
        self.recorder = _Recorder()
        self.version = object()  # replaced whenever a parameter moves to a new array

    @contextmanager
    def recording(self, tape: Tape | None) -> Iterator[None]:
        """Record this thread's `from_host`, copies, dense products and programs on a GPU."""
        self.recorder.tape = tape
        try:
            yield
        finally:
            self.recorder.tape = None

    def _call(self, function: Callable[..., object], *arguments: Any) -> None:
        function(*arguments)
        if (tape := self.recorder.tape) is not None:
            tape.calls.append(partial(function, *arguments))

    def _call_with_seed(self, function: Callable[[int], object], seed: int) -> None:
        function(seed)
        if (tape := self.recorder.tape) is not None:
            tape.calls.append(lambda: function((seed + tape.seed_shift) % 2**64))

    @abstractmethod
    def zeros(self, shape: tuple[int, ...]) -> Array:
        """Allocate an array of zeros."""

    @abstractmethod
    def from_host(self, values: Any) -> Array:
        """Return a dense or CSR matrix on this device. It may share memory with `values`."""

    @abstractmethod
    def upload(self, values: HostArray, out: Array) -> None:
        """Set `out` to `values`. A recording leaves this call out."""

    @abstractmethod
    def to_host(self, array: Array) -> Any:
        """Return the values of `array`. They share its memory, or else are read-only."""

    @abstractmethod
    def copy(self, source: Array, out: Array) -> None:
        """Set `out` to `source`."""

    @abstractmethod
    def matmul(self, a: Array, b: Array, out: Array) -> None:
        """Set `out` to `a @ b`, where `a` may be sparse."""

    @abstractmethod
    def gather(self, rows: Array, ids: HostArray, out: Array) -> None:
        """Set each `out[i]` to `rows[ids[i]]`."""

    @abstractmethod
    def scatter(self, rows: Array, ids: HostArray, out: Array) -> None:
        """Set each `out[ids[i]]` to `rows[i]`. The ids must be distinct."""

    def scatter_add(self, rows: Array, ids: HostArray, out: Array) -> None:
        """Set each `out[j]` to the sum of every `rows[i]` whose id is j."""
        parts = (np.ones(len(ids), self.dtype), ids, np.arange(len(ids) + 1))
        self.matmul(sparse.csc_array(parts, (out.shape[0], len(ids))), rows, out)

    def segment_reduce(
        self, reduction: Literal["sum", "max"], rows: Array, offsets: HostArray, out: Array
    ) -> None:
        """Set each `out[i]` to the reduction of the rows of segment i, or to 0 if it is empty."""
        if reduction == "sum":
            count = rows.shape[0]
            parts = (np.ones(count, self.dtype), np.arange(count), offsets)
            self.matmul(sparse.csr_array(parts, (out.shape[0], count)), rows, out)
        else:
            self._segment_max(rows, offsets, out)

    @abstractmethod
    def _segment_max(self, rows: Array, offsets: HostArray, out: Array) -> None: ...

    @abstractmethod
    def run(
        self,
        program: Program,
        arguments: Sequence[Array | float],
        results: Sequence[Array],
        seed: int | None = None,
    ) -> None:
        """Run an elementwise program. A result may be one of the arguments.

        The operands broadcast, and a result that is smaller than the whole shape receives a sum.
        """

    @abstractmethod
    def run_rows(
        self,
        program: Program,
        arguments: Sequence[Array | float],
        results: Sequence[Array],
        offsets: HostArray | None = None,
    ) -> None:
        """Run a program that reduces along each row or, with `offsets`, down each segment."""
