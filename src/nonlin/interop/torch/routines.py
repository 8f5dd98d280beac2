"""Lets native code repeat a call on plain CPU tensors."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.nn import Parameter

from nonlin.backends.cpu.runtime.loader import PROBES
from nonlin.engine.cached_call import CachedCall, Made, kept_apart, launching
from nonlin.interop.torch import private
from nonlin.interop.torch.autograd import is_ordinary, is_row_backward, needs_grad, record
from nonlin.interop.torch.host import launch_for, layout_of
from nonlin.interop.torch.plain import are_plain
from nonlin.interop.torch.threads import is_forked, omp_parallel


def repeat_of(
    operation: Any, arguments: Sequence[Any], outs: Sequence[Any], distinct: Sequence[Tensor]
) -> CachedCall | None:
    """For a call that has just succeeded.

    Dynamo's guard compares types, dtypes, shapes, strides, `requires_grad` and dispatch keys. Those
    include the keys of any transform or tracer that is watching, but not those of every mode.
    """
    if not is_ordinary(operation, distinct):
        return None
    alike = private.TensorGuards(*distinct, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    guards = [alike.check]
    if any(x.requires_grad for x in distinct):
        grad_mode = is_grad_enabled()
        guards.append(lambda *_: is_grad_enabled() is grad_mode)
    if needs_grad(distinct):
        if outs or is_row_backward(operation) or getattr(operation, "random", None):
            return None
        known = launch_for(operation, arguments, training=True)
        return CachedCall(record, [operation, known, *arguments], None, guards)
    found = launch_for(operation, arguments, training=private.in_backward_pass())
    if not found or not _lie_as_planned(outs, found.layouts):
        return None
    results = [
        Made(new) if out is None else out for new, out in zip_longest(found.allocators, outs)
    ]
    guards += kept_apart(distinct, [layout_of("x", x) for x in distinct], outs)
    written = [1 + len(arguments) + i for i, out in enumerate(outs) if out is not None]
    run = partial(_overwrite, found.run, written) if written else found.run
    return launching(run, omp_parallel(), arguments, results, operation, guards)._replace(
        new_seed=host_seed
    )


def new_seed() -> int | Tensor:
    """From PyTorch's CPU generator, which checkpointing rewinds. A graph draws anew on each run."""
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return torch.randint(2**63 - 1, (), device="cuda")
    return host_seed()


def host_seed() -> int | Tensor:
    seed = torch.randint(2**63 - 1, (), device="cpu")
    return seed.item() if are_plain([seed]) else seed


def _lie_as_planned(outs: Sequence[Any], layouts: Sequence[Any]) -> bool:
    pairs = zip(outs, layouts, strict=False)
    return all(out is None or layout_of("out", out) == layout for out, layout in pairs)


def _overwrite(run: Callable[..., None], written: Sequence[int], *arguments: Any) -> None:
    run(*arguments)
    private.increment_versions([arguments[i] for i in written])


# A routine borrows PyTorch's threads whatever their number, which would hang after `fork`.
if private.MODE_PROBES and not is_forked():
    _is_nested = attrgetter("is_nested")  # Dynamo's guard aborts the process on such a tensor
    _probes = (Tensor.numel, _is_nested, *private.MODE_PROBES)
    PROBES[Tensor] = PROBES[Parameter] = _probes
    os.register_at_fork(after_in_child=PROBES.clear)
