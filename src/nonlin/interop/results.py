"""The shapes and dtypes of a program's results, for arrays that may have no numbers or strides."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from nonlin.backends.layout import Shape
from nonlin.engine import arrays
from nonlin.engine.arrays import FLOAT64, DType
from nonlin.engine.rows import AlongAxes, Segmented
from nonlin.expr.program import DY, argument_name
from nonlin.interop.library import numpy_dtype


class Result(NamedTuple):
    shape: Shape
    dtype: DType


def describe(operation: Any, arguments: Sequence[Any]) -> tuple[Result, list[Result]]:
    """A whole result, and each result. Sizes may be symbols, so none is hashed."""
    program = operation.program
    given = {
        leaf: Result(tuple(x.shape), numpy_dtype(argument_name(leaf), x.dtype))
        for leaf, x in zip(program.arguments, arguments, strict=False)
        if not isinstance(x, float)
    }
    inputs = {leaf: x for leaf, x in given.items() if leaf.op == "input"}
    shapes = [x.shape for leaf, x in inputs.items() if leaf is not DY]
    whole = Result(
        shapes[0] if isinstance(operation, AlongAxes | Segmented) else _largest(shapes),
        arrays.float_dtype([x.dtype for x in inputs.values()]),
    )
    for leaf, x in given.items():
        arrays.check_broadcasts(argument_name(leaf), x.shape, whole.shape)
    if isinstance(operation, AlongAxes) and operation.reduces:
        axes, keep = operation.axes, operation.keepdims
        shape = [1 if i in axes else n for i, n in enumerate(whole.shape) if keep or i not in axes]
        return whole, [Result(tuple(shape), whole.dtype)]

    def gradient(position: int) -> Result:
        leaf = program.arguments[position]
        shape, dtype = given.get(leaf, Result((), FLOAT64))
        return Result(shape, whole.dtype if leaf.op == "input" else arrays.float_dtype([dtype]))

    positions, summed_to = range(len(program.results)), program.gradient_of
    return whole, [gradient(summed_to[i]) if i in summed_to else whole for i in positions]


def _largest(shapes: Sequence[Shape]) -> Shape:
    columns = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)[::-1]


def stretched_axes(shape: Shape, whole: Shape) -> tuple[int, ...]:
    """The axes of `whole` that a gradient of `shape` is summed over."""
    padded = (1,) * (len(whole) - len(shape)) + tuple(shape)
    return tuple(axis for axis, size in enumerate(whole) if padded[axis] == 1 and size != 1)


def as_mask(where: Any) -> Any:
    """Booleans, since an integer mask would promote the result."""
    kind = numpy_dtype("where", where.dtype).kind
    if kind not in "biu":  # an additive mask would be read upside down
        raise TypeError(f"where must hold booleans, not {where.dtype}")
    return where if kind == "b" else where != 0


def check_outs(outs: Sequence[Any], results: Sequence[Any]) -> None:
    """Each `out` that is given must be like its result."""
    if len(outs) > len(results):
        raise ValueError(f"out holds {len(outs)} arrays, for {len(results)} results")
    for out, result in zip(outs, results, strict=False):
        if out is None:
            continue
        if not isinstance(out, type(result)) and not isinstance(result, type(out)):
            raise TypeError(f"out must be a {type(result).__name__}, not {type(out).__name__}")
        if tuple(out.shape) != tuple(result.shape):
            shapes = f"{tuple(result.shape)}, not {tuple(out.shape)}"
            raise ValueError(f"out must have the result's shape {shapes}")
        if out.dtype != result.dtype:
            raise TypeError(f"out must have the result's dtype {result.dtype}, not {out.dtype}")
