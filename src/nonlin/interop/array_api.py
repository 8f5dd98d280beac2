"""Evaluates a program with an array library's own operations, on any device that it has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from nonlin.backends.layout import Shape
from nonlin.caching import cached_on_owner
from nonlin.engine.dispatch import adapter_for
from nonlin.engine.shapes import Result, check_outs, describe, stretched_axes
from nonlin.engine.summary import Stats, host_stats
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program, RandomWords
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.walk import ordered
from nonlin.interop.differentiable import for_autograd
from nonlin.interop.library import Library
from nonlin.interop.primitives import INDEX, SEED, in_primitives
from nonlin.interop.reductions import AxisRows, SegmentRows
from nonlin.interop.squeezed import with_row_axes

_SHORT = 16  # terms, whose order hardly matters


class _AnyLibrary(Library):
    def reduce(self, op: str, values: Any, axes: tuple[int, ...]) -> Any:
        """Add by halves, since a library may add term after term, as NumPy does on strided axes."""
        for axis in axes if REDUCTIONS[op].compensated else ():
            before = (slice(None),) * axis
            while (count := values.shape[axis]) > _SHORT:
                spans = slice(count // 2), slice(count // 2, count & -2), slice(count & -2, count)
                first, second, odd = (values[*before, span, ...] for span in spans)
                values = self.xp.concat([first + second, odd], axis=axis)
        return super().reduce(op, values, axes)


def apply(
    operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = (), special: Any = None
) -> list[Any]:
    """`special` has the library's own forms of functions that the array API lacks."""
    library = _library_of([*arguments, *outs])
    library.special = special or library.special
    return stored(library, evaluate(library, operation, arguments), outs)


def stack(parts: Sequence[Any]) -> Any:
    library = _library_of(parts)
    xp = library.xp
    arrays = [library.adopt("wrt", p if library.owns(p) else np.asarray(p)) for p in parts]
    return xp.stack(xp.broadcast_arrays(*arrays))


def to_host(x: Any) -> np.ndarray[Any, Any]:
    return _library_of([x]).to_host(x)


def stats(x: Any) -> Stats:
    return host_stats(to_host(x))


def _library_of(values: Sequence[Any]) -> Library:
    foreign = [x for x in values if adapter_for([x])]
    return _AnyLibrary(array_namespace(*foreign), device(foreign[0]))


def stored(library: Library, results: Sequence[Any], outs: Sequence[Any]) -> list[Any]:
    """Return the results, each copied into its `out` if it has one."""
    for out, result in zip(outs, results, strict=False):
        if not (out is None or isinstance(out, type(result)) or isinstance(result, type(out))):
            raise TypeError(f"out must be a {type(result).__name__}, not {type(out).__name__}")
    check_outs(outs, results)
    delivered = list(results)
    for i, out in enumerate(outs):
        if out is not None:
            library.store(out, results[i])
            delivered[i] = out
    return delivered


def adopted(library: Library, operation: Any, arguments: Sequence[Any]) -> list[Any]:
    """Return each argument as one of the library's arrays, or as a float."""
    values = [library.adopt(name, x) for name, x in zip(operation.names, arguments, strict=False)]
    if operation.by:
        segments = arguments[-1]
        if not library.owns(segments):
            segments = library.array(operation.checked_segments(segments, np.shape(values[0]))[0])
        values.append(segments)
    return values


def evaluate(library: Library, operation: Any, arguments: Sequence[Any]) -> list[Any]:
    """Run an operation node by node, with one of the library's functions for each node."""
    arguments = adopted(library, operation, arguments)
    return with_row_axes(partial(_evaluate, library), operation, arguments)


def _evaluate(library: Library, operation: Any, arguments: Sequence[Any]) -> list[Any]:
    program, xp = operation.program, library.xp
    whole, results = describe(operation, arguments)
    width = max(8 * whole.dtype.itemsize, 32)
    dtypes = {"float": library.dtype(np.dtype(f"f{width // 8}")), "bool": xp.bool}
    rows: Any = AxisRows(library, whole.shape, operation.axes or ())
    if operation.by:
        rows = SegmentRows(library, whole.shape, operation, arguments[-1])

    def compute(expr: Expr, *args: Any) -> Any:
        if expr.op == "const":
            return library.cast(expr.attr, dtypes.get(expr.type, library.word))
        if expr.op == "convert":
            return library.cast(args[0], dtypes[expr.type])
        if expr.op in REDUCTIONS:
            return rows.reduce(expr.op, _stretched(xp, args[0], whole.shape))
        if expr.op in ("length", "position"):
            return getattr(rows, expr.op)(dtypes["float"])
        return library.compute(expr, *args)

    with np.errstate(all="ignore"):  # for libraries that are NumPy inside
        pairs = zip(program.arguments, arguments, strict=False)
        known = {leaf: library.cast(x, dtypes["float"]) for leaf, x in pairs}
        if random := operation.random:
            known |= _counters(library, random, whole.shape)
        values = _run(_roots(program, width, frozenset(library.special)), compute, known)
        if operation.by:
            values = [rows.where_valid(value, 0) for value in values]
        return [
            _shaped(
                library,
                value,
                result.shape if j in program.row_results else whole.shape,
                result,
                given=any(value is x for x in arguments),
            )
            for j, (value, result) in enumerate(zip(values, results, strict=True))
        ]


@cached_on_owner
def _roots(program: Program, width: int, special: frozenset[str]) -> list[Expr]:
    return (for_autograd if "detach" in special else in_primitives)(program, width, special)


def _run(roots: Sequence[Expr], compute: Callable[..., Any], known: dict[Expr, Any]) -> list[Any]:
    """Evaluate a graph like `fold`, but drop each temporary array after its last reader."""
    steps = ordered(roots, known)
    readers = Counter([*roots, *(arg for expr in steps for arg in expr.args)])
    for expr in steps:
        known[expr] = compute(expr, *(known[arg] for arg in expr.args))
        readers.subtract(expr.args)
        for arg in expr.args:
            if not readers[arg]:
                known.pop(arg, None)
    return [known[root] for root in roots]


def _counters(library: Library, random: RandomWords, shape: Shape) -> dict[Expr, Any]:
    xp, index, packed = library.xp, library.cast(random.origin, library.word), 1
    for axis in reversed(range(len(shape))):
        along = xp.arange(shape[axis], dtype=library.word, device=library.device)
        along = xp.reshape(along, (shape[axis], *[1] * (len(shape) - axis - 1)))
        index = index + along * (random.strides[axis] if random.strides else packed)
        packed = packed * shape[axis]
    halves = [*library.halves(index), *library.halves(random.seed)]
    return dict(zip([*INDEX, *SEED], halves, strict=True))


def _shaped(library: Library, value: Any, whole: Shape, result: Result, given: bool) -> Any:
    """Sum `value` to its result's shape. The array is new, even for a `given` argument."""
    xp, dtype = library.xp, library.dtype(result.dtype)
    shared = given or tuple(value.shape) != whole
    value = _stretched(xp, value, whole)
    if axes := stretched_axes(result.shape, whole):
        value = library.reduce("row_sum", value, axes)
    if tuple(value.shape) != result.shape:
        value = xp.reshape(value, result.shape)
    return xp.astype(value, dtype, copy=True) if shared else library.cast(value, dtype)


def _stretched(xp: Any, value: Any, shape: Shape) -> Any:
    return value if tuple(value.shape) == shape else xp.broadcast_to(value, shape)
