"""Each operation as a compiled JAX function that carries its own derivative rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from nonlin.engine.elementwise import Elementwise
from nonlin.expr.program import Program, RandomWords
from nonlin.expr.walk import ordered
from nonlin.interop import array_api, row_rules
from nonlin.interop.derived import clip_position, running, slopes
from nonlin.interop.jax import plain_rows
from nonlin.interop.jax.library import JAX
from nonlin.interop.results import describe, stretched_axes

_evaluate = partial(array_api.evaluate, JAX)


def run(operation: Any, arguments: Sequence[Any]) -> Sequence[Any]:
    if not isinstance(operation, Elementwise):
        return _over_rows(operation)(*arguments)
    seed = operation.random and JAX.halves(operation.random.seed)
    results = _elementwise(operation.program)(seed, *arguments)
    if (position := clip_position(operation.program)) is not None:
        return [_clipping_gradient(results[0], arguments[position])]
    return results


def _compiled(function: Callable[..., Any], rule: Callable[..., Any]) -> Any:
    differentiable = jax.custom_jvp(function)
    differentiable.defjvp(rule, symbolic_zeros=True)
    return jax.jit(differentiable)


@lru_cache(maxsize=256)
def _elementwise(program: Program) -> Callable[..., Sequence[Any]]:
    plain = Elementwise(program)

    def seeded(seed: Any) -> Elementwise:
        return plain if seed is None else plain.drawing(RandomWords(seed))

    def function(seed: Any, *arguments: Any) -> list[Any]:
        return _evaluate(seeded(seed), arguments)

    def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        return compiled(*primals), _tangents(seeded(primals[0]), primals[1:], tangents[1:])

    compiled: Callable[..., Sequence[Any]] = _compiled(function, rule)
    return compiled


def _tangents(operation: Elementwise, arguments: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """Linear in the tangents, so that JAX can transpose it. The slopes have a rule of their own."""
    whole, results = describe(operation, arguments)
    moving = tuple(i for i, tangent in enumerate(given) if not isinstance(tangent, SymbolicZero))
    wide = [x.astype(jnp.promote_types(x.dtype, jnp.float32)) for x in arguments]
    program = slopes(operation.program, moving)
    partials = iter(run(running(operation, program), wide))
    has_flats = any(expr.op in ("where", "max", "min") for expr in ordered(program.results))
    chain = _selecting_zero if has_flats else jnp.multiply
    tangents = []
    for shape, dtype in results:
        total = sum(chain(given[i], next(partials)) for i in moving)
        total = jnp.sum(total, stretched_axes(shape, whole.shape))
        tangents.append(total.reshape(shape).astype(JAX.dtype(dtype)))
    return tangents


def _selecting_zero(tangent: Any, slope: Any) -> Any:
    return jnp.where(slope == 0, 0, tangent) * slope


@lru_cache(maxsize=256)
def _over_rows(operation: Any) -> Callable[..., Sequence[Any]]:
    def backward(*arguments: Any) -> list[Any]:
        return [row_rules.smooth_backward(run, _evaluate, operation, arguments)]

    def forward(*arguments: Any) -> list[Any]:
        return _evaluate(operation, arguments)

    def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        (y,) = compiled(*primals)
        return [y], [row_rules.tangent(run, _evaluate, operation, primals, y, tangents[0])]

    compiled: Callable[..., Sequence[Any]]
    if plain_rows.is_plain(operation):
        compiled = jax.jit(partial(plain_rows.forward, operation))
    elif operation.form.direction == "forward":
        compiled = _compiled(forward, rule)
    else:
        compiled = jax.jit(backward)
    return compiled


@jax.custom_vjp
def _clipping_gradient(y: Any, limit: Any) -> Any:
    return y


_clipping_gradient.defvjp(
    lambda y, limit: (y, limit),
    lambda limit, dy: (jnp.clip(dy, -limit, limit).astype(dy.dtype), None),
)
