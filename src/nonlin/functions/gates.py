"""Gated units, in which one input's activation multiplies another input."""

from __future__ import annotations

from typing import Any

import numpy as np

from nonlin.backends.cpu.plan import allocator
from nonlin.backends.layout import Layout
from nonlin.caching import cached_on_owner
from nonlin.engine import arrays
from nonlin.engine.dispatch import adapter_for, by_position, compilable, namespace_of
from nonlin.formulas import gates
from nonlin.functions.activation import Activation
from nonlin.functions.configurable import Configurable
from nonlin.functions.registry import elementwise
from nonlin.pickling import recipe

_NAMES = {"silu": "swiglu", "gelu": "geglu", "relu": "reglu"}


def gated(act: str | Activation) -> Activation:
    """Return the gated unit act(gate)·up. It takes the activation's parameters too."""
    activation = elementwise(act)
    is_specialised = activation.formula is not activation.origin.formula
    unit = _gated(activation if is_specialised else activation.origin)
    return unit.with_defaults(**activation.member.parameters)


@cached_on_owner
def _gated(activation: Activation) -> Activation:
    name = _NAMES.get(activation.name, f"gated_{activation.name}")
    return Activation(gates.gated(activation.formula, name), recipe("gated", activation))


class Glu(Configurable):
    """The gated linear unit: the first half of `axis`, times the sigmoid of the second half."""

    name, kind = "glu", "gated"
    _defaults = {"axis": -1}  # noqa: RUF012

    @compilable
    @by_position
    def __call__(self, x: Any, /, axis: int | None = None, *, out: Any = None) -> Any:
        up, gate = _halves(*self._located(x, axis))
        return gated("sigmoid")(gate, up, out=out)

    @compilable
    @by_position
    def backward(self, x: Any, dy: Any, /, axis: int | None = None, *, out: Any = None) -> Any:
        """Return the gradient by x, for a `dy` of the result's shape."""
        x, axis = self._located(x, axis)
        up, gate = _halves(x, axis)
        backward = gated("sigmoid").backward
        if out is None and adapter_for([x, dy]):
            halves = backward(gate, up, dy)[::-1]
            masked = isinstance(halves[0], np.ma.MaskedArray)
            return (np.ma.concatenate if masked else namespace_of(x).concat)(halves, axis=axis)
        if out is None:
            dy = arrays.as_operand("dy", dy)
            dtype = arrays.float_dtype([v.dtype for v in (x, dy) if isinstance(v, np.ndarray)])
            out = allocator(Layout.packed(x.shape, dtype, Layout.of(x).order()))()
        elif not adapter_for([out]):
            arrays.check_out_kind(out)
        if tuple(np.shape(out)) != tuple(x.shape):
            raise ValueError(f"out must have the result's shape {x.shape}, not {np.shape(out)}")
        backward(gate, up, dy, out=_halves(out, axis)[::-1])
        return out

    def _located(self, x: Any, axis: int | None) -> tuple[Any, int]:
        x = x if adapter_for([x]) else arrays.as_array("x", x)
        axis = self._defaults["axis"] if axis is None else axis
        if not isinstance(axis, int | np.integer):
            raise TypeError(f"axis must be an integer, not {axis!r}")
        if not -x.ndim <= axis < x.ndim:
            raise np.exceptions.AxisError(axis, x.ndim)
        axis = int(axis % x.ndim)
        if x.shape[axis] % 2:
            raise ValueError(f"x needs an even length along axis {axis}, not {x.shape[axis]}")
        return x, axis


def _halves(x: Any, axis: int) -> tuple[Any, Any]:
    before, half = (slice(None),) * axis, x.shape[axis] // 2
    return x[(*before, slice(None, half), ...)], x[(*before, slice(half, None), ...)]


GATES = (Glu(), *map(gated, _NAMES))
