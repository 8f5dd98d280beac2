"""The adapter for JAX. XLA compiles the formula, and JAX uses nonlin's derivatives of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonlin.engine.arrays import float_dtype, numpy_dtype
from nonlin.engine.rows import segmented
from nonlin.engine.summary import Stats, host_stats
from nonlin.interop import array_api
from nonlin.interop.jax.library import JAX
from nonlin.interop.jax.rules import run


def apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> Sequence[Any]:
    if any(out is not None for out in outs):
        raise TypeError("out cannot be used with JAX arrays, which are immutable")
    if operation.by and not is_symbolic(arguments[-1]):
        segments, count = operation.checked_segments(arguments[-1], np.shape(arguments[0]))
        operation = segmented(operation.program, operation.by, count)
        arguments = [*arguments[:-1], jnp.array(segments)]
    arguments = array_api.adopted(JAX, operation, arguments)
    _cast_numbers(operation, arguments)
    if operation.random:
        _check_dropout(operation.random.seed, np.shape(arguments[0]))
    return run(operation, arguments)


def stack(parts: Sequence[Any]) -> Any:
    return jnp.stack(jnp.broadcast_arrays(*parts))


def stats(x: Any) -> Stats:
    if is_symbolic(x):
        raise TypeError("stats needs the values of x: under jit, use jax.debug.callback")
    return host_stats(np.asarray(x))


def is_symbolic(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def new_seed(_: object) -> None:
    raise TypeError(
        "dropout on JAX arrays needs a seed, an integer or a jax.random key: "
        "one drawn here would be compiled in, and every step would get the same mask"
    )


def _cast_numbers(operation: Any, arguments: list[Any]) -> None:
    """Give an input that is a Python number the arrays' dtype, even after `jit` has traced it."""
    leaves = operation.program.arguments
    inputs = {i: arguments[i] for i, leaf in enumerate(leaves) if leaf.op == "input"}
    numbers = [i for i, x in inputs.items() if type(x) is float or (x.weak_type and not x.ndim)]
    typed = [
        numpy_dtype(operation.names[i], x.dtype) for i, x in inputs.items() if i not in numbers
    ]
    for i in numbers if typed else [i for i in numbers if type(inputs[i]) is float]:
        arguments[i] = JAX.cast(arguments[i], JAX.dtype(float_dtype(typed)))


def _check_dropout(seed: Any, shape: Sequence[int]) -> None:
    if all(type(size) is int for size in shape) and math.prod(shape) > 2**32:
        raise ValueError("x is too large: dropout under JAX takes at most 2**32 elements")
    if isinstance(seed, int) or (seed.shape, seed.dtype) == ((2,), jnp.uint32):
        return
    kinds = (jnp.integer, jax.dtypes.prng_key)
    if seed.shape or not any(jnp.issubdtype(seed.dtype, kind) for kind in kinds):
        raise TypeError(f"seed must be one integer or key, not {seed.dtype}{list(seed.shape)}")
