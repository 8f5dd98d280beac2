"""maxout, which is a row formula's maximum over an axis that is split into groups."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from nonlin.engine import arrays
from nonlin.engine.dispatch import adapter_for, by_position, compilable, namespace_of
from nonlin.expr.graph import Expr, FormulaError
from nonlin.functions.authoring import activation
from nonlin.functions.configurable import Configurable


@activation
def maxout(x: Any) -> Any:
    return np.max(x, axis=-1)


class Maxout(Configurable):
    """The largest of each `pieces` neighbouring entries along an axis.

    Entries that tie for a group's maximum share its gradient evenly. A NaN makes its group NaN.

    Args:
        x: An array or a tensor, whose length along `axis` is a multiple of `pieces`.
        pieces: How many entries make a group.
        axis: The axis that is cut into groups.
        out: An array for the result.

    Returns:
        An array that is `pieces` times shorter than `x` along `axis`. Its values are exact.

    Example:
        >>> y = nl.maxout(np.array([1.0, 5.0, 3.0, 2.0]))  # [5, 3]
        >>> dx = nl.maxout.backward(np.array([1.0, 5.0, 3.0, 2.0]), np.ones(2))  # [0, 1, 1, 0]
    """

    name, kind = "maxout", "axis"
    _defaults = {"pieces": 2, "axis": -1}  # noqa: RUF012

    @compilable
    @by_position
    def __call__(
        self, x: Any, /, pieces: int | None = None, axis: int | None = None, *, out: Any = None
    ) -> Any:
        x, shape, axis = self._grouping(x, pieces, axis)
        return maxout(_reshaped(x, shape), axis=axis + 1, out=out)

    @compilable
    @by_position
    def backward(
        self,
        x: Any,
        dy: Any,
        /,
        pieces: int | None = None,
        axis: int | None = None,
        *,
        out: Any = None,
    ) -> Any:
        """Return the gradient by x, for a `dy` of the result's shape."""
        x, shape, axis = self._grouping(x, pieces, axis)
        if out is None:
            return _reshaped(maxout.backward(_reshaped(x, shape), dy, axis=axis + 1), x.shape)
        if not adapter_for([out]):
            arrays.check_out_kind(out)
        if tuple(out.shape) != tuple(x.shape):
            raise ValueError(f"out must have the result's shape {x.shape}, not {out.shape}")
        # Splitting one axis in two always gives a view.
        maxout.backward(_reshaped(x, shape), dy, axis=axis + 1, out=_reshaped(out, shape))
        return out

    def _grouping(self, x: Any, pieces: Any, axis: Any) -> tuple[Any, tuple[int, ...], int]:
        """Return `x` as an array, its shape with `axis` split into groups, and that axis from 0."""
        if isinstance(x, Expr):
            raise FormulaError("a formula cannot use maxout: write np.maximum of separate inputs")
        x = x if adapter_for([x]) else arrays.as_array("x", x)
        pieces, axis = self._integer("pieces", pieces), self._integer("axis", axis)
        if not -x.ndim <= axis < x.ndim:
            raise np.exceptions.AxisError(axis, x.ndim)
        axis %= x.ndim
        if pieces < 1 or x.shape[axis] % pieces:
            raise ValueError(
                f"pieces must be positive and divide the length {x.shape[axis]} of axis {axis}, "
                f"but it is {pieces}"
            )
        return x, (*x.shape[:axis], x.shape[axis] // pieces, pieces, *x.shape[axis + 1 :]), axis

    def _integer(self, name: str, value: Any) -> int:
        value = self._defaults[name] if value is None else value
        if isinstance(value, bool) or not isinstance(value, int | np.integer):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        return operator.index(value)


def _reshaped(x: Any, shape: tuple[int, ...]) -> Any:
    return x.reshape(shape) if hasattr(x, "reshape") else namespace_of(x).reshape(x, shape)
