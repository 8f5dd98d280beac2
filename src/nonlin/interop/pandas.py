"""The adapter for pandas. A result keeps its input's labels and missing values."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype
from pandas.api.types import is_complex_dtype, is_numeric_dtype

from nonlin.codegen.element import element_of
from nonlin.engine import arrays
from nonlin.engine.shapes import check_outs
from nonlin.engine.summary import Stats, host_stats
from nonlin.interop.labels import apply_labelled, labelled_like_first

_KINDS = (pd.DataFrame, pd.Series, pd.Index, ExtensionArray)


def apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> Sequence[Any]:
    return apply_labelled(_Pandas(arguments), operation, arguments, outs)


def stack(parts: Sequence[Any]) -> Any:
    return np.stack(np.broadcast_arrays(*parts))


def stats(x: Any) -> Stats:
    return host_stats(to_host(x))


def to_host(x: Any) -> Any:
    return _values("x", x)


def without_labels(*call: Any) -> Any:
    return labelled_like_first(_Pandas, *call)


class _Pandas:
    """The labels of the first argument with the most axes. The others are matched to them."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.like: Any = max(filter(self.owns, arguments), key=np.ndim, default=None)

    def owns(self, value: Any) -> bool:
        return isinstance(value, _KINDS)

    def bare(self, name: str, value: Any) -> Any:
        return _values(name, value)

    def aligned(self, name: str, value: Any, without: Sequence[int] = ()) -> Any:
        return _values(name, self._in_our_order(name, value, without))

    def by_row(self, name: str, value: Any) -> Any:
        return self.aligned(name, value, without=[1])

    def _in_our_order(self, name: str, value: Any, without: Sequence[int]) -> Any:
        if not hasattr(value, "axes") or not hasattr(self.like, "axes"):
            return value
        ours = [axis for i, axis in enumerate(self.like.axes) if i not in without][-value.ndim :]
        for axis, (own, wanted) in enumerate(zip(value.axes, ours, strict=False)):
            if own.equals(wanted):
                continue
            if not (own.is_unique and len(own) == len(wanted) and own.isin(wanted).all()):
                raise ValueError(f"{name} has other labels than the input: reindex or align it")
            value = value.reindex(wanted, axis=axis)
        return value

    def whole(self, result: Any) -> Any:
        return _like(self.like, result)

    def gradient(self, name: str, argument: Any, result: Any, without: Sequence[int]) -> Any:
        labelled = _like(self._in_our_order(name, argument, without), result)
        reordered = hasattr(argument, "axes") and not all(
            map(pd.Index.equals, argument.axes, labelled.axes)
        )
        return labelled.reindex_like(argument) if reordered else labelled

    def reduced(self, result: Any, axes: Sequence[int], keepdims: bool) -> Any:
        kept = [labels for i, labels in enumerate(getattr(self.like, "axes", ())) if i not in axes]
        if len(kept) != 1 or not axes:
            return result if axes else self.whole(result)
        series = pd.Series(np.ravel(result), kept[0], copy=False)
        return series if not keepdims else series.to_frame().T if 0 in axes else series.to_frame()

    def store(self, out: Any, result: Any) -> None:
        if not isinstance(out, pd.Series | pd.DataFrame):
            raise TypeError(f"out must be a Series or a DataFrame, not {type(out).__name__}")
        if not all(map(pd.Index.equals, out.axes, getattr(result, "axes", out.axes))):
            raise ValueError("out must have the result's labels")
        check_outs([_values("out", out)], [_values("x", result)])
        for own, wanted in zip(_dtypes(out), cycle(_dtypes(result))):  # pandas would stop halfway
            if isinstance(own, pd.SparseDtype):
                raise TypeError("out cannot have a sparse column: pandas cannot write to one")
            if _stored_as(own) != _stored_as(wanted):
                raise TypeError(f"out must have the result's dtype {wanted}, not {own}")
        out.iloc[:] = result


def _dtypes(value: Any) -> list[Any]:
    return list(value.dtypes) if isinstance(value, pd.DataFrame) else [value.dtype]


def _values(name: str, value: Any) -> np.ndarray[Any, Any]:
    """Return the values as an array, with NaN for NA. A single block is not copied."""
    dtypes = set(_dtypes(value))
    if len(dtypes) == 1 and isinstance(dtype := next(iter(dtypes)), np.dtype) and element_of(dtype):
        return np.asarray(value)
    for i, dtype in enumerate(_dtypes(value)):
        if not is_numeric_dtype(dtype) or is_complex_dtype(dtype):
            place = f" in column {value.columns[i]!r}" if value.ndim == 2 else ""
            raise TypeError(f"{name} must hold real numbers, not {dtype}{place}")
    if not np.asarray(pd.isna(value)).any() and all(d.kind in "biu" for d in dtypes):
        return np.asarray(value.to_numpy(np.result_type(bool, *map(_stored_as, dtypes))))
    common = arrays.float_dtype([_stored_as(dtype) for dtype in dtypes])
    return np.asarray(value.to_numpy(common, na_value=np.nan))


def _stored_as(dtype: Any) -> np.dtype[Any]:
    stored: np.dtype[Any] = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return stored


def _like(like: Any, values: Any) -> Any:
    """Label `values` with the first labels of `like` along each axis."""
    if like is None or np.ndim(values) != like.ndim:
        return values
    values = np.asanyarray(values)  # pandas would take another library's array for one object
    if isinstance(like, pd.DataFrame):
        index, columns = (axis[:size] for axis, size in zip(like.axes, values.shape, strict=True))
        frame = pd.DataFrame(values, index, columns, copy=False)
        mixed = len(set(like.dtypes)) > 1
        for i, dtype in enumerate(like.dtypes.iloc[: len(columns)]):
            if isinstance(dtype, ExtensionDtype) or (mixed and dtype.kind == "f"):
                frame.isetitem(i, _column(dtype, values[:, i].astype(_float_for(dtype))))
        return frame.__finalize__(like)
    column = _column(like.dtype, values)
    if isinstance(like, pd.Series):
        return pd.Series(column, like.index[: len(values)], copy=False).__finalize__(like)
    return pd.Index(column, name=like.name) if isinstance(like, pd.Index) else pd.array(column)


def _float_for(dtype: Any) -> np.dtype[Any]:
    return arrays.float_dtype([_stored_as(dtype)])


def _column(dtype: Any, values: np.ndarray[Any, Any]) -> Any:
    """Store `values` as a nullable, Arrow or sparse column, if the input's `dtype` is one."""
    if isinstance(dtype, pd.SparseDtype):
        fill = np.nan if pd.isna(dtype.fill_value) else float(dtype.fill_value)
        return pd.arrays.SparseArray(values, fill_value=fill)
    if not hasattr(dtype, "numpy_dtype"):
        return values
    arrow = isinstance(dtype, pd.ArrowDtype)
    return pd.array(values, f"{values.dtype}[pyarrow]" if arrow else values.dtype.name.title())
