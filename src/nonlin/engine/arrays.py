"""Checks the arrays of a call, before anything is written."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from nonlin.backends.layout import Layout, Shape
from nonlin.codegen.element import element_of

Array: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]

FLOAT64 = np.dtype(np.float64)
_OVERLAP_EFFORT = 10_000  # the exact question is NP-hard; past this, assume the worst


def as_operand(name: str, value: Any) -> Array | float:
    """An array that kernels can read, or a float for a Python number."""
    if type(value) is float:
        return value
    if isinstance(value, numbers.Real) and not isinstance(value, np.generic):
        try:
            return float(value)
        except OverflowError:
            raise ValueError(f"{name} is too large for a float") from None
    return as_array(name, value)


def as_array(name: str, value: Any) -> Array:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array of numbers: {error}") from None
    if element_of(array.dtype) is None:
        raise TypeError(f"{name} must hold real numbers of at most 64 bits, not {array.dtype}")
    return array


def as_real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    return float(as_operand(name, value))


def float_dtype(dtypes: Sequence[DType]) -> DType:
    """NumPy's promotion, with float64 where that gives no float."""
    return _promoted(*dtypes)


@lru_cache(maxsize=256)
def _promoted(*dtypes: DType) -> DType:
    distinct = {dtype if dtype.isnative else dtype.newbyteorder() for dtype in dtypes}
    bfloats = {d for d in distinct if (element := element_of(d)) and element.kind == "bfloat"}
    others = distinct - bfloats
    if bfloats and all(dtype.itemsize == 1 for dtype in others):
        return bfloats.pop()
    promoted = np.result_type(*others, *[np.float32] * len(bfloats)) if others else FLOAT64
    return promoted if promoted.kind == "f" else FLOAT64


def check_broadcasts(name: str, shape: Shape, to: Shape) -> None:
    pairs = zip(shape[::-1], to[::-1], strict=False)
    if len(shape) > len(to) or any(own not in (1, wanted) for own, wanted in pairs):
        raise ValueError(f"{name} has shape {shape}, which does not broadcast to {to}")


def check_out_kind(out: object) -> Array:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    return out


def check_out_layout(out: Array, shape: Shape, dtype: DType) -> None:
    if out.shape != shape:
        raise ValueError(f"out must have the result's shape {shape}, not {out.shape}")
    if out.dtype not in (dtype, dtype.newbyteorder()):
        raise TypeError(f"out must have the result's dtype {dtype}, not {out.dtype}")
    if out.size and not out.flags.forc and _overlaps_itself(np.asarray(out)):
        raise ValueError("out overlaps itself: two of its elements share memory")


def _overlaps_itself(array: Array) -> bool:
    """Two colliding elements first differ along some axis, so compare its slices.

    From the widest stride down, the slices of an ordinary view lie apart, which is quick to see.
    """
    array = array.transpose(np.argsort(np.abs(array.strides))[::-1])
    while array.ndim:
        if overlap(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def overlap(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, _OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def unaffected_by(out: Array, array: Any) -> Any:
    """`array`, or a copy of it if writing `out` in step with reading it would change it."""
    if array is out or not isinstance(array, np.ndarray) or not overlap(array, out):
        return array
    in_step = (
        array.ctypes.data == out.ctypes.data
        and array.dtype == out.dtype
        and Layout.of(array).broadcast(out.shape) == Layout.of(out).broadcast(out.shape)
    )
    return array if in_step else array.copy("K")


def like_input(result: Array, inputs: Sequence[Any]) -> Any:
    """A scalar for scalars, and an input's subclass of ndarray for one."""
    arrays = [x for x in inputs if isinstance(x, np.ndarray)]
    for array in arrays:
        if type(array) is not np.ndarray and array.shape == result.shape:
            return array.__array_wrap__(result)
    return result if arrays or result.ndim else result[()]
