"""The shapes and dtypes of an operation's results, and the check of `out` against them.

This serves every array library and device, so it reads only `.shape` and `.dtype`. A size may be a
compiler's symbol, so none is hashed.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

from nonlin.backends.layout import Shape
from nonlin.engine.arrays import FLOAT64, DType, float_dtype, numpy_dtype
from nonlin.expr.program import COTANGENTS

if TYPE_CHECKING:
    from nonlin.engine.operation import Operation

UNKNOWN = -1
"""The size of an axis that a lazy array has not computed yet."""


class Result(NamedTuple):
    shape: Shape
    dtype: DType


def describe(operation: Operation, arguments: Sequence[Any]) -> tuple[Result, list[Result]]:
    """Describe the whole that the arguments broadcast to, and then each result.

    A number, which is a float or None here, has no say in the dtype.
    """
    program, names, axes = operation.program, operation.names, operation.axes or ()
    given = {
        i: Result(_sizes(x.shape), numpy_dtype(names[i], x.dtype))
        for i, x in enumerate(arguments[: len(names)])
        if x is not None and not isinstance(x, float)
    }
    inputs = [i for i in given if program.arguments[i].op == "input"]
    dtype = float_dtype([given[i].dtype for i in inputs])
    leading = [i for i in inputs if program.arguments[i] not in COTANGENTS]
    shapes = {i: x.shape for i, x in given.items()}
    if operation.squeezed:
        ndim = max((len(shapes[i]) for i in leading if i not in operation.squeezed), default=0)
        for i in operation.squeezed & shapes.keys():
            shapes[i] = _with_axes(names[i], shapes[i], axes, ndim)
    shape = _broadcast([(names[i], shapes[i]) for i in leading])
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    dropped = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    for i, x in given.items():
        keepdims = program.row_arguments.get(program.arguments[i])
        check_broadcasts(
            names[i], x.shape, shape if keepdims is None else kept if keepdims else dropped
        )

    def result(j: int) -> Result:
        if j in program.row_results:
            return Result(kept if program.row_results[j] else dropped, dtype)
        if (i := program.gradient_of.get(j)) is None:
            return Result(shape, dtype)
        own = given.get(i, Result((), FLOAT64))
        is_input = program.arguments[i].op == "input"
        return Result(own.shape, dtype if is_input else float_dtype([own.dtype]))

    return Result(shape, dtype), [result(j) for j in range(len(program.results))]


def missing_axes(own: int, axes: Sequence[int], ndim: int) -> tuple[int, ...]:
    """Return the axes of the whole that an array lacks, if it has `own` axes and no row `axes`."""
    others = [axis for axis in range(ndim) if axis not in axes]
    return tuple(sorted([*axes, *others[: len(others) - own]]))


def stretched_axes(shape: Shape, whole: Shape) -> tuple[int, ...]:
    """Return the axes of `whole` that a gradient of `shape` is summed over."""
    padded = (1,) * (len(whole) - len(shape)) + tuple(shape)
    return tuple(axis for axis, size in enumerate(whole) if padded[axis] == 1 and size != 1)


def check_broadcasts(name: str, shape: Shape, to: Shape) -> None:
    pairs = zip(shape[::-1], to[::-1], strict=False)
    if len(shape) > len(to) or any(own != wanted and own != 1 for own, wanted in pairs):
        raise ValueError(f"{name} has shape {shape}, which does not broadcast to {to}")


def check_outs(outs: Sequence[Any], results: Sequence[Any]) -> None:
    """Refuse any `out` whose shape or dtype is not its result's. An `out` may be None."""
    if len(outs) > len(results):
        raise ValueError(f"out holds {len(outs)} arrays, for {len(results)} results")
    for out, result in zip(outs, results, strict=False):
        if out is None:
            continue
        if tuple(out.shape) != tuple(result.shape):
            shapes = f"{tuple(result.shape)}, not {tuple(out.shape)}"
            raise ValueError(f"out must have the result's shape {shapes}")
        is_swapped = not getattr(out.dtype, "isnative", True)
        if (out.dtype.newbyteorder() if is_swapped else out.dtype) != result.dtype:
            raise TypeError(f"out must have the result's dtype {result.dtype}, not {out.dtype}")


def _sizes(shape: Sequence[Any]) -> Shape:
    """Replace a NaN, which is Dask's unknown size, because it would not equal itself."""
    return tuple([UNKNOWN if type(size) is float else size for size in shape])


def _with_axes(name: str, shape: Shape, axes: Sequence[int], ndim: int) -> Shape:
    if len(shape) + len(axes) > ndim:
        raise ValueError(f"{name} has shape {shape}, but needs one value for each row")
    missing, sizes = missing_axes(len(shape), axes, ndim), iter(shape)
    return tuple(1 if axis in missing else next(sizes) for axis in range(ndim))


def _broadcast(shapes: Sequence[tuple[str, Shape]]) -> Shape:
    if len(shapes) == 1:
        return shapes[0][1]
    common: list[int] = []
    for sizes in zip_longest(*(shape[::-1] for _, shape in shapes), fillvalue=1):
        first, *others = [size for size in sizes if size != 1] or [1]
        if any(size != first for size in others):
            listed = " and ".join(f"{name} {shape}" for name, shape in shapes)
            raise ValueError(f"the shapes of {listed} do not broadcast together")
        common.insert(0, first)
    return tuple(common)
