"""The adapter for PyTorch tensors, whose results take part in autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nonlin.engine.summary import Stats, host_stats
from nonlin.interop import array_api
from nonlin.interop.torch import cuda
from nonlin.interop.torch.autograd import is_ordinary, needs_grad, run, run_ordinary
from nonlin.interop.torch.call_cache import for_any_shape as for_any_shape
from nonlin.interop.torch.call_cache import new_seed as new_seed
from nonlin.interop.torch.call_cache import repeat_of as repeat_of
from nonlin.interop.torch.devices import cuda_kernels, has_plain_seed
from nonlin.interop.torch.host import through_numpy
from nonlin.interop.torch.plain import are_plain
from nonlin.interop.torch.private import is_profiling, is_transformed, root_of
from nonlin.interop.torch.standard import Torch
from nonlin.interop.torch.threads import omp_parallel


def apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> Sequence[Any]:
    if not is_profiling():
        return _apply(operation, arguments, outs)
    with torch.profiler.record_function(f"nonlin::{operation.program.name}"):
        return _apply(operation, arguments, outs)


def _apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any]) -> Sequence[Any]:
    if not (outs or operation.by) and is_ordinary(operation, arguments):
        return run_ordinary(operation, arguments)
    if not has_plain_seed(operation):
        operation = operation.drawing(operation.random._replace(seed=_kept(operation.random.seed)))
    library = Torch([*arguments, *outs])
    arguments = array_api.adopted(library, operation, arguments)
    return _into(operation, arguments, outs) if outs else run(operation, arguments)


def stack(parts: Sequence[Tensor]) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*parts))


def to_host(x: Tensor) -> Any:
    library = Torch([x])
    return library.to_host(library.adopt("x", x))


def stats(x: Tensor) -> Stats:
    if cuda_kernels([x]):
        return cuda.stats(x)
    return host_stats(to_host(x), omp_parallel())


def is_symbolic(value: Tensor) -> bool:
    """Return whether the values cannot be read. Reading another device's would stall it."""
    return not are_plain([value])


def _kept(seed: Any) -> Tensor:
    """Check and copy a seed, which its owner may advance before the backward pass reads it."""
    if not isinstance(seed, Tensor) or seed.ndim or seed.is_floating_point() or seed.is_complex():
        raise TypeError(f"seed must be one integer, or a 0-d tensor of one, not {seed!r:.60}")
    return seed.clone()


def _into(operation: Any, arguments: Sequence[Any], outs: Sequence[Any]) -> Sequence[Any]:
    given = [out for out in outs if out is not None]
    for out in given:
        if not isinstance(out, Tensor):
            raise TypeError(f"out must be a tensor, not {type(out).__name__}")
    if not needs_grad(values := [*arguments, *given]) and not is_transformed(values):
        if is_ordinary(operation, values):
            return through_numpy(operation, arguments, outs)
        if cuda_kernels(values):
            return cuda.run(operation, arguments, outs)
    # `copy_` applies autograd's in-place rules. Backward may need an argument that it overwrites.
    spoilt = [root_of(out) for out in given]
    arguments = [
        x.clone() if type(x) is not float and any(root_of(x) is root for root in spoilt) else x
        for x in arguments
    ]
    return array_api.stored(Torch(given), run(operation, arguments), outs)
