"""JAX as a `Library`, with its own segment reductions, special functions and random keys."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonlin.engine.arrays import DType
from nonlin.expr.reductions import REDUCTIONS
from nonlin.interop.library import WORD, Library


class Jax(Library):
    special: Mapping[str, Callable[..., Any]] = {
        "erf": jax.lax.erf,
        "erfc": jax.lax.erfc,
    }

    def dtype(self, dtype: DType) -> Any:
        return jax.dtypes.canonicalize_dtype(super().dtype(dtype))

    @cached_property
    def word(self) -> Any:
        return jnp.uint32  # JAX has no 64-bit integers by default

    def owns(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def array(self, values: np.ndarray[Any, Any]) -> Any:
        return jnp.array(values.astype(values.dtype.newbyteorder("="), copy=False))

    def high_product(self, a: Any, b: Any) -> Any:
        return jax.lax.mulhi(*jnp.broadcast_arrays(a, b))

    def halves(self, number: Any) -> Sequence[Any]:
        if isinstance(number, list):  # a seed that was split before `jit`
            return number
        if isinstance(number, int):
            return [np.uint32(number & WORD), np.uint32(number >> 32)]
        if number.shape == (2,) and number.dtype == jnp.uint32:  # an untyped key
            number = jax.random.wrap_key_data(number)
        if jnp.issubdtype(number.dtype, jax.dtypes.prng_key):
            return list(jax.random.bits(number, (2,), jnp.uint32))
        high = number >> 32 if number.dtype.itemsize == 8 else 0
        return [self.cast(number, self.word), self.cast(high, self.word)]

    def to_host(self, x: Any) -> np.ndarray[Any, Any]:
        return np.asarray(x)

    def over_segments(self, op: str, values: Any, ids: Any, count: int | None) -> Any:
        if count is None:
            return super().over_segments(op, values, ids, count)
        reduce = getattr(jax.ops, f"segment_{REDUCTIONS[op].name}")
        return reduce(values, ids, count)[ids]


JAX = Jax(jnp, None)
