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
    """Calls to a device, to be made again on the same arrays with `seed_shift` added to seeds."""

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
        """Note this thread's `from_host`, copies, dense products and programs, as they are made."""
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
        """Allocate."""

    @abstractmethod
    def from_host(self, values: Any) -> Array:
        """A dense or CSR matrix in this device's dtype. It may share memory with `values`."""

    @abstractmethod
    def upload(self, values: HostArray, out: Array) -> None:
        """out = values, which a recording does not note."""

    @abstractmethod
    def to_host(self, array: Array) -> Any:
        """The values of `array`. They may share memory with it, and are read-only if not."""

    @abstractmethod
    def copy(self, source: Array, out: Array) -> None:
        """out = source"""

    @abstractmethod
    def matmul(self, a: Array, b: Array, out: Array) -> None:
        """out = a @ b, where `a` may be sparse."""

    @abstractmethod
    def gather(self, rows: Array, ids: HostArray, out: Array) -> None:
        """out[i] = rows[ids[i]]"""

    @abstractmethod
    def scatter(self, rows: Array, ids: HostArray, out: Array) -> None:
        """out[ids[i]] = rows[i], for distinct ids."""

    def scatter_add(self, rows: Array, ids: HostArray, out: Array) -> None:
        """out[j] = the sum of every rows[i] with ids[i] == j."""
        parts = (np.ones(len(ids), self.dtype), ids, np.arange(len(ids) + 1))
        self.matmul(sparse.csc_array(parts, (out.shape[0], len(ids))), rows, out)

    def segment_reduce(
        self, reduction: Literal["sum", "max"], rows: Array, offsets: HostArray, out: Array
    ) -> None:
        """out[i] = the reduction of rows[offsets[i]:offsets[i + 1]], or 0 if that is empty."""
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

        Everything broadcasts, and a result that is smaller than the whole is summed to.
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
