"""What a custom function keeps, and the gradients and tangents that it makes of that."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from torch import Tensor
from torch.autograd import forward_ad

from nonlin.engine.elementwise import Elementwise
from nonlin.interop import row_rules
from nonlin.interop.derived import pullback, pushforward, running
from nonlin.interop.row_rules import Run
from nonlin.interop.torch.standard import evaluate

_LEADING = 2  # a custom function takes the operation and the seed before the arguments


class _Needs(NamedTuple):
    wanted: tuple[int, ...]  # the arguments that get a gradient
    reads: Sequence[int]  # the places in (*arguments, *results) that are kept


def keep_for_backward(
    ctx: Any, operation: Any, arguments: Sequence[Any], results: Sequence[Tensor]
) -> None:
    """Saves only what the backward program reads."""
    if type(operation) is Elementwise:
        wanted, reads = _needs(operation.program, ctx.needs_input_grad)
    else:
        first = 0 if operation.form.name == "logsumexp" else len(arguments)
        wanted, reads = (0,), [first, *range(1, len(arguments))]
    values, tensors, numbers = (*arguments, *results), [], []
    for i in reads:
        is_number = type(values[i]) is float
        numbers.append(values[i] if is_number else None)
        tensors.append(None if is_number else values[i])
    ctx.save_for_backward(*tensors)
    ctx.call = operation, wanted, numbers, len(arguments)
    if len(results) > 1:
        ctx.set_materialize_grads(False)


def gradients(run: Run, ctx: Any, cotangents: Sequence[Tensor | None]) -> list[Tensor | None]:
    operation, wanted, numbers, count = ctx.call
    kept = _merged(ctx.saved_tensors, numbers)
    found: Sequence[Tensor] = ()
    if type(operation) is not Elementwise:
        found = _row_gradient(run, operation, kept, cotangents[0])
    elif len(cotangents) == 1:
        program = pullback(operation.program, wanted, (0,)).program
        found = run(running(operation, program), [*kept, *cotangents])
    elif given := _where([c is not None for c in cotangents]):
        program, reads = pullback(operation.program, wanted, given)
        arguments = [kept[i] for i in reads] + [cotangents[j] for j in given]
        found = run(running(operation, program), arguments)
    results: list[Tensor | None] = [None] * count
    for i, gradient in zip(wanted, found, strict=False):
        results[i] = gradient
    return results


def keep_for_forward(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    values = (*arguments, results[0])
    ctx.numbers = [x if type(x) is float else None for x in values]
    ctx.save_for_forward(*[None if type(x) is float else x for x in values])


def tangents(run: Run, ctx: Any, given: Sequence[Tensor | None]) -> Sequence[Tensor]:
    operation = ctx.call[0]
    # Forward mode is off in here, which would silently zero the derivative of this tangent.
    with forward_ad._set_fwd_grad_enabled(True):
        primals = [x if x is None else forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
        *arguments, y = _merged(primals, ctx.numbers)
        if type(operation) is not Elementwise:
            return [row_rules.tangent(run, evaluate, operation, arguments, y, given[0])]
        moving = _where([t is not None and t.is_floating_point() for t in given])
        program = pushforward(operation.program, moving)
        return run(running(operation, program), [*arguments, *(given[i] for i in moving)])


@lru_cache(maxsize=1024)
def _needs(program: Any, flags: tuple[bool, ...]) -> _Needs:
    """With several results, which of them will get a cotangent is not known yet."""
    wanted = _where(flags[_LEADING:])
    if len(program.results) > 1 or not wanted:
        return _Needs(wanted, range(len(program.arguments)))
    return _Needs(wanted, pullback(program, wanted, (0,)).reads)


def _row_gradient(run: Run, operation: Any, kept: Sequence[Any], dy: Any) -> Sequence[Tensor]:
    first, *rest = kept
    if operation.form.name != "logsumexp":
        return run(operation.turned("backward_from_output"), [first, dy, *rest])
    dy = dy.reshape([1 if i in operation.axes else n for i, n in enumerate(first.shape)])
    return run(operation.turned("backward"), [first, dy, *rest])


def _merged(tensors: Sequence[Tensor | None], numbers: Sequence[float | None]) -> list[Any]:
    return [number if x is None else x for x, number in zip(tensors, numbers, strict=True)]


def _where(flags: Sequence[bool]) -> tuple[int, ...]:
    return tuple(i for i, flag in enumerate(flags) if flag)
