"""PyTorch's own operators for the built-ins, on devices where nonlin has no kernel.

A formula written out in standard operators moves ten to hundreds of times the memory that
PyTorch's one operator does. Each function here gives None where that operator would mean
something else.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nonlin.caching import cached_on_owner
from nonlin.expr import ops
from nonlin.expr.program import RANDOM, Program, argument_name
from nonlin.expr.walk import fold, ordered, rebuilt
from nonlin.formulas import block, rows
from nonlin.interop.built_ins import BuiltInCall, recognised


def by_own_operator(operation: Any, arguments: Sequence[Any]) -> Sequence[Tensor] | None:
    """Return the results, with PyTorch's autograd, if PyTorch has an operator for the call."""
    if operation.random:
        x, _, gain = arguments if operation.program is block.DROPOUT else (None, 0, 0)
        suits = operation.random.is_fresh and _is_float(x)
        return [functional.dropout(x, 1 - 1 / gain)] if suits and gain > 1 else None
    call = recognised(operation, arguments)
    if not call or not all(_is_float(x) and x.numel() for x in call.inputs):
        return None
    if not (function := _function_for(call, operation)):
        return None
    if call.dy is None:
        return [function(*call.inputs)]
    y, pull = torch.func.vjp(function, *call.inputs)
    fits = isinstance(call.dy, Tensor) and (call.dy.shape, call.dy.dtype) == (y.shape, y.dtype)
    return pull(call.dy) if fits else None


def with_own_random_numbers(operation: Any, arguments: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """Let PyTorch draw for a dropout that was given no seed, which spares about 250 operators."""
    x, is_fresh = arguments[0], operation.random and operation.random.is_fresh
    if not (is_fresh and isinstance(x, Tensor) and (program := _taking_levels(operation.program))):
        return operation, arguments
    levels = torch.randint(block.LEVELS, x.shape, dtype=torch.float32, device=x.device)
    return operation.drawing(None).running(program), [*arguments, levels]


@cached_on_owner
def _taking_levels(program: Program) -> Program | None:
    levels = ops.parameter("(levels)")
    results, nan_sources = (
        tuple(fold(roots, rebuilt, {block.LEVEL: levels}))
        for roots in (program.source, program.nan_sources)
    )
    if RANDOM in set(ordered(results)):
        return None
    arguments = (*program.arguments, levels)
    return replace(program, arguments=arguments, results=results, nan_sources=nan_sources)


def _is_float(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_floating_point()


def _function_for(call: BuiltInCall, operation: Any) -> Callable[..., Tensor] | None:
    name, (x, *more), parameters, _ = call
    if any((other.shape, other.dtype) != (x.shape, x.dtype) for other in more):
        return None
    if name in _ALONG_ROWS:
        arrays = [value for key, value in parameters.items() if key != "labels"]
        fits = all(_broadcasts(value, x) for value in arrays) and len(operation.axes) == 1
        return _ALONG_ROWS[name](operation, x, **parameters) if fits else None
    activation = _ELEMENTWISE.get(_GATES.get(name, name))
    if not activation or not all(type(value) is float for value in parameters.values()):
        return None
    function = activation(**parameters)
    return (lambda gate, up: function(gate) * up) if function and name in _GATES else function


def _broadcasts(value: Any, x: Tensor) -> bool:
    pairs = zip(getattr(value, "shape", ())[::-1], x.shape[::-1], strict=False)
    return getattr(value, "ndim", 0) <= x.ndim and all(m in (1, n) for m, n in pairs)


def _plain(function: Callable[..., Tensor], **required: float) -> Callable[..., Any]:
    """The operator takes every parameter by name, except those that must have these values."""

    def configured(**parameters: float) -> Callable[..., Tensor] | None:
        fits = all(parameters.pop(name) == value for name, value in required.items())
        return partial(function, **parameters) if fits else None

    return configured


_SAME = """relu relu6 leaky_relu hardtanh threshold hardswish hardshrink softshrink elu celu gelu
    mish"""
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(functional, name)) for name in _SAME.split()},
    "sigmoid": _plain(torch.sigmoid),
    "tanh": _plain(torch.tanh),
    "log_sigmoid": _plain(functional.logsigmoid),
    "gelu_tanh": _plain(partial(functional.gelu, approximate="tanh")),
    "silu": _plain(functional.silu, beta=1),
    "hardsigmoid": _plain(functional.hardsigmoid, alpha=1 / 6, beta=0.5),
    "selu": _plain(functional.selu, alpha=1.6732632423543772, scale=1.0507009873554805),
    "softplus": _plain(partial(functional.softplus, threshold=40)),  # past float64's rounding
}
_GATES = {"swiglu": "silu", "geglu": "gelu", "reglu": "relu", "gated_sigmoid": "sigmoid"}


