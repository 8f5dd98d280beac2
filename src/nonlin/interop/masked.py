"""NumPy's masked arrays. A masked element counts for nothing, and its result is masked."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from nonlin.engine import arrays
from nonlin.engine.elementwise import Elementwise
from nonlin.engine.operation import Operation
from nonlin.engine.rows import AlongAxes, Segmented, along_axes
from nonlin.engine.summary import Summarise
from nonlin.expr import ops
from nonlin.expr.program import MASK, Program


def apply(operation: Operation, arguments: Sequence[Any], outs: Sequence[Any]) -> Sequence[Any]:
    if isinstance(operation, Summarise):
        return operation.on_host([arguments[0].compressed()])
    assert isinstance(operation, Elementwise | AlongAxes | Segmented)
    data = [np.ma.getdata(x) if np.ma.isMaskedArray(x) else x for x in arguments]
    values = arguments[:-1] if isinstance(operation, Segmented) else arguments
    if any(map(np.ma.is_masked, arguments[len(values) :])):
        raise ValueError("offsets and index cannot have masked entries")
    masks = [np.ma.getmaskarray(x) for x in values if np.ma.isMaskedArray(x)]
    hidden = reduce(operator.or_, masks, np.zeros((), bool))
    if hidden.any():
        if any(out is not None and not np.ma.isMaskedArray(out) for out in outs):
            raise TypeError("out must be a masked array, to hold the mask")
        operation, data = _ignoring(hidden, operation, data)
    plain_outs = [out.data if np.ma.isMaskedArray(out) else out for out in outs]
    results = operation.on_host(data, plain_outs)
    wrapped = []
    for i, result in enumerate(results):
        out = outs[i] if i < len(outs) else None
        mask = _result_mask(hidden, operation, data, np.shape(result))
        if out is None:
            like = arguments[0] if getattr(arguments[0], "dtype", None) == result.dtype else None
            fill_value = getattr(like, "_fill_value", None)  # .fill_value fails for some dtypes
            out = np.ma.MaskedArray(result, mask.copy(), fill_value=fill_value)
        elif np.ma.isMaskedArray(out):
            out.mask = mask
        wrapped.append(out)
    return wrapped


def stack(parts: Sequence[Any]) -> Any:
    return np.ma.stack(parts)


def _ignoring(hidden: Any, operation: Any, data: list[Any]) -> tuple[Any, list[Any]]:
    """The same call, with what lies under the mask kept out of every sum."""
    if isinstance(operation, AlongAxes):
        assert operation.form is not None
        form = operation.form._replace(masked=True)
        place = 1 if form.direction == "forward" else 2
        wanted = data.pop(place) if operation.form.masked else True
        data.insert(place, np.logical_and(wanted, ~hidden))
        return along_axes(form, operation.axes, operation.keepdims), data
    if isinstance(operation, Segmented):
        nothing = 0 if operation.form.direction == "backward_from_output" else -np.inf
        return operation, [_filled(data[0], hidden, nothing), *data[1:]]
    if not operation.program.gradient_of:
        return operation, data
    masking = _masking(operation.program)
    return masking.drawing(operation.random) if operation.random else masking, [*data, ~hidden]


@lru_cache(maxsize=64)
def _masking(program: Program) -> Elementwise:
    results = tuple(ops.where(MASK != 0, result, 0) for result in program.results)
    return Elementwise(replace(program, arguments=(*program.arguments, MASK), results=results))


def _filled(x: Any, hidden: Any, value: float) -> Any:
    array = arrays.as_array("x", x)
    return np.where(hidden, np.asarray(value, arrays.float_dtype([array.dtype])), array)


def _result_mask(hidden: Any, operation: Any, data: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """A sum is masked where all of its terms are."""
    if isinstance(operation, AlongAxes) and operation.reduces:
        whole = np.broadcast_to(hidden, np.shape(data[0]))
        return np.asarray(whole.all(operation.axes, keepdims=operation.keepdims))
    whole = np.broadcast_to(hidden, np.broadcast_shapes(hidden.shape, shape))
    padded = (1,) * (whole.ndim - len(shape)) + shape
    summed = tuple(axis for axis, length in enumerate(padded) if length == 1)
    return np.reshape(whole.all(summed, keepdims=True), shape)
