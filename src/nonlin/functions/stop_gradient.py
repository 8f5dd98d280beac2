"""Holds a value constant in every derivative."""

from typing import Any

from nonlin.expr import ops
from nonlin.expr.graph import Expr


def stop_gradient(x: Any) -> Any:
    """`x` itself, which counts as a constant when a formula is differentiated.

    Outside a formula it detaches a PyTorch tensor or a JAX array and returns anything else as it
    is, so the undecorated function has the same values and gradients as the activation.

    Example:
        >>> @nl.activation
        ... def straight_through_round(x):
        ...     return x + nl.stop_gradient(np.round(x) - x)
    """
    if isinstance(x, Expr):
        return ops.stop_gradient(x)
    if type(x).__module__.startswith("jax"):
        from jax import lax

        return lax.stop_gradient(x)
    return x.detach() if hasattr(x, "detach") else x
