"""Runs an operation on each block of Dask arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.array.core import unify_chunks
from dask.array.utils import meta_from_array

from nonlin.backends.layout import packed_strides
from nonlin.engine.arrays import DType
from nonlin.engine.shapes import UNKNOWN, Result, describe, stretched_axes
from nonlin.expr.program import Program, RandomWords


class _Words(NamedTuple):
    """Where each block starts in the dropout stream of the whole array."""

    seed: int
    strides: tuple[int, ...]
    starts: tuple[tuple[int, ...], ...]

    def of(self, block_id: Sequence[int]) -> RandomWords:
        corner = map(operator.getitem, self.starts, block_id)
        return RandomWords(self.seed, sum(map(operator.mul, corner, self.strides)), self.strides)


def aligned(arguments: Sequence[Any]) -> tuple[list[Any], tuple[tuple[int, ...], ...]]:
    """Give the arrays equal ranks and blocks that line up. Also return a whole result's chunks."""
    rank = max(np.ndim(x) for x in arguments)
    padded = [x[(None,) * (rank - x.ndim)] for x in arguments if type(x) is not float]
    chunks, unified = unify_chunks(*[part for x in padded for part in (x, range(rank))], warn=False)
    arrays = iter(unified)
    values = [x if type(x) is float else next(arrays) for x in arguments]
    return values, tuple(chunks[axis] for axis in range(rank))


def blockwise(operation: Any, arguments: Sequence[Any]) -> list[Any]:
    """Run an elementwise operation, or one whose rows keep their axes and lie within blocks."""
    whole, results = describe(operation, arguments)
    values, chunks = aligned(_with_exact_gradients(operation.program, arguments))
    template = next(x for x in values if type(x) is not float)

    def meta(dtype: DType) -> Any:
        return meta_from_array(template, len(chunks), dtype)

    task = partial(_run_block, operation, _words(operation, whole, chunks))
    name = operation.program.name.replace(" ", "_")
    bundles = da.map_blocks(task, *values, chunks=chunks, meta=meta(whole.dtype), token=name)
    delivered = []
    for i, (shape, dtype) in enumerate(results):
        axes = stretched_axes(shape, whole.shape)
        shrunk = tuple((1,) * len(c) if axis in axes else c for axis, c in enumerate(chunks))
        part = bundles.map_blocks(operator.itemgetter(i), chunks=shrunk, meta=meta(dtype))
        delivered.append(summed_to(part, Result(shape, dtype)))
    return delivered


def summed_to(terms: Any, result: Result) -> Any:
    """Add up a gradient's terms, or its blocks' shares, in float64. Other results are only cast."""
    if axes := stretched_axes(result.shape, terms.shape):
        terms = terms.sum(axes, np.float64, keepdims=True)
    if terms.dtype != result.dtype:
        terms = terms.map_blocks(_as, result.dtype, meta=meta_from_array(terms, dtype=result.dtype))
    return terms[(0,) * (terms.ndim - len(result.shape))]


def _with_exact_gradients(program: Program, arguments: Sequence[Any]) -> list[Any]:
    """Widen the parameters that get a gradient, so that no block's share of it is rounded."""
    wide = {i for i in program.gradient_of.values() if program.arguments[i].op == "parameter"}
    return [da.asarray(x).astype(np.float64) if i in wide else x for i, x in enumerate(arguments)]


def _words(operation: Any, whole: Result, chunks: Sequence[Sequence[int]]) -> _Words | None:
    if not operation.random:
        return None
    if UNKNOWN in whole.shape:
        raise ValueError("dropout needs each element's index: call x.compute_chunk_sizes() first")
    starts = tuple(tuple(accumulate(sizes, initial=0)) for sizes in chunks)
    return _Words(operator.index(operation.random.seed), packed_strides(whole.shape, 1), starts)


def _run_block(
    operation: Any, words: _Words | None, *blocks: Any, block_id: Sequence[int] = ()
) -> Any:
    if words:
        operation = operation.drawing(words.of(block_id))
    if not all(type(x) in (np.ndarray, float) for x in blocks):
        return operation(*blocks)
    # The results avoid recycled memory, because a worker that spills a block must get it back.
    like = next(x for x in blocks if type(x) is not float)
    results = describe(operation, blocks)[1]
    return operation(*blocks, out=tuple(np.empty_like(like, t, shape=s) for s, t in results))


def _as(block: Any, dtype: DType) -> Any:
    return block.astype(dtype, copy=False)
