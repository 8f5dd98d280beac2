"""softmax, log_softmax and logsumexp along axes."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nonlin.engine import arrays
from nonlin.engine.call_cache import Call, CallCache, cached_call, cached_function, cached_method
from nonlin.engine.dispatch import adapter_for, by_position, compilable, namespace_of
from nonlin.engine.rows import along_axes
from nonlin.formulas.rows import Direction, RowForm
from nonlin.functions.configurable import Configurable

Axes = int | tuple[int, ...] | None

_DEFAULT: Any = type("Default", (), {"__repr__": lambda _: "default"})()


class _AlongAxis(Configurable, CallCache):
    kind = "axis"
    _defaults = {"axis": -1, "scale": 1.0}  # noqa: RUF012

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self._backward, self._backward_from_output = CallCache(), CallCache()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy learns its shortcuts anew, since its defaults may change."""
        return type(self), (self.name,), {"_defaults": self._defaults}

    def with_defaults(self, **options: Any) -> Self:
        _scales(options.get("scale", 1.0))
        _axes(options.get("axis"), np.empty((0,) * 64))
        return super().with_defaults(**options)

    def _call(
        self,
        direction: Direction,
        inputs: tuple[Any, ...],
        axis: Axes,
        where: Any,
        scale: float,
        out: Any,
        keepdims: bool = False,
    ) -> Call:
        axis = self._defaults["axis"] if axis is _DEFAULT else axis
        scale = self._defaults["scale"] if scale is _DEFAULT else scale
        masks, scales = _masks(where), _scales(scale)
        form = RowForm(self.name, direction, bool(masks), bool(scales))
        operation = along_axes(form, _axes(axis, inputs[0]), keepdims)
        is_array = hasattr(inputs[0], "shape")  # the operation makes one of a number
        return Call(operation, (*inputs, *masks, *scales), out, repeatable=is_array)


class Softmax(_AlongAxis):
    """softmax or log_softmax of `scale * x`, over an axis, a tuple of axes, or None for all.

    Entries where `where` is false count for nothing, and come out as 0, or -inf for log_softmax.
    So does a row that is all masked or all -inf. Entries at +inf share their row evenly.
    """

    @cached_call
    def __call__(
        self,
        x: Any,
        /,
        axis: Axes = _DEFAULT,
        where: Any = None,
        scale: float = _DEFAULT,
        *,
        out: Any = None,
    ) -> Any:
        return self._call("forward", (x,), axis, where, scale, out)

    @cached_method
    def backward(
        self,
        x: Any,
        dy: Any,
        /,
        axis: Axes = _DEFAULT,
        where: Any = None,
        scale: float = _DEFAULT,
        *,
        out: Any = None,
    ) -> Any:
        """The gradient by x."""
        return self._call("backward", (x, dy), axis, where, scale, out)

    @cached_method
    def backward_from_output(
        self,
        y: Any,
        dy: Any,
        /,
        axis: Axes = _DEFAULT,
        where: Any = None,
        scale: float = _DEFAULT,
        *,
        out: Any = None,
    ) -> Any:
        """The gradient by x, from the result y. Give the forward call's other arguments."""
        return self._call("backward_from_output", (y, dy), axis, where, scale, out)


class LogSumExp(_AlongAxis):
    """ln Σ exp(scale·x), over an axis, a tuple of axes, or None for all. It is -inf if empty."""

    @cached_call
    def __call__(
        self,
        x: Any,
        /,
        axis: Axes = _DEFAULT,
        where: Any = None,
        keepdims: bool = False,
        *,
        scale: float = _DEFAULT,
        out: Any = None,
    ) -> Any:
        return self._call("forward", (x,), axis, where, scale, out, bool(keepdims))

    @compilable
    @by_position
    def backward(
        self,
        x: Any,
        dy: Any,
        /,
        axis: Axes = _DEFAULT,
        where: Any = None,
        keepdims: bool = False,
        *,
        scale: float = _DEFAULT,
        out: Any = None,
    ) -> Any:
        """The gradient by x, for a `dy` of the result's shape."""
        x = x if adapter_for([x]) or isinstance(x, np.ndarray) else arrays.as_array("x", x)
        axes = _axes(self._defaults["axis"] if axis is _DEFAULT else axis, x)
        dy = dy if adapter_for([dy]) else arrays.as_operand("dy", dy)
        shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape))
        if getattr(dy, "ndim", 0):
            wanted = shape if keepdims else tuple(n for i, n in enumerate(shape) if i not in axes)
            if tuple(dy.shape) != wanted:
                raise ValueError(f"dy must have the result's shape {wanted}, not {dy.shape}")
            dy = namespace_of(dy).reshape(dy, shape)
        scale = self._defaults["scale"] if scale is _DEFAULT else scale
        return _logsumexp_backward(x, dy, axes, where, scale, out)


@cached_function
def _logsumexp_backward(x: Any, dy: Any, axis: Axes, where: Any, scale: float, out: Any) -> Any:
    """For a `dy` that has kept its axes."""
    return _LOGSUMEXP._call("backward", (x, dy), axis, where, scale, out)


def _axes(axis: Axes, x: Any) -> tuple[int, ...]:
    ndim = x.ndim if hasattr(x, "ndim") else arrays.as_array("x", x).ndim
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    try:
        return tuple(sorted(normalize_axis_tuple(axis, ndim, "axis")))
    except (TypeError, OverflowError):
        raise TypeError(f"axis must be an integer, a tuple of them or None, not {axis!r}") from None


def _masks(where: Any) -> tuple[Any, ...]:
    if where is None:
        return ()
    if adapter_for([where]):
        return (where,)
    mask = arrays.as_array("where", where)
    if mask.size and mask.dtype.kind not in "biu":  # an additive mask would be read upside down
        raise TypeError(f"where must hold booleans, not {mask.dtype}")
    return (mask,)


def _scales(scale: float) -> tuple[float, ...]:
    if not math.isfinite(scale := arrays.as_real("scale", scale)):
        raise ValueError(f"scale must be finite, not {scale}")
    return () if scale == 1 else (scale,)


_LOGSUMEXP = LogSumExp("logsumexp")
SOFTMAXES = (Softmax("softmax"), Softmax("log_softmax"), _LOGSUMEXP)
