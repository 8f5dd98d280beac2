"""The adapter for SciPy's sparse arrays. It computes stored entries, so 0 must map to 0."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from scipy import sparse

from nonlin.approx.floats import convert
from nonlin.approx.philox import element_word
from nonlin.caching import cached_on_owner
from nonlin.engine import arrays
from nonlin.engine.elementwise import Elementwise
from nonlin.engine.shapes import describe
from nonlin.engine.summary import Stats, host_stats
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.program import RANDOM, Program
from nonlin.expr.walk import fold, rebuilt

_COMPRESSED = ("csr", "csc", "coo")


def apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> Sequence[Any]:
    if operation.program.reads_rows:
        raise TypeError(
            f"{operation.program.name} gives weight to zeros, so it takes no sparse array: use "
            "x.toarray(), or sequence_softmax(x.data, x.indptr) for the stored entries of CSR rows"
        )
    if any(out is not None for out in outs):
        raise TypeError("out cannot be used with sparse arrays: use f(x.data, out=x.data)")
    pairs = zip(operation.names, arguments, strict=True)
    values = [x if sparse.issparse(x) else arrays.as_operand(name, x) for name, x in pairs]
    whole, results = describe(operation, values)
    pattern, entries = _stored_entries(values, whole.shape)
    on_entries = _on_entries(operation.program)
    _check_zeros_stay(operation, values)
    if operation.random:
        entries.insert(0, _levels(pattern, operation.random.seed))
    like: Any = next(x for x in values if sparse.issparse(x))
    return [
        _with_data(pattern, y).asformat(like.format)
        if shape == whole.shape
        else _summed(pattern, y, shape).astype(dtype)[()]
        for y, (shape, dtype) in zip(on_entries(*entries), results, strict=True)
    ]


def stack(parts: Sequence[Any]) -> Any:
    return sparse.vstack(parts)


def _canonical(x: Any) -> Any:
    """Add up duplicate entries, since f(a + b) is not f(a) + f(b)."""
    x = x if x.format in _COMPRESSED else x.tocoo()
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    return x


def stats(x: Any) -> Stats:
    x = _canonical(x)
    absent = math.prod(x.shape) - x.nnz
    return Stats.merged([host_stats(x.data), Stats(absent, 0, 0, 0, 0, 0, absent, 0, 0)])


def to_host(x: Any) -> Any:
    return _canonical(x).data


def _with_data(pattern: Any, data: Any) -> Any:
    result = pattern.copy()
    result.data = data
    return result


def _stored_entries(values: Sequence[Any], shape: tuple[int, ...]) -> tuple[Any, list[Any]]:
    """Return the places where any argument has an entry, and every argument's values there."""
    stored = {i: _canonical(x) for i, x in enumerate(values) if sparse.issparse(x)}
    if any(x.shape != shape for x in stored.values()):
        raise ValueError(f"a sparse array cannot be broadcast: each must have the shape {shape}")
    pattern = next(iter(stored.values()))
    if len(stored) > 1:
        marks = [_with_data(x, np.ones(x.nnz, bool)) for x in stored.values()]
        pattern = _canonical(reduce(lambda a, b: a + b, marks))

    def entries(i: int, x: Any) -> Any:
        if i not in stored:
            return np.broadcast_to(x, shape)[pattern.tocoo().coords] if np.ndim(x) else x
        if stored[i] is pattern or not pattern.nnz:
            return stored[i].data
        return sparse.csr_array(stored[i])[pattern.tocoo().coords]

    return pattern, [entries(i, x) for i, x in enumerate(values)]


_LEVEL = ops.parameter("(level)")


def _level(word: Expr) -> Expr:
    """Return a random word's level: its top 24 bits, which are all that dropout reads."""
    return convert(word >> 8, "float")


@cached_on_owner
def _on_entries(program: Program) -> Elementwise:
    """Return `program` with nothing summed. If it drops elements, it takes their levels first."""
    results = tuple(fold(program.results, rebuilt, {_level(RANDOM): _LEVEL}))
    drops = any(a is not b for a, b in zip(results, program.results, strict=True))
    arguments = (*[_LEVEL] * drops, *program.arguments)
    return Elementwise(replace(program, arguments=arguments, results=results, gradient_of={}))


def _check_zeros_stay(operation: Elementwise, values: Sequence[Any]) -> None:
    zeros = [np.zeros((), x.dtype) if sparse.issparse(x) else x for x in values]
    shape = np.broadcast_shapes(*map(np.shape, zeros))
    zeros = [
        np.broadcast_to(x, shape) if np.ndim(x) == 0 and type(x) is not float else x for x in zeros
    ]
    kept = [math.inf] if operation.random else []
    for result in _on_entries(operation.program)(*kept, *zeros):
        if (filled := np.ravel(result)[np.ravel(result) != 0]).size:
            raise ValueError(
                f"{operation.program.name} turns 0 into {filled[0]:.6g}, so the result is not "
                "sparse: use x.toarray(), or apply it to x.data for the stored entries alone"
            )


@lru_cache(maxsize=1)
def _leveller() -> Elementwise:
    """Return the operation that draws the levels at given indices.

    It takes the index and the seed as two halves each, which float64 holds exactly.
    """
    leaves = tuple(map(ops.input, ("index low", "index high", "seed low", "seed high")))
    words = [convert(convert(leaf, "int"), "u32") for leaf in leaves]
    return Elementwise(Program("levels", leaves, (_level(element_word(words[:2], words[2:])),)))


def _levels(pattern: Any, seed: int) -> Any:
    high, low = np.divmod(np.ravel_multi_index(pattern.tocoo().coords, pattern.shape), 2**32)
    return _leveller()(low, high, float(seed % 2**32), float(seed >> 32))[0]


def _summed(pattern: Any, terms: Any, shape: tuple[int, ...]) -> Any:
    """Sum the stored entries' terms into the gradient of an argument that was broadcast."""
    places = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), pattern.shape)
    return np.bincount(places[pattern.tocoo().coords], terms, math.prod(shape)).reshape(shape)
