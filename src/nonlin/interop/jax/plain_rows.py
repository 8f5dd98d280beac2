"""The softmax family with no mask or scale, in forms that XLA fuses into one pass over a row.

A selection among a row's elements would break that fusion, and cost ten times as much. So the
edge cases are met by clipping, and by selections among values that a whole row shares.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonlin.engine.rows import AlongAxes
from nonlin.formulas.rows import RowForm
from nonlin.interop.jax.library import JAX
from nonlin.interop.results import describe


def is_plain(operation: Any) -> bool:
    return isinstance(operation, AlongAxes) and operation.form in [*map(RowForm, _FUNCTIONS)]


def forward(operation: AlongAxes, x: Any) -> list[Any]:
    assert operation.form is not None
    _, ((shape, dtype),) = describe(operation, [x])
    working = JAX.dtype(np.dtype(f"f{max(dtype.itemsize, 4)}"))
    y = _FUNCTIONS[operation.form.name](operation.axes, x.astype(working))
    return [y.reshape(shape).astype(JAX.dtype(dtype))]


def _weigh(axes: tuple[int, ...], x: Any) -> tuple[Any, Any, Any]:
    """Each row's top, each entry's lag behind it, and the row's total weight."""
    top, largest = jnp.max(x, axes, keepdims=True, initial=-jnp.inf), jnp.finfo(x.dtype).max
    lag = jnp.minimum(x, largest) - jnp.clip(top, -largest, largest)
    return top, lag, jnp.sum(jnp.exp(lag), axes, keepdims=True)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _softmax(axes: tuple[int, ...], x: Any) -> Any:
    _, lag, total = _weigh(axes, x)
    return jnp.exp(lag) / jnp.maximum(total, 1)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_softmax(axes: tuple[int, ...], x: Any) -> Any:
    _, lag, total = _weigh(axes, x)
    return lag - jnp.log(jnp.maximum(total, 1))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _logsumexp(axes: tuple[int, ...], x: Any) -> Any:
    top, _, total = _weigh(axes, x)
    return top + jnp.log(total)


@_softmax.defjvp
def _(axes: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Any, Any]:
    y, (dx,) = _softmax(axes, *primals), tangents
    return y, y * (dx - jnp.sum(y * dx, axes, keepdims=True))


@_log_softmax.defjvp
def _(axes: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Any, Any]:
    (x,), (dx,) = primals, tangents
    alive = (_weigh(axes, x)[0] != -jnp.inf).astype(x.dtype)
    mean = jnp.sum(_softmax(axes, x) * dx, axes, keepdims=True)
    return _log_softmax(axes, x), alive * dx - mean


@_logsumexp.defjvp
def _(axes: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Any, Any]:
    (x,), (dx,) = primals, tangents
    return _logsumexp(axes, x), jnp.sum(_softmax(axes, x) * dx, axes, keepdims=True)


_FUNCTIONS = {"softmax": _softmax, "log_softmax": _log_softmax, "logsumexp": _logsumexp}
