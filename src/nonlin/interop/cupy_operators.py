"""The commonest built-ins as a few of CuPy's own operators, for when nonlin's kernels are off.

Evaluated node by node, a formula writes an array for each node, and dropout's generator has
hundreds. These forms keep nonlin's results at NaN and the infinities, and have CuPy's accuracy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonlin.engine.operation import Operation
from nonlin.formulas.block import DROPOUT, LEVELS, UNSCALED_DROPOUT
from nonlin.interop.built_ins import BuiltInCall, recognised

# The built-ins that have a form here, each with the parameters that this form is for.
_PARAMETERS = {"relu": {}, "gelu": {}, "silu": {"beta": 1.0}, "softmax": {}}


class Operators:
    """Takes the modules `cupy` and `cupyx.scipy.special`."""

    def __init__(self, cupy: Any, special: Any) -> None:
        self._cupy, self._special = cupy, special

    def result(self, operation: Operation, arguments: Sequence[Any]) -> Any:
        """Return the operation's one result, or None if it has no such form."""
        x, *numbers = arguments
        if not isinstance(x, self._cupy.ndarray) or x.dtype.kind != "f" or not (x.ndim and x.size):
            return None
        compute: Callable[..., Any]
        if operation.program in (DROPOUT, UNSCALED_DROPOUT):
            if not (operation.random and operation.random.is_fresh):
                return None
            compute = self._dropout
        else:
            call = recognised(operation, arguments)
            if not call or call.dy is not None or not self._takes(call):
                return None
            compute = getattr(self, f"_{call.name}")
            numbers = [operation.axes] if call.name == "softmax" else []
        wide = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
        return compute(wide, *numbers).astype(x.dtype, copy=False)

    def _takes(self, call: BuiltInCall) -> bool:
        are_numbers = all(type(x) is float for x in call.parameters.values())
        return are_numbers and call.parameters == _PARAMETERS.get(call.name)

    def _relu(self, x: Any) -> Any:
        return self._cupy.maximum(x, 0)

    def _gelu(self, x: Any) -> Any:
        return self._times(x, self._special.ndtr(x))

    def _silu(self, x: Any) -> Any:
        return self._times(x, self._special.expit(x))

    def _times(self, x: Any, gate: Any) -> Any:
        """The gate is 0 at -inf, and so is the product."""
        gate *= self._cupy.maximum(x, np.finfo(x.dtype).min)
        return gate

    def _softmax(self, x: Any, axes: tuple[int, ...]) -> Any:
        """`fmin` turns inf - inf into 0, so entries at +inf tie. The maximum passes a NaN on."""
        cupy, top = self._cupy, x.max(axes, keepdims=True)
        y = x - top
        cupy.exp(cupy.fmin(y, 0, out=y), out=y)
        total = y.sum(axes, keepdims=True, dtype=np.float64).astype(x.dtype)
        y *= cupy.where(top > -math.inf, 1 / total, cupy.exp(top))
        return y

    def _dropout(self, x: Any, cut: float, gain: float) -> Any:
        kept = self._cupy.random.random(x.shape, dtype=np.float32) >= cut / LEVELS
        return self._cupy.where(kept, x * gain, x.dtype.type(0))
