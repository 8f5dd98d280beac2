"""Runs an operation on each block of Dask arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.array.core import unify_chunks
from dask.array.utils import meta_from_array

from nonlin.backends.layout import packed_strides
from nonlin.engine.arrays import DType
from nonlin.expr.program import Program, RandomWords
from nonlin.interop.dask.portable import portable
from nonlin.interop.results import Result, describe, stretched_axes

_UNKNOWN = -1  # for a length that Dask gives as NaN


class _Words(NamedTuple):
    """Where each block starts in the dropout stream of the whole array."""

    seed: int
    strides: tuple[int, ...]
    starts: tuple[tuple[int, ...], ...]

    def of(self, block_id: Sequence[int]) -> RandomWords:
        corner = map(operator.getitem, self.starts, block_id)
        return RandomWords(self.seed, sum(map(operator.mul, corner, self.strides)), self.strides)


def described(operation: Any, arguments: Sequence[Any]) -> tuple[Result, list[Result]]:
    def known(x: Any) -> Result:
        return Result(tuple(_UNKNOWN if math.isnan(n) else n for n in x.shape), x.dtype)

    return describe(operation, [x if type(x) is float else known(x) for x in arguments])


def aligned(arguments: Sequence[Any]) -> tuple[list[Any], tuple[tuple[int, ...], ...]]:
    """The arrays with equal ranks and blocks that line up, and the chunks of a whole result."""
    rank = max(np.ndim(x) for x in arguments)
    padded = [x[(None,) * (rank - x.ndim)] for x in arguments if type(x) is not float]
    chunks, unified = unify_chunks(*[part for x in padded for part in (x, range(rank))], warn=False)
    arrays = iter(unified)
    values = [x if type(x) is float else next(arrays) for x in arguments]
    return values, tuple(chunks[axis] for axis in range(rank))


def blockwise(operation: Any, arguments: Sequence[Any]) -> list[Any]:
    """For elementwise operations, and for rows that no chunk boundary cuts and that keep axes."""
    whole, results = described(operation, arguments)
    values, chunks = aligned(_with_exact_gradients(operation.program, arguments))
    template = next(x for x in values if type(x) is not float)

    def meta(dtype: DType) -> Any:
        return meta_from_array(template, len(chunks), dtype)

    task = partial(_run_block, portable(operation), _words(operation, whole, chunks))
    name = operation.program.name.replace(" ", "_")
    bundles = da.map_blocks(task, *values, chunks=chunks, meta=meta(whole.dtype), token=name)
    delivered = []
    for i, (shape, dtype) in enumerate(results):
        axes = stretched_axes(shape, whole.shape)
        shrunk = tuple((1,) * len(c) if axis in axes else c for axis, c in enumerate(chunks))
        part = bundles.map_blocks(operator.itemgetter(i), chunks=shrunk, meta=meta(dtype))
        if i in operation.program.gradient_of:
            part = part.sum(axes, np.float64, keepdims=True) if axes else part
            part = part.map_blocks(_as, dtype, meta=meta(dtype))
        delivered.append(part[(0,) * (part.ndim - len(shape))])
    return delivered


def _with_exact_gradients(program: Program, arguments: Sequence[Any]) -> list[Any]:
    """A parameter's gradient has its dtype, and no block's share of that should be rounded."""
    wide = {i for i in program.gradient_of.values() if program.arguments[i].op == "parameter"}
    return [da.asarray(x).astype(np.float64) if i in wide else x for i, x in enumerate(arguments)]


def _words(operation: Any, whole: Result, chunks: Sequence[Sequence[int]]) -> _Words | None:
    if not getattr(operation, "random", None):
        return None
    if _UNKNOWN in whole.shape:
        raise ValueError("dropout needs each element's index: call x.compute_chunk_sizes() first")
    starts = tuple(tuple(accumulate(sizes, initial=0)) for sizes in chunks)
    return _Words(operator.index(operation.random.seed), packed_strides(whole.shape, 1), starts)


def _run_block(
    make: Callable[[], Any], words: _Words | None, *blocks: Any, block_id: Sequence[int] = ()
) -> Any:
    operation = make()
    if words:
        operation = operation.drawing(words.of(block_id))
    if not all(type(x) in (np.ndarray, float) for x in blocks):
        return operation(*blocks)
    # Not in recycled memory: a worker that spills a block must really get that memory back.
    like = next(x for x in blocks if type(x) is not float)
    results = describe(operation, blocks)[1]
    return operation(*blocks, out=tuple(np.empty_like(like, t, shape=s) for s, t in results))


def _as(block: Any, dtype: DType) -> Any:
    return block.astype(dtype, copy=False)
