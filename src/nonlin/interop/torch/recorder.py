"""The cheapest way to give a finished result its place in autograd's graph.

On a small tensor, Python's share of a custom function costs more than the kernel. So a cached call
launches its kernel natively, and then calls a function that only saves tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from torch import Tensor
from torch.autograd import Function

from nonlin.caching import cached_on_owner
from nonlin.engine.call_cache import CachedOperation
from nonlin.expr.transforms import pullback
from nonlin.interop.torch import private

_NO_KEYWORDS: dict[str, Any] = {}


@cached_on_owner
def recorder(
    operation: Any, wanted: tuple[int, ...], floats: tuple[int, ...]
) -> Callable[..., Tensor]:
    """Return `record((*arguments, result), *wanted_arguments)`, which returns the one result.

    `floats` are the positions of the arguments that are not tensors. The result travels in a tuple
    so that autograd does not take it for an input.
    """
    program, reads = pullback(operation.program, wanted, (0,))
    gradients = CachedOperation(operation.running(program))
    tensors, numbers = [i for i in reads if i not in floats], [i for i in reads if i in floats]
    tensors_of, numbers_of = _picker(tensors), _picker(numbers)
    in_order = _picker([*map([*tensors, *numbers].index, reads), len(reads)])

    class Recorded(Function):
        @staticmethod
        def forward(ctx: Any, values: tuple[Any, ...], *_: Tensor) -> Any:
            ctx.save_for_backward(*tensors_of(values))
            if numbers:
                ctx.numbers = numbers_of(values)
            return values[-1]

        @staticmethod
        @private.untraced
        def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
            saved = ctx.saved_tensors
            arguments = in_order((*saved, *ctx.numbers, dy)) if numbers else (*saved, dy)
            return None, *(gradients._replay(arguments, _NO_KEYWORDS) or gradients(*arguments))

    return private.direct_apply(Recorded)


def _picker(positions: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """Return an `itemgetter` that gives a tuple for any number of positions."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
