"""The adapter for xarray, whose objects broadcast by name and may hold any other array."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from nonlin.engine import dispatch, gradients, summary
from nonlin.engine.elementwise import Elementwise
from nonlin.engine.shapes import check_outs
from nonlin.interop.labels import apply_labelled, labelled_like_first


def apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> Sequence[Any]:
    if any(isinstance(x, xr.Dataset) for x in arguments):
        return _for_each_variable(operation, arguments, outs)
    leaves = zip(operation.program.arguments, arguments, strict=False)
    inputs_first = [x for _, x in sorted(leaves, key=lambda pair: pair[0].op != "input")]
    return apply_labelled(_Xarray(inputs_first), operation, arguments, outs)


def stack(parts: Sequence[Any]) -> Any:
    return gradients.stack([getattr(part, "variable", part).data for part in parts])


def stats(x: Any) -> summary.Stats:
    if isinstance(x, xr.Dataset):
        raise TypeError("stats takes one variable of a Dataset at a time")
    return summary.stats(x.data)


def to_host(x: Any) -> Any:
    return dispatch.to_host(x.to_dataarray().data if isinstance(x, xr.Dataset) else x.data)


def is_symbolic(value: Any) -> bool:
    return dispatch.is_symbolic([getattr(value, "data", None)])


def without_labels(*call: Any) -> Any:
    return labelled_like_first(_Xarray, *call)


class _Xarray:
    """The dimensions of all arguments, in the order that they appear. Coordinates must agree."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.owned = [x for x in arguments if self.owns(x)]
        _check_coordinates(*self.owned)
        self.dims = list(dict.fromkeys(dim for x in self.owned for dim in x.dims))

    def owns(self, value: Any) -> bool:
        return isinstance(value, xr.DataArray | xr.Variable)

    def bare(self, name: str, value: Any) -> Any:
        return value.data

    def aligned(self, name: str, value: Any, without: Sequence[int] = ()) -> Any:
        if extra := set(value.dims) - set(dims := self._dims_without(without)):
            raise ValueError(f"{name} must not have the dimension {extra.pop()!r}")
        return getattr(value, "variable", value).set_dims(dims).data

    def _dims_without(self, axes: Sequence[int]) -> list[Hashable]:
        return [dim for i, dim in enumerate(self.dims) if i not in axes]

    def by_row(self, name: str, value: Any) -> Any:
        _check_coordinates(*self.owned, value)
        return value.data

    def whole(self, result: Any) -> Any:
        return self._labelled(result, self.dims)

    def gradient(self, name: str, argument: Any, result: Any, without: Sequence[int]) -> Any:
        spread = xr.Variable(self._dims_without(without), result)
        own = spread.squeeze([dim for dim in spread.dims if dim not in argument.dims])
        return argument.copy(deep=False, data=own.transpose(*argument.dims).data).drop_encoding()

    def reduced(self, result: Any, axes: Sequence[int], keepdims: bool) -> Any:
        gone = [dim for i, dim in enumerate(self.dims) if i in axes]
        return self._labelled(result, [d for d in self.dims if keepdims or d not in gone], gone)

    def store(self, out: Any, result: Any) -> None:
        _check_coordinates(out, result)
        if self.owns(result):
            result = result.transpose(*out.dims).data
        check_outs([out.data], [result])
        out[...] = result

    def _labelled(
        self, result: Any, dims: Sequence[Hashable], gone: Sequence[Hashable] = ()
    ) -> Any:
        if not self.owned or np.ndim(result) != len(dims):
            return result
        first, sizes = self.owned[0], dict(zip(dims, np.shape(result), strict=True))
        variable = xr.Variable(dims, result, first.attrs)
        if not any(isinstance(x, xr.DataArray) for x in self.owned):
            return variable
        coords = xr.Dataset()
        for x in self.owned[::-1]:
            coords = coords.assign_coords(getattr(x, "coords", {}))
        shorter = {dim: slice(size) for dim, size in sizes.items() if dim in coords.dims}
        coords = coords.drop_dims(gone, errors="ignore").isel(shorter, missing_dims="ignore")
        return xr.DataArray(variable, coords.coords, name=getattr(first, "name", None))


def _check_coordinates(*values: Any) -> None:
    xr.align(*[x for x in values if isinstance(x, xr.DataArray)], join="exact", copy=False)


def _for_each_variable(operation: Any, arguments: Sequence[Any], outs: Sequence[Any]) -> list[Any]:
    """Run an elementwise operation on each variable of a Dataset.

    Others are refused: the variables would share a dropout mask, and disagree on what an axis is.
    """
    if not isinstance(operation, Elementwise) or operation.random or outs:
        raise TypeError("only plain elementwise calls take a Dataset: pass one of its variables")
    datasets = [x for x in arguments if isinstance(x, xr.Dataset)]
    if any(set(x) != set(datasets[0]) for x in datasets):
        raise ValueError("the datasets must have the same variables")
    found = {
        name: operation(*[x[name] if isinstance(x, xr.Dataset) else x for x in arguments])
        for name in datasets[0]
    }
    positions = range(len(operation.program.results))
    return [datasets[0].assign({name: ys[i] for name, ys in found.items()}) for i in positions]
