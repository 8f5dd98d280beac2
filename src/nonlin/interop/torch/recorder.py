"""The cheapest way to give a finished result its place in autograd's graph.

On a small tensor, Python's share of a custom function costs more than the kernel. So a cached call
launches its kernel natively, and then calls a function that only saves tensors.
"""

from __future__ import annotations

from collections.abc import Callable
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
def recorder(operation: Any) -> Callable[..., Tensor]:
    """Return `record((*arguments, result), *arguments)`, which returns the result.

    The operation has one result, and its arguments are all tensors that require a gradient. The
    result travels in a tuple so that autograd does not take it for an input.
    """
    wanted = tuple(range(len(operation.names)))
    program, reads = pullback(operation.program, wanted, (0,))
    gradients = CachedOperation(operation.running(program))
    kept = itemgetter(*reads) if len(reads) > 1 else itemgetter(_as_slice(reads))

    class Recorded(Function):
        @staticmethod
        def forward(ctx: Any, values: tuple[Tensor, ...], *_: Tensor) -> Tensor:
            ctx.save_for_backward(*kept(values))
            return values[-1]

        @staticmethod
        def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
            arguments = (*ctx.saved_tensors, dy)
            return None, *(gradients._replay(arguments, _NO_KEYWORDS) or gradients(*arguments))

    return private.direct_apply(Recorded)


def _as_slice(reads: tuple[int, ...]) -> slice:
    return slice(reads[0], reads[0] + 1) if reads else slice(0)
