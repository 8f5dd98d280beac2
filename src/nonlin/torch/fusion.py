"""Runs a group of PyTorch operations as one kernel forward and one kernel backward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function

from nonlin.backends.cache import LaunchCache
from nonlin.interop.torch.plain import are_plain, is_watched
from nonlin.interop.torch.private import (
    direct_apply,
    have_tangents,
    is_profiling,
    tensor_guard,
    untraced,
)

T = TypeVar("T")

# Takes tensors of the layouts that it was prepared for, then the numbers, and gives new tensors.
Run = Callable[[Sequence[Tensor], Sequence[Any]], Sequence[Tensor]]


class Kernels(Protocol):
    results: int  # how many

    def forward(self, tensors: Sequence[Tensor], training: bool) -> Run:
        """Prepare to compute the results, and in training any more tensors to keep for backward."""

    def backward(
        self, tensors: Sequence[Tensor], wanted: tuple[int, ...], given: tuple[int, ...]
    ) -> Run:
        """Prepare to compute the gradients of the `wanted` tensors.

        `tensors` are those that the forward pass took, then those that it kept, and then the
        cotangents of the `given` results.
        """

    def reads(self, result: int) -> set[int]:
        """Return the tensors to which this result passes a gradient."""


class Fusion:
    """Calls `kernels` in place of `reference`, which computes the same with PyTorch's operators.

    Both take `count` tensors and then any numbers, and give a sequence of tensors. The kernels
    serve plain CPU tensors under reverse-mode autograd, to first order. Everything else runs
    `reference`: a gradient of a gradient, forward mode, `torch.func` and tracers.
    """

    def __init__(
        self, name: str, kernels: Kernels, reference: Callable[..., Sequence[Tensor]], count: int
    ) -> None:
        self.__name__, self.kernels, self.reference, self.count = name, kernels, reference, count
        self._tracked = _ByLayout(partial(_Tracked.prepared, self))
        self._untracked = _ByLayout(partial(kernels.forward, training=False))

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        if is_profiling():
            with torch.profiler.record_function(f"nonlin::{self.__name__}"):
                return self._call(arguments)
        return self._call(arguments)

    def _call(self, arguments: Sequence[Any]) -> Sequence[Tensor]:
        tensors, numbers = arguments[: self.count], arguments[self.count :]
        if not (is_watched() or have_tangents(tensors)):
            if is_grad_enabled() and (tracked := self._tracked.find(tensors)):
                return _record(tracked, numbers, *tensors)  # type: ignore[no-any-return]
            if run := self._untracked.find(tensors):
                return run(tensors, numbers)
        return self.reference(*arguments)


class _ByLayout(Generic[T]):
    """Caches what `prepare` makes for tensors, by their shapes, strides, dtypes and flags."""

    def __init__(self, prepare: Callable[[Sequence[Tensor]], T]) -> None:
        self._prepare = prepare
        self._prepared: LaunchCache[T] = LaunchCache()
        self._last: tuple[Callable[..., bool], T | None] = (lambda *_: False, None)

    def find(self, tensors: Sequence[Tensor]) -> T | None:
        """Return None unless the tensors are plain ones."""
        fits, found = self._last
        if fits(*tensors):
            return found
        if not are_plain(tensors):
            return None
        key = tuple([(x.shape, x.stride(), x.dtype, x.requires_grad) for x in tensors])
        found = self._prepared.get(key) or self._prepared.put(key, self._prepare(tensors))
        self._last = tensor_guard(tensors), found
        return found


class _Tracked:
    """The kernels for one set of layouts, of which some tensors require a gradient."""

    def __init__(self, fusion: Fusion, tensors: Sequence[Tensor], wanted: set[int]) -> None:
        self.fusion, self.wanted = fusion, wanted
        self.forward = fusion.kernels.forward(tensors, training=True)
        self.autocast = partial(
            torch.autocast, "cpu", torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")
        )
        self.results = fusion.kernels.results
        self.constant = [j for j in range(self.results) if not self.reached_from([j])]
        self.backward: dict[tuple[bool, ...], tuple[tuple[int, ...], _ByLayout[Run]]] = {}

    @classmethod
    def prepared(cls, fusion: Fusion, tensors: Sequence[Tensor]) -> _Tracked | None:
        wanted = {i for i, x in enumerate(tensors) if x.requires_grad}
        return cls(fusion, tensors, wanted) if wanted else None

    def reached_from(self, results: Sequence[int]) -> tuple[int, ...]:
        reads = set().union(*map(self.fusion.kernels.reads, results))
        return tuple(sorted(self.wanted & reads))

    def backward_for(self, absent: tuple[bool, ...]) -> tuple[tuple[int, ...], _ByLayout[Run]]:
        """Return the tensors that get a gradient, and its kernels, if these cotangents are None."""
        given = tuple(j for j, is_absent in enumerate(absent) if not is_absent)
        wanted = self.reached_from(given)
        runs = _ByLayout(partial(self.fusion.kernels.backward, wanted=wanted, given=given))
        return self.backward.setdefault(absent, (wanted, runs))


class _Fused(Function):
    @staticmethod
    def forward(ctx: Any, call: _Tracked, numbers: Sequence[Any], *tensors: Tensor) -> Any:
        results = call.forward(tensors, numbers)
        ctx.save_for_backward(*tensors, *results[call.results :])
        ctx.set_materialize_grads(False)
        ctx.call = call, numbers
        if call.constant:
            ctx.mark_non_differentiable(*[results[j] for j in call.constant])
        return tuple(results[: call.results])

    @staticmethod
    @untraced
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        (call, numbers), saved = ctx.call, ctx.saved_tensors
        absent = tuple([dy is None for dy in cotangents])
        wanted, runs = call.backward.get(absent) or call.backward_for(absent)
        gradients: list[Tensor | None] = [None] * (2 + call.fusion.count)
        if wanted:
            tensors = (*saved, *[dy for dy in cotangents if dy is not None])
            ordinary = not (is_grad_enabled() or is_watched() or have_tangents(tensors))
            if ordinary and (run := runs.find(tensors)):
                found = run(tensors, numbers)
            else:
                found = _by_reference(call, saved, numbers, cotangents, wanted)
            for i, gradient in zip(wanted, found, strict=True):
                gradients[2 + i] = gradient
        return tuple(gradients)


_record = direct_apply(_Fused)


def _by_reference(
    call: _Tracked,
    saved: Sequence[Tensor],
    numbers: Sequence[Any],
    cotangents: Sequence[Tensor | None],
    wanted: Sequence[int],
) -> Sequence[Tensor]:
    """Repeat the forward pass with PyTorch's operators, and let autograd differentiate that."""
    create_graph = is_grad_enabled()
    with torch.enable_grad(), call.autocast():
        # Views make each derivative a partial one, even where one input was computed from another.
        inputs = [x.view_as(x) for x in saved[: call.fusion.count]]
        results = call.fusion.reference(*inputs, *numbers)
    pairs = [(y, dy) for y, dy in zip(results, cotangents, strict=True) if dy is not None]
    outputs, weights = zip(*pairs, strict=True)
    return torch.autograd.grad(  # type: ignore[no-any-return]
        outputs, [inputs[i] for i in wanted], weights, create_graph=create_graph, allow_unused=True
    )
