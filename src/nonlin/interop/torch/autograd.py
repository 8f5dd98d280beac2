"""Runs each call in the cheapest way that autograd, and any transform or tracer, can follow."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function

from nonlin.caching import cached_on_owner
from nonlin.engine.call_cache import CachedOperation
from nonlin.interop.torch import batching, private, rules
from nonlin.interop.torch.devices import compute, cuda_kernels, has_plain_seed, lacks_kernels
from nonlin.interop.torch.equivalents import by_own_operator, with_own_random_numbers
from nonlin.interop.torch.host import TensorLaunch, launch
from nonlin.interop.torch.plain import are_plain
from nonlin.interop.torch.standard import evaluate


def run(operation: Any, arguments: Sequence[Any]) -> Sequence[Tensor]:
    """Return the results of an operation on tensors and floats, as new tensors."""
    if is_ordinary(operation, arguments):
        return run_ordinary(operation, arguments)
    if lacks_kernels(arguments):
        if found := by_own_operator(operation, arguments):
            return found
        operation, arguments = with_own_random_numbers(operation, arguments)
    if _needs_standard_operators(arguments):
        return evaluate(operation, arguments)
    if (
        has_plain_seed(operation)
        and not private.is_transformed(arguments)
        and (cuda := cuda_kernels(arguments))
    ):
        known = partial(cuda, operation)
        return record(operation, known, *arguments) if needs_grad(arguments) else known(arguments)
    seed = None if has_plain_seed(operation) else operation.random.seed
    return _Transformed.apply(operation, seed, *arguments)  # type: ignore[no-any-return]


def is_ordinary(operation: Any, arguments: Sequence[Any]) -> bool:
    """Return whether these are plain CPU tensors, which at most reverse-mode autograd follows."""
    return (
        are_plain(arguments) and not private.is_transformed(arguments) and has_plain_seed(operation)
    )


def run_ordinary(operation: Any, arguments: Sequence[Any]) -> Sequence[Tensor]:
    if needs_grad(arguments):
        return record(operation, None, *arguments)  # type: ignore[no-any-return]
    return launch(operation, arguments, training=private.in_backward_pass())


def needs_grad(arguments: Sequence[Any]) -> bool:
    if is_grad_enabled():
        for x in arguments:
            if type(x) is not float and x.requires_grad:
                return True
    return False


def _needs_standard_operators(arguments: Sequence[Any]) -> bool:
    """An exported or traced graph must run without nonlin."""
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        return True
    return private.refuses_custom_functions(x for x in arguments if type(x) is not float)


def _seeded(operation: Any, seed: Tensor | None) -> Any:
    """Put back a tensor seed, which went through `apply` so that transforms could unwrap it."""
    return operation if seed is None else operation.drawing(operation.random._replace(seed=seed))


def _run_again(operation: Any, arguments: Sequence[Any]) -> Sequence[Tensor]:
    """Do what `run` does through a call cache, as a backward pass repeats in every step."""
    if operation.by or operation.random:
        return run(operation, arguments)
    return _cached(operation)(*arguments)  # type: ignore[no-any-return]


_cached = cached_on_owner(CachedOperation)


class _Recorded(Function):
    """The function for reverse mode alone, which costs a third as much as `_Transformed`."""

    @staticmethod
    def forward(
        ctx: Any, operation: Any, known: TensorLaunch | None, *arguments: Any
    ) -> tuple[Tensor, ...]:
        results = known(arguments) if known else launch(operation, arguments)
        rules.keep_for_backward(ctx, operation, arguments, results)
        return tuple(results)

    @staticmethod
    @private.untraced
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *rules.gradients(_run_again, ctx, cotangents)


record = private.direct_apply(_Recorded)


class _Transformed(Function):
    """The general function, for forward mode, `torch.func`, compilers and other devices."""

    @staticmethod
    def forward(operation: Any, seed: Tensor | None, *arguments: Any) -> tuple[Tensor, ...]:
        return tuple(compute(_seeded(operation, seed), arguments))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], results: Sequence[Tensor]) -> None:
        operation, seed, *arguments = inputs
        rules.keep_for_backward(ctx, _seeded(operation, seed), arguments, results)
        rules.keep_for_forward(ctx, arguments)

    @staticmethod
    @private.untraced
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *rules.gradients(run, ctx, cotangents)

    @staticmethod
    def jvp(ctx: Any, _: None, __: None, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        return tuple(rules.tangents(run, ctx, tangents))

    @staticmethod
    def vmap(
        info: Any, axes: Sequence[int | None], operation: Any, seed: Tensor | None, *arguments: Any
    ) -> tuple[tuple[Tensor, ...], int]:
        seeded = _seeded(operation, seed)
        return tuple(batching.mapped(run, seeded, arguments, axes[1:], info.batch_size)), 0
