"""The CPU device: NumPy's memory and BLAS, SciPy's sparse products, and nonlin's kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from nonlin.backends.cache import LaunchCache
from nonlin.backends.cpu.elementwise import plan_elementwise
from nonlin.backends.cpu.rows import plan_rows
from nonlin.backends.cpu.sequences import plan_sequences
from nonlin.backends.layout import Layout, Shape, packed_strides
from nonlin.expr.program import Program
from nonlin.net.devices import blas
from nonlin.net.devices.interface import Array, Device, HostArray

Launch: TypeAlias = Callable[..., None]

Method = TypeVar("Method", bound=Callable[..., Any])

_LAUNCHES = 2048  # batches of sequences have a shape for each total length
_CACHE_LINE = 64


def _traceable(method: Method) -> Method:
    """While this thread traces layers for the network kernel, the tracer takes the call."""

    @wraps(method)
    def call(self: Cpu, *arguments: Any, **options: Any) -> Any:
        if tracer := self.recorder.tracer:
            return getattr(tracer, method.__name__)(*arguments, **options)
        return method(self, *arguments, **options)

    return cast(Method, call)


class Cpu(Device):
    """Runs one call at a time, unless a tracer is recording the calls for the network kernel."""

    kind = "cpu"

    def __init__(self, name: str, dtype: np.dtype[Any]) -> None:
        super().__init__(name, dtype)
        self._launches: LaunchCache[Launch] = LaunchCache(_LAUNCHES)

    @_traceable
    def zeros(self, shape: tuple[int, ...]) -> Array:
        """Allocate on a cache line, since a vector that straddles two lines costs twice as much."""
        size = math.prod(shape) * self.dtype.itemsize
        block = np.zeros(size + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, self.dtype, block, -block.ctypes.data % _CACHE_LINE)

    @_traceable
    def from_host(self, values: Any) -> Array:
        if values.dtype == self.dtype:
            return values
        converted = np.empty(values.shape, self.dtype)
        self.copy(values, converted)
        return converted

    @_traceable
    def upload(self, values: HostArray, out: Array) -> None:
        out[...] = values

    @_traceable
    def to_host(self, array: Array) -> Any:
        return array

    @_traceable
    def copy(self, source: Array, out: Array) -> None:
        np.copyto(out, source)

    @_traceable
    def matmul(self, a: Array, b: Array, out: Array) -> None:
        if type(a) is np.ndarray:
            np.matmul(*blas.in_pieces(a, b, out))
        else:
            out[...] = a @ b

    @_traceable
    def gather(self, rows: Array, ids: HostArray, out: Array) -> None:
        rows.take(ids, 0, out, "clip")  # the default mode works on a copy of `out`

    @_traceable
    def scatter(self, rows: Array, ids: HostArray, out: Array) -> None:
        out[ids] = rows

    @_traceable
    def _segment_max(self, rows: Array, offsets: HostArray, out: Array) -> None:
        filled = np.flatnonzero(offsets[1:] > offsets[:-1])
        out[...] = 0
        out[filled] = np.maximum.reduceat(rows, offsets[filled])

    @_traceable
    def run(
        self,
        program: Program,
        arguments: Sequence[Array | float],
        results: Sequence[Array],
        seed: int | None = None,
    ) -> None:
        operands = (*arguments, *results)
        if seed is None:
            self._launch(plan_elementwise, program, operands)(0, *operands)
        else:
            self._launch(_plan_random, program, operands)(0, *operands, 0, seed)

    @_traceable
    def run_rows(
        self,
        program: Program,
        arguments: Sequence[Array | float],
        results: Sequence[Array],
        offsets: HostArray | None = None,
    ) -> None:
        operands = (*arguments, *results)
        if offsets is None:
            self._launch(_plan_rows, program, operands)(0, *operands)
        else:
            self._launch(plan_sequences, program, operands)(0, *operands, offsets, len(offsets) - 1)

    def _launch(
        self, plan: Callable[..., Launch], program: Program, operands: Sequence[Any]
    ) -> Launch:
        key = (plan, program, *[type(x) is float or (x.shape, x.strides) for x in operands])
        launch = self._launches.get(key)
        return launch or self._launches.put(key, self._planned(plan, program, operands))

    def _planned(
        self, plan: Callable[..., Launch], program: Program, operands: Sequence[Any]
    ) -> Launch:
        count = len(program.arguments)
        layouts = [None if type(x) is float else Layout.of(x) for x in operands]
        arrays = [layout for layout in layouts if layout]
        fits = len(operands) == count + len(program.results) and all(layouts[count:])
        if not fits or any(layout.dtype != self.dtype for layout in arrays):
            raise TypeError(
                f"{program.name} takes {count} floats or arrays, and {len(program.results)} arrays "
                f"for its results, all of {self.dtype}"
            )
        shape = np.broadcast_shapes(*(layout.shape for layout in arrays))
        return plan(program, 8 * self.dtype.itemsize, shape, layouts[:count], layouts[count:])


def _plan_random(program: Program, width: int, shape: Shape, *layouts: Any) -> Launch:
    return plan_elementwise(program, width, shape, layouts[0], layouts[1], packed_strides(shape, 1))


def _plan_rows(program: Program, width: int, shape: Shape, *layouts: Any) -> Launch:
    return plan_rows(program, width, shape, (1,), *layouts)
