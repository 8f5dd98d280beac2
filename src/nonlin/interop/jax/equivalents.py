"""Forms of softmax and its relatives that XLA fuses into one pass over each row.

Their formulas guard against infinities by selecting among a row's elements. XLA then stores whole
intermediate arrays, which on large inputs takes ten times as long. These forms give the same
answers by clipping. They serve the calls that have no mask, scale or bias.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from nonlin.engine.operation import Operation
from nonlin.engine.shapes import describe
from nonlin.formulas.rows import X, row_formula
from nonlin.interop.jax.library import JAX

Axes = tuple[int, ...]


def equivalent(operation: Operation) -> Callable[[Any], list[Any]] | None:
    """Return a differentiable function of x that gives the operation's results, if one is here."""
    root, *more = operation.program.source
    function = _FUNCTIONS.get(root.args[0] if root.op == "squeeze" else root)
    if function is None or more or operation.axes is None or operation.names[1:]:
        return None

    def results(x: Any) -> list[Any]:
        ((shape, dtype),) = describe(operation, [x])[1]
        y = function(operation.axes, x.astype(jnp.promote_types(JAX.dtype(dtype), jnp.float32)))
        return [y.reshape(shape).astype(JAX.dtype(dtype))]

    return results


def _measured(axes: Axes, x: Any) -> tuple[Any, Any]:
    """Return each row's top, and each entry's lag behind it."""
    top, largest = jnp.max(x, axes, keepdims=True, initial=-jnp.inf), jnp.finfo(x.dtype).max
    return top, jnp.minimum(x, largest) - jnp.clip(top, -largest, largest)


def _log_total(axes: Axes, lag: Any) -> Any:
    """Sum the entries below the top apart, so that a small rest is not rounded away."""
    weight = jnp.exp(lag)
    rest = jnp.sum(jnp.minimum(weight, lag * -jnp.finfo(lag.dtype).max), axes, keepdims=True)
    ties = jnp.round(jnp.sum(weight, axes, keepdims=True) - rest)
    return jnp.log1p(rest + jnp.maximum(ties - 1, 0))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _softmax(axes: Axes, x: Any) -> Any:
    weight = jnp.exp(_measured(axes, x)[1])
    return weight / jnp.maximum(jnp.sum(weight, axes, keepdims=True), 1)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_softmax(axes: Axes, x: Any) -> Any:
    lag = _measured(axes, x)[1]
    return lag - _log_total(axes, lag)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _logsumexp(axes: Axes, x: Any) -> Any:
    top, lag = _measured(axes, x)
    return top + _log_total(axes, lag)


@_softmax.defjvp
def _(axes: Axes, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """Transposed, the selection keeps an infinite cotangent at -inf out of the row's sum."""
    (x,), (dx,) = primals, tangents
    y = _softmax(axes, x)
    return y, jnp.where(x == -jnp.inf, 0, y * (dx - jnp.sum(y * dx, axes, keepdims=True)))


@_log_softmax.defjvp
def _(axes: Axes, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (x,), (dx,) = primals, tangents
    y, has_weight = _log_softmax(axes, x), _measured(axes, x)[0] != -jnp.inf
    return y, has_weight.astype(x.dtype) * dx - jnp.sum(jnp.exp(y) * dx, axes, keepdims=True)


@_logsumexp.defjvp
def _(axes: Axes, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (x,), (dx,) = primals, tangents
    return _logsumexp(axes, x), jnp.sum(_softmax(axes, x) * dx, axes, keepdims=True)


_FUNCTIONS = {
    row_formula(name).apply([X]): function
    for name, function in [
        ("softmax", _softmax),
        ("log_softmax", _log_softmax),
        ("logsumexp", _logsumexp),
    ]
}
