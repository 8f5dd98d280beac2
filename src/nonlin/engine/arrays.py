"""Checks the arrays of a call, before anything is written."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from nonlin.backends.layout import Layout
from nonlin.codegen.element import BFLOAT16_BITS, element_of

Array: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]

FLOAT64 = np.dtype(np.float64)
_OVERLAP_EFFORT = 10_000  # Overlap is NP-hard to decide, so past this effort it is assumed.


def as_operand(name: str, value: Any) -> Array | float:
    """Return an array that kernels can read, or a float for a Python number."""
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
    """Promote dtypes as NumPy does, and give float64 where that gives no float."""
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


def numpy_dtype(name: str, dtype: Any) -> DType:
    """Return NumPy's counterpart of any library's dtype, found by what it is called."""
    if isinstance(dtype, np.dtype) and element_of(dtype):
        return dtype
    called = str(dtype).rpartition(".")[2]
    if called == "bfloat16":
        return BFLOAT16_BITS
    if called not in np.sctypeDict or element_of(np.dtype(called)) is None:
        raise TypeError(f"{name} must hold real numbers of at most 64 bits, not {dtype}")
    return np.dtype(called)


def kinds_of(name: str, value: Any) -> set[str]:
    """Return the kinds, such as "f" and "i", of an array's dtype or of a table's columns."""
    dtypes = [value.dtype] if hasattr(value, "dtype") else dict(value.dtypes).values()
    return {getattr(x, "kind", None) or numpy_dtype(name, x).kind for x in dtypes}


def check_out_kind(out: object) -> Array:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    return out


def check_no_self_overlap(out: Array) -> None:
    if out.size and not out.flags.forc and _overlaps_itself(np.asarray(out)):
        raise ValueError("out overlaps itself: two of its elements share memory")


def _overlaps_itself(array: Array) -> bool:
    """Return whether two elements of an array share memory.

    Two such elements first differ along some axis, so it is enough to compare each axis's slices.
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


def apart_from(outs: Sequence[Any], operands: list[Any]) -> list[Any]:
    """Return the operands, with a copy in place of any that writing `outs` would spoil."""
    given = [check_out_kind(out) for out in outs if out is not None]
    for i, out in enumerate(given):
        if any(overlap(out, other) for other in given[:i]):
            raise ValueError("the arrays in out overlap each other")
        operands = [unaffected_by(out, x) for x in operands]
    return operands


def unaffected_by(out: Array, array: Any) -> Any:
    """Return `array`, or a copy of it if writing `out` in step with reading it would change it."""
    if array is out or not isinstance(array, np.ndarray) or not overlap(array, out):
        return array
    in_step = (
        array.ctypes.data == out.ctypes.data
        and array.dtype == out.dtype
        and Layout.of(array).broadcast(out.shape) == Layout.of(out).broadcast(out.shape)
    )
    return array if in_step else array.copy("K")


def like_input(result: Array, inputs: Sequence[Any]) -> Any:
    """Turn a result into a scalar if no input is an array, or into an input's ndarray subclass."""
    arrays = [x for x in inputs if isinstance(x, np.ndarray)]
    for array in arrays:
        if type(array) is not np.ndarray and array.shape == result.shape:
            return array.__array_wrap__(result)
    return result if arrays or result.ndim else result[()]
