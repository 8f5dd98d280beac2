"""Describes a call on plain tensors to the call cache."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import Parameter

from nonlin.backends.cpu.runtime.keys import Probes
from nonlin.backends.cpu.runtime.replay import PROBES
from nonlin.backends.cuda.device import enabled
from nonlin.engine.any_shape import on_new_shapes
from nonlin.engine.cached_call import SEED, CachedCall, Step, launching, packed
from nonlin.interop.torch import cuda, private
from nonlin.interop.torch.autograd import is_ordinary, needs_grad, record
from nonlin.interop.torch.devices import cuda_kernels, has_plain_seed
from nonlin.interop.torch.host import TensorLaunch, launch_for, layout_of
from nonlin.interop.torch.plain import are_plain
from nonlin.interop.torch.recorder import recorder
from nonlin.interop.torch.threads import omp_parallel


def repeat_of(
    operation: Any, arguments: Sequence[Any], outs: Sequence[Any], distinct: Sequence[Tensor]
) -> CachedCall | None:
    """Return the steps that repeat a call which has just succeeded, or None if it needs Python.

    Dynamo's guard compares types, dtypes, shapes, strides, `requires_grad` and dispatch keys. The
    keys show inference mode and any transform or tracer. The probes below show the other modes.
    """
    on_card = (
        not private.is_transformed(distinct)
        and has_plain_seed(operation)
        and cuda_kernels(distinct)
    )
    if not (on_card or is_ordinary(operation, distinct)) or private.is_profiling():
        return None
    # A NumPy array here is one of the call's constants.
    moved = (
        partial(cuda.constant, like=distinct[0]) if on_card else partial(torch.tensor, device="cpu")
    )
    arguments = [moved(x) if type(x) is ndarray else x for x in arguments]
    guards = [Step(private.tensor_guard(distinct), distinct)]
    if any(x.requires_grad for x in distinct):
        guards.append(Step(operator.is_, (Step(torch.is_grad_enabled), torch.is_grad_enabled())))
    if on_card:
        guards.append(Step(enabled))
    if needs_grad(distinct):
        if outs or operation.random:
            return None
        known = (
            partial(cuda.run, operation)
            if on_card
            else launch_for(operation, arguments, training=True)
        )
        if isinstance(known, TensorLaunch) and len(known.layouts) == 1:
            call = launching(operation, *known[:2], omp_parallel(), arguments, (), ())
            return CachedCall(guards, call.steps, [_recording(operation, arguments, call.results)])
        return CachedCall(guards, (), Step(record, (operation, known, *arguments)))
    if on_card:
        run = Step(
            cuda.run, (operation, packed(arguments), packed(outs), operation.random and SEED)
        )
        return CachedCall(guards, (), run, partial(cuda.new_seed, distinct[0].get_device()))
    found = launch_for(operation, arguments, training=private.in_backward_pass())
    if not found or not _lie_as_planned(outs, found.layouts):
        return None
    layouts = [(x, layout_of("x", x)) for x in distinct]
    call = launching(
        operation, found.run, found.allocators, omp_parallel(), arguments, outs, layouts
    )
    steps = list(call.steps)
    if written := [out for out in outs if out is not None]:
        steps.append(Step(private.increment_versions, [packed(written)]))
    return CachedCall([*guards, *call.guards], steps, call.results, host_seed)


def for_any_shape(operation: Any, arguments: Sequence[Any]) -> Step | None:
    """Return the step that repeats a call without gradients on a CPU tensor of a new shape."""

    def is_eligible(x: Tensor) -> bool:
        return is_ordinary(operation, [x]) and x.is_contiguous() and not needs_grad([x])

    if not isinstance(x := arguments[0], Tensor) or not is_eligible(x) or private.is_profiling():
        return None
    dtype, new = layout_of("x", x).dtype, partial(torch.empty, dtype=x.dtype, device="cpu")
    if not (run := on_new_shapes(operation, arguments, dtype, new, omp_parallel())):
        return None
    return Step(lambda x: run(x) if is_eligible(x) else None, [x])


def new_seed(x: Tensor) -> int | Tensor:
    """Draw a seed from the generator of the tensor's card, or else from the CPU's.

    Activation checkpointing rewinds both.
    """
    return cuda.new_seed(x.get_device()) if isinstance(x, Tensor) and x.is_cuda else host_seed()


def host_seed() -> int | Tensor:
    """Draw a seed on the CPU. It stays a tensor if a tracer is watching."""
    seed = torch.randint(2**63 - 1, (), device="cpu")
    return seed.item() if are_plain([seed]) else seed


def _recording(operation: Any, arguments: Sequence[Any], results: Any) -> Step:
    floats = tuple(i for i, x in enumerate(arguments) if type(x) is float)
    wanted = tuple(i for i, x in enumerate(arguments) if i not in floats and x.requires_grad)
    values = packed([*arguments, *results])
    return Step(recorder(operation, wanted, floats), (values, *(arguments[i] for i in wanted)))


def _lie_as_planned(outs: Sequence[Any], layouts: Sequence[Any]) -> bool:
    pairs = zip(outs, layouts, strict=False)
    return all(out is None or layout_of("out", out) == layout for out, layout in pairs)


if private.MODE_PROBES:
    _is_nested = operator.attrgetter("is_nested")  # Dynamo's guard aborts the process on those
    PROBES[Tensor] = PROBES[Parameter] = Probes(
        (Tensor.numel, _is_nested), (operator.attrgetter("dtype"), Tensor.dim), private.MODE_PROBES
    )