def _softmax(name: str, operation: Any, _: Tensor, **given: Any) -> Callable[[Tensor], Tensor]:
    """Two more passes keep our answers for a row that is all masked, and for entries at +inf."""
    (axis,) = operation.axes

    def function(x: Tensor) -> Tensor:
        logits = x * given["scale"] if "scale" in given else x
        logits = (logits + given["bias"]).to(x.dtype) if "bias" in given else logits
        counts = _counted(x, axis, given)
        logits = logits if counts is None else logits.where(counts, -math.inf)
        top = logits.detach().amax(axis, keepdim=True)
        empty = top == -math.inf
        lowest = torch.full_like(top, -math.inf).masked_fill(empty, 0)
        logits = logits.clamp(lowest, torch.full_like(top, torch.finfo(x.dtype).max))
        if name == "softmax":
            return logits.softmax(axis, x.dtype).masked_fill(empty, 0)
        if name == "log_softmax":
            hidden = empty if counts is None else empty | ~counts
            return logits.log_softmax(axis, x.dtype).masked_fill(hidden, -math.inf)
        total = top.where(top.isinf(), logits.logsumexp(axis, keepdim=True))
        return total.squeeze(axis) if operation.squeezed else total

    return function


def _counted(x: Tensor, axis: int, given: dict[str, Any]) -> Tensor | None:
    counts = torch.as_tensor(given["where"], device=x.device) != 0 if "where" in given else None
    if (last := given.get(argument_name(rows.LAST))) is not None:
        keys = torch.arange(x.shape[axis], device=x.device).view(-1, *[1] * (x.ndim - 1 - axis))
        counts = keys <= last if counts is None else counts & (keys <= last)
    return counts


def _norm(
    operator: Callable[..., Tensor], operation: Any, x: Tensor, eps: Any, **affine: Any
) -> Callable[[Tensor], Tensor] | None:
    """A weight or a bias that the operator cannot take is applied afterwards."""
    (axis,), shape = operation.axes, (x.shape[operation.axes[0]],)
    is_last = axis == x.ndim - 1
    taken = {
        name: affine.pop(name)
        for name, value in list(affine.items())
        if is_last and _is_float(value) and (value.shape, value.dtype) == (shape, x.dtype)
    }
    if "bias" in taken and not _is_number(affine.get("weight", 1.0), 1):
        affine["bias"] = taken.pop("bias")

    def function(x: Tensor) -> Tensor:
        y = operator(x.movedim(axis, -1), shape, eps=eps, **taken).movedim(-1, axis)
        y = y if _is_number(affine.get("weight", 1.0), 1) else y * affine["weight"]
        y = y if _is_number(affine.get("bias", 0.0), 0) else y + affine["bias"]
        return y.to(x.dtype)

    return function if type(eps) is float else None


def _is_number(value: Any, number: float) -> bool:
    return type(value) is float and value == number


def _l2_normalize(operation: Any, x: Tensor, eps: Any) -> Callable[[Tensor], Tensor] | None:
    """The default `eps` is 0 in float16."""
    suits = type(eps) is float and x.dtype != torch.float16
    return partial(functional.normalize, dim=operation.axes[0], eps=eps) if suits else None


def _cross_entropy(
    operation: Any, x: Tensor, labels: Any, ignore_index: float, label_smoothing: float = 0.0
) -> Callable[[Tensor], Tensor] | None:
    """A label that is no class gives NaN here, where PyTorch would stop the device."""
    (axis,) = operation.axes
    if getattr(labels, "shape", None) != x.shape[:axis] + x.shape[axis + 1 :]:
        return None
    labels = labels.long()
    counts = labels != int(ignore_index)
    wrong = counts & ((labels < 0) | (labels >= x.shape[axis]))
    classes = labels.where(counts & ~wrong, -1).flatten()

    def function(x: Tensor) -> Tensor:
        logits = x.movedim(axis, -1).reshape(-1, x.shape[axis])
        losses = functional.cross_entropy(
            logits, classes, ignore_index=-1, reduction="none", label_smoothing=label_smoothing
        )
        return losses.view(labels.shape).masked_fill(wrong, math.nan).to(x.dtype)

    return function


_ALONG_ROWS: dict[str, Callable[..., Any]] = {
    **{name: partial(_softmax, name) for name in ("softmax", "log_softmax", "logsumexp")},
    "layer_norm": partial(_norm, functional.layer_norm),
    "rms_norm": partial(_norm, functional.rms_norm),
    "l2_normalize": _l2_normalize,
    "cross_entropy": _cross_entropy,
}
