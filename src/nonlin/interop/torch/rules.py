"""What a custom autograd function saves, and how it computes gradients and tangents."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.autograd import forward_ad

from nonlin.caching import cached_on_owner
from nonlin.expr.program import Program
from nonlin.expr.transforms import pullback, pushforward
from nonlin.interop.torch.private import forward_mode_enabled

Run = Callable[[Any, Sequence[Any]], Sequence[Any]]

_LEADING = 2  # A custom function first takes the operation, then a seed or a launch.


class _Needs(NamedTuple):
    wanted: tuple[int, ...]  # the arguments that get a gradient
    reads: Sequence[int]  # the places in (*arguments, *results) that are kept


def keep_for_backward(
    ctx: Any, operation: Any, arguments: Sequence[Any], results: Sequence[Tensor]
) -> None:
    """Save what the backward program reads, then any segments."""
    count = len(operation.names)
    wanted, reads = _needs(operation.program, ctx.needs_input_grad)
    values = (*arguments[:count], *results)
    kept = [*(values[i] for i in reads), *arguments[count:]]
    ctx.save_for_backward(*[None if type(x) is float else x for x in kept])
    numbers = [x if type(x) is float else None for x in kept]
    ctx.call = operation, wanted, reads, numbers, len(arguments)
    if len(results) > 1:
        ctx.set_materialize_grads(False)


def gradients(run: Run, ctx: Any, cotangents: Sequence[Tensor | None]) -> list[Tensor | None]:
    operation, wanted, saved, numbers, count = ctx.call
    kept = _merged(ctx.saved_tensors, numbers)
    results: list[Tensor | None] = [None] * count
    if given := _where([dy is not None for dy in cotangents]):
        program, reads = pullback(operation.program, wanted, given)
        arguments = [*(kept[saved.index(i)] for i in reads), *(cotangents[j] for j in given)]
        found = run(operation.running(program), [*arguments, *kept[len(saved) :]])
        for i, gradient in zip(wanted, found, strict=True):
            results[i] = gradient
    return results


def keep_for_forward(ctx: Any, arguments: Sequence[Any]) -> None:
    ctx.numbers = [x if type(x) is float else None for x in arguments]
    ctx.save_for_forward(*[None if type(x) is float else x for x in arguments])


def tangents(run: Run, ctx: Any, given: Sequence[Tensor | None]) -> Sequence[Tensor]:
    operation, count = ctx.call[0], len(ctx.call[0].names)
    # Forward mode is off in here, which would silently zero the derivative of this tangent.
    with forward_mode_enabled():
        primals = [x if x is None else forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
        arguments = _merged(primals, ctx.numbers)
        moving = _where([t is not None and t.is_floating_point() for t in given])
        moved = [*arguments[:count], *(given[i] for i in moving), *arguments[count:]]
        return run(operation.running(pushforward(operation.program, moving)), moved)


@cached_on_owner
def _needs(program: Program, flags: tuple[bool, ...]) -> _Needs:
    wanted, results = _where(flags[_LEADING:]), tuple(range(len(program.results)))
    reads = pullback(program, wanted, results).reads if wanted else ()
    if len(results) > 1:  # Which of the results will get a cotangent is not known yet.
        reads = tuple(sorted({*reads, *range(len(program.arguments))}))
    return _Needs(wanted, reads)


def _merged(tensors: Sequence[Tensor | None], numbers: Sequence[float | None]) -> list[Any]:
    return [number if x is None else x for x, number in zip(tensors, numbers, strict=True)]


def _where(flags: Sequence[bool]) -> tuple[int, ...]:
    return tuple(i for i, flag in enumerate(flags) if flag)
