"""What `array_api.evaluate` needs of an array library, written with the array API alone.

The subclasses for PyTorch and JAX replace some methods with quicker ones.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nonlin.codegen.element import BFLOAT16_BITS
from nonlin.engine import arrays
from nonlin.engine.arrays import DType
from nonlin.expr.graph import Expr
from nonlin.expr.reductions import REDUCTIONS

WORD = 2**32 - 1

_OPERATORS: dict[str, Callable[..., Any]] = {
    **{
        op: getattr(operator, op)
        for op in ["add", "sub", "mul", "neg", "abs", "pow", "lt", "le", "eq", "ne", "xor"]
    },
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
}
_DLPACK_HOST = 1
_RENAMED = {"arctan": "atan", "arcsinh": "asinh"}


class Library:
    """A namespace and a device. `special` holds functions that the array API lacks."""

    special: Mapping[str, Callable[..., Any]] = {}

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp, self.device = xp, device

    def dtype(self, dtype: DType) -> Any:
        return getattr(self.xp, "bfloat16" if dtype == BFLOAT16_BITS else dtype.name)

    @cached_property
    def word(self) -> Any:
        """The dtype that holds a 32-bit unsigned word."""
        return self.xp.int64

    def owns(self, value: Any) -> bool:
        return hasattr(value, "device") and not isinstance(value, np.ndarray | np.generic)

    def adopt(self, name: str, value: Any) -> Any:
        """Return one of the library's arrays, or a float for a Python number."""
        if self.owns(value):
            return value
        operand = arrays.as_operand(name, value)
        return operand if isinstance(operand, float) else self.array(operand)

    def array(self, values: np.ndarray[Any, Any]) -> Any:
        return self.xp.asarray(values, device=self.device)

    def cast(self, value: Any, dtype: Any) -> Any:
        if isinstance(value, int | float):
            return self.xp.full((), value, dtype=dtype, device=self.device)
        return value if value.dtype == dtype else self.xp.astype(value, dtype)

    def compute(self, expr: Expr, *args: Any) -> Any:
        """Compute one node that is neither a leaf nor a reduction."""
        if expr.op == "mulhi":
            return self.high_product(*args)
        function = self.special.get(expr.op) or _OPERATORS.get(expr.op)
        result = (function or getattr(self.xp, _RENAMED.get(expr.op, expr.op)))(*args)
        overflows = expr.type == "u32" and expr.op in ("add", "mul", "shl")
        return result & self.cast(WORD, self.word) if overflows else result

    def high_product(self, a: Any, b: Any) -> Any:
        return (a * b >> 32) & WORD

    def halves(self, number: Any) -> Sequence[Any]:
        """Split integers into their low and high words."""
        if not isinstance(number, int):
            number = self.cast(number, self.word)
        return [self.cast(half & WORD, self.word) for half in (number, number >> 32)]

    def to_host(self, x: Any) -> np.ndarray[Any, Any]:
        if hasattr(x, "get"):  # CuPy
            return np.asarray(x.get())
        if x.__dlpack_device__()[0] == _DLPACK_HOST:  # NumPy 2.0 takes no `device`
            return np.from_dlpack(x)
        return np.from_dlpack(x, device="cpu")

    def reduce(self, op: str, values: Any, axes: tuple[int, ...]) -> Any:
        """Apply the reduction `op` along `axes`, and keep them at length 1."""
        reduction = REDUCTIONS[op]
        if not axes:
            return values
        if any(values.shape[axis] == 0 for axis in axes):
            return self.xp.sum(values, axis=axes, keepdims=True) + reduction.identity
        return getattr(self.xp, reduction.name)(values, axis=axes, keepdims=True)

    def over_segments(self, op: str, values: Any, ids: Any, count: int | None) -> Any:
        """Return, for each row, the reduction `op` of the rows that share its id.

        The array API cannot scatter, so this sorts, and scans in steps that double.
        """
        xp, step = self.xp, 1
        combine = getattr(xp, REDUCTIONS[op].ufunc.__name__)
        order = xp.argsort(ids)
        values, sorted_ids = xp.take(values, order, axis=0), xp.take(ids, order, axis=0)
        column = xp.reshape(sorted_ids, (ids.shape[0], *[1] * (values.ndim - 1)))
        while step < ids.shape[0]:
            early, late = values[:-step, ...], values[step:, ...]
            late = xp.where(column[step:, ...] == column[:-step, ...], combine(early, late), late)
            values, step = xp.concat([values[:step, ...], late]), 2 * step
        return xp.take(values, xp.searchsorted(sorted_ids, ids, side="right") - 1, axis=0)

    def store(self, out: Any, result: Any) -> None:
        out[...] = result
