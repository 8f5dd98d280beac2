"""Dense and sparse products of float32 matrices, each in a buffer that a shader can bind whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonlin.backends.gpu.launch import Launch, Window
from nonlin.backends.gpu.view import View
from nonlin.backends.layout import Layout
from nonlin.backends.webgpu.device import Dispatches, WebGpu
from nonlin.codegen.gpu.products import BLOCK, ROW_THREADS, combined_rows, tiled_product
from nonlin.codegen.gpu.schedule import Kernel

Numbers: TypeAlias = np.ndarray[Any, Any]

# An operating system ends a kernel that runs for long, and Mesa ends a long loop.
_MAX_DEPTH, _MAX_RUN = 4096, 256
_WIDE_TILES = 256  # rows and columns from which the larger tile still makes enough groups


def matmul(device: WebGpu, a: View, b: View, out: View) -> Dispatches:
    """Launch `out = a @ b`, for any strides. `out` must overlap neither factor."""
    (rows, depth), (_, columns) = a.layout.shape, b.layout.shape
    if (b.layout.shape[0], out.layout.shape) != (depth, (rows, columns)):
        shapes = [x.layout.shape for x in (a, b, out)]
        raise ValueError("the product of {} and {} cannot have the shape {}".format(*shapes))
    if not rows * columns:
        return Dispatches(device)
    lanes = 16 if min(rows, columns) >= _WIDE_TILES and device.limits.threads >= 16**2 else 8
    groups = -(-rows // (BLOCK * lanes)) * -(-columns // (BLOCK * lanes))
    launches = []
    for first in range(0, depth or 1, _MAX_DEPTH):
        parts = [_skipping(a, 1, first), _skipping(b, 0, first), out]
        words = [rows, min(depth - first, _MAX_DEPTH), columns, first > 0]
        launches.append(_launch(device, tiled_product(lanes), groups, lanes**2, parts, words))
    return device.submit(launches, [a.memory, b.memory, out.memory], ())


class Runs(NamedTuple):
    """Runs of weighted rows of a matrix `a`, each of which is reduced to one row of `out`.

    Run r has the terms weights[i]·a[sources[i]], for i from offsets[r] to offsets[r + 1], and its
    result goes to out[targets[r]]. By default the rows are in order, and every weight is 1.
    """

    offsets: Numbers
    sources: Numbers | None = None
    weights: Numbers | None = None
    targets: Numbers | None = None

    def table(self) -> list[Numbers]:
        terms, runs = self.offsets[-1], len(self.offsets) - 1
        weights = np.ones(terms) if self.weights is None else self.weights
        return [
            self.offsets,
            np.arange(terms) if self.sources is None else self.sources,
            weights.astype(np.float32).view(np.int32),
            np.arange(runs) if self.targets is None else self.targets,
        ]


def combine_rows(device: WebGpu, reduction: str, runs: Runs, a: View, out: View) -> None:
    """Write each run's "sum" or "max", or 0 if it is empty. A long run is reduced in parts."""
    count, columns = len(runs.offsets) - 1, out.layout.shape[1]
    if not count * columns:
        return
    if np.diff(runs.offsets).max() > _MAX_RUN:
        cuts = np.union1d(runs.offsets, np.arange(0, runs.offsets[-1], _MAX_RUN))
        parts = device.allocate(Layout.packed((len(cuts) - 1, columns), out.layout.dtype))
        combine_rows(device, reduction, Runs(cuts, runs.sources, runs.weights), a, parts)
        of_parts = Runs(cuts.searchsorted(runs.offsets), targets=runs.targets)
        combine_rows(device, reduction, of_parts, parts, out)
        return
    lists = runs.table()
    table = device.upload(np.concatenate(lists, dtype=np.int32, casting="unsafe"))
    words = [count, columns, *np.cumsum([len(part) for part in lists[:-1]]).tolist()]
    groups = -(-count * columns // ROW_THREADS)
    launch = _launch(device, combined_rows(reduction), groups, ROW_THREADS, [a, out, table], words)
    device.submit([launch], [a.memory, out.memory, table.memory], ())


def _skipping(x: View, axis: int, count: int) -> View:
    return x._replace(start=x.start + count * x.layout.strides[axis])


def _launch(
    device: WebGpu,
    kernel: Kernel,
    groups: int,
    threads: int,
    arrays: Sequence[View],
    words: list[int],
) -> Launch:
    sizes, span = [x.memory.owner.size for x in arrays], device.limits.span
    if max(sizes) > span:
        raise MemoryError(
            f"a product on {device.name} can bind {span:,} bytes of an array, not {max(sizes):,}: "
            "use smaller batches"
        )
    matrices = [x for x in arrays if len(x.layout.shape) == 2]
    places = [size // 4 for x in matrices for size in (x.start, *x.layout.strides)]
    windows = [Window(slot, 0, size) for slot, size in enumerate(sizes)]
    return Launch(kernel, groups, threads, windows, places + words, {})
