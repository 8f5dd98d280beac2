"""Turns an operation into a compiled JAX function with a custom JVP."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from nonlin.caching import cached_on_owner
from nonlin.engine.operation import Operation
from nonlin.engine.rows import operation_for, segmented
from nonlin.engine.shapes import describe
from nonlin.expr.program import Program, RandomWords
from nonlin.expr.transforms import linearized
from nonlin.interop.array_api import evaluate
from nonlin.interop.jax.equivalents import equivalent
from nonlin.interop.jax.library import JAX


def run(operation: Any, arguments: Sequence[Any]) -> Sequence[Any]:
    program = operation.program
    seed = operation.random and JAX.halves(operation.random.seed)
    count = operation.count if operation.by else None
    results = _compiled(program, operation.axes, operation.by, count)(seed, *arguments)
    if program.cotangent_limit is None:
        return results
    limit = dict(zip(program.arguments, arguments, strict=True))[program.cotangent_limit]
    return [_clipping_gradient(y, limit) for y in results]


@cached_on_owner
def _compiled(
    program: Program, axes: tuple[int, ...] | None, by: str | None, count: int | None
) -> Callable[..., Sequence[Any]]:
    plain = segmented(program, by, count) if by else operation_for(program, axes)
    if quicker := equivalent(plain):
        return jax.jit(lambda _, x: quicker(x))  # type: ignore[no-any-return]

    def seeded(seed: Any) -> Operation:
        return plain if seed is None else plain.drawing(RandomWords(seed))

    def function(seed: Any, *arguments: Any) -> list[Any]:
        return evaluate(JAX, seeded(seed), arguments)

    def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        return compiled(*primals), _tangents(seeded(primals[0]), primals[1:], tangents[1:])

    differentiable = jax.custom_jvp(function)
    differentiable.defjvp(rule, symbolic_zeros=True)
    compiled: Callable[..., Sequence[Any]] = jax.jit(differentiable)
    return compiled


def _tangents(operation: Operation, arguments: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """Compute the JVP in a form that JAX can transpose. Its slopes have a rule of their own."""
    count = len(operation.names)
    moving = tuple(i for i in range(count) if not isinstance(given[i], SymbolicZero))
    slopes, linear = linearized(operation.program, moving)
    wide, segments = [_widened(x) for x in arguments[:count]], arguments[count:]
    factors = run(operation.running(slopes), [*wide, *segments]) if slopes.results else ()
    moved = [_widened(given[i]) for i in moving]
    tangents = evaluate(JAX, operation.running(linear), [*wide, *moved, *factors, *segments])
    results = describe(operation, arguments)[1]
    return [dy.astype(JAX.dtype(y.dtype)) for dy, y in zip(tangents, results, strict=True)]


def _widened(x: Any) -> Any:
    """Promote 16-bit floats to float32, so that a slope is not rounded before it is applied."""
    is_narrow = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4
    return x.astype(jnp.float32) if is_narrow else x


@jax.custom_vjp
def _clipping_gradient(y: Any, limit: Any) -> Any:
    return y


_clipping_gradient.defvjp(
    lambda y, limit: (y, limit),
    lambda limit, dy: (jnp.clip(dy, -limit, limit).astype(dy.dtype), None),
)
