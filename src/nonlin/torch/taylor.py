"""A network's derivatives by its inputs, as physics-informed networks need them.

The value and each derivative go through the layers together, as streams. A product treats all
streams alike, and an activation mixes them by Faà di Bruno's formula.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import torch
from torch import Tensor, nn

from nonlin.expr import ops
from nonlin.expr.derivatives import ZERO, derivative
from nonlin.expr.graph import Expr, lift
from nonlin.expr.walk import fold, rebuilt
from nonlin.interop.torch.plain import are_plain
from nonlin.torch import layers
from nonlin.torch.fusion import Fusion
from nonlin.torch.layers import Elementwise, Linear, UnsupportedError, X
from nonlin.torch.network import DTYPES, Network, NetworkKernels, run_by_steps

MAX_ORDER = 4

# For each input, the derivatives by that input from the first order up.
Streams = list[list[Any]]


def derivatives(model: nn.Module, x: Tensor, order: int | Sequence[int] = 2) -> tuple[Tensor, ...]:
    """Return `model(x)` and its derivatives by each input, up to `order`.

    `x` has shape (n, inputs), and the value has shape (n, outputs). The derivative of order k has
    shape (n, outputs, inputs), and holds ∂ᵏu/∂xᵢᵏ. `order` is 1 to 4, or a number for each input,
    in which case an entry that was not asked for is NaN. Every result is differentiable.

    An `nn.Sequential` of narrow `Linear` layers and elementwise activations runs as one kernel, and
    its gradient as another. Any other model runs by autograd, and must treat each row by itself.

        u, du, d2u = derivatives(mlp, x, order=(2, 1))
        residual = du[:, 0, 1] + u[:, 0] * du[:, 0, 0] - viscosity * d2u[:, 0, 0]
    """
    if torch.compiler.is_dynamo_compiling():  # there is nothing left for a compiler to fuse
        return torch.compiler.disable(derivatives)(model, x, order)  # type: ignore[no-any-return]
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if not isinstance(x, Tensor) or not x.is_floating_point():
        raise TypeError(
            f"x must be a tensor of floats, not {getattr(x, 'dtype', type(x).__name__)}"
        )
    if x.ndim != 2:
        raise ValueError(f"x must have shape (n, inputs), not {tuple(x.shape)}")
    orders = _orders(order, x.shape[1])
    try:
        u, streams = _by_kernel(model, x, orders)
    except UnsupportedError:
        u, streams = _by_autograd(model, x, orders)
    unasked = u.new_full((), math.nan).expand_as(u) if min(orders) < max(orders) else None
    columns = ([own[k] if k < len(own) else unasked for own in streams] for k in range(max(orders)))
    return u, *(torch.stack(each, -1) for each in columns)


def _orders(order: Any, inputs: int) -> tuple[int, ...]:
    orders = tuple(order) if isinstance(order, Sequence) else (order,) * inputs
    if not all(isinstance(k, numbers.Integral) for k in orders):
        raise TypeError(f"order must be an integer, or one for each input, not {order!r}")
    if len(orders) != inputs:
        raise ValueError(f"order has {len(orders)} entries, for {inputs} inputs")
    if not 1 <= max(orders, default=0) <= MAX_ORDER or min(orders) < 0:
        raise ValueError(f"order must be 1 to {MAX_ORDER}, or 0 for some inputs, not {order!r}")
    return tuple(map(int, orders))


def _by_autograd(model: nn.Module, x: Tensor, orders: Sequence[int]) -> tuple[Tensor, Streams]:
    tracked = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        x = x if tracked and x.requires_grad else x.detach().clone().requires_grad_()
        u = model(x.clone())  # the first layer may work in place
        if u.ndim != 2 or len(u) != len(x):
            raise ValueError(f"the model must give shape ({len(x)}, outputs), not {tuple(u.shape)}")

        def gradients(y: Tensor) -> Tensor:
            """Differentiate each column, which gives shape (n, outputs, inputs)."""
            if not y.requires_grad:
                return y.new_zeros(*y.shape, x.shape[1])
            grad = partial(torch.autograd.grad, create_graph=True, materialize_grads=True)
            return torch.stack([grad(column.sum(), x)[0] for column in y.unbind(1)], 1)

        first = gradients(u)
        streams = [[first[..., i]][:order] for i, order in enumerate(orders)]
        for i, (own, order) in enumerate(zip(streams, orders, strict=True)):
            while len(own) < order:
                own.append(gradients(own[-1])[..., i])
    return u if tracked else u.detach(), streams


def _by_kernel(model: nn.Module, x: Tensor, orders: tuple[int, ...]) -> tuple[Tensor, Streams]:
    if (
        x.dtype not in DTYPES
        or not are_plain([x])
        or torch.is_autocast_enabled("cpu")
        or not len(x)
    ):
        raise UnsupportedError
    stack, tensors = layers.read(model, x.shape[1])
    if not stack or any(tensor.dtype != x.dtype or not tensor.is_cpu for tensor in tensors):
        raise UnsupportedError
    u, *rest = _fusion(stack, orders, x.dtype)(x, *tensors)
    found = iter(rest)
    return u, [[next(found) for _ in range(order)] for order in orders]


@lru_cache(maxsize=16)
def _fusion(
    stack: tuple[Linear | Elementwise, ...], orders: tuple[int, ...], dtype: torch.dtype
) -> Fusion:
    """Its tensors are x, and then those of the layers."""
    network, width = Network(), len(orders)
    value = network.rows(width)
    streams = [[lift(i == ops.POSITION), *[ZERO] * (k - 1)] for i, k in enumerate(orders) if k]
    for layer in stack:
        if isinstance(layer, Elementwise):
            parameters = [network.shared((size,)) for size in layer.sizes]
            value, streams = _through_activation(layer.body, parameters, value, streams)
            continue
        weight = network.shared(layer.shape)
        network.store([value, *_moving(streams)], width)
        product = partial(network.product, weight=weight, transposed=True)
        streams = [[z if z is ZERO else product(z) for z in own] for own in streams]
        value, width = product(value), layer.shape[0]
        value = value + network.shared((width,)) if layer.has_bias else value
    network.store([value, *_moving(streams)], width)
    for result in (value, *(z for own in streams for z in own)):
        network.output(result, width)
    kernels = NetworkKernels(network, dtype)
    return Fusion("derivatives", kernels, partial(run_by_steps, network), len(network.tensors))


def _moving(streams: Streams) -> Iterator[Expr]:
    return (z for own in streams for z in own if z is not ZERO)


def _through_activation(
    body: Expr, parameters: Sequence[Expr], value: Expr, streams: Streams
) -> tuple[Expr, Streams]:
    slopes = [body]
    for _ in range(max(map(len, streams))):
        slopes.append(derivative(slopes[-1], X))
    leaves = {X: value, **{layers.parameter(i): leaf for i, leaf in enumerate(parameters)}}
    slopes = fold(slopes, rebuilt, leaves)

    def mixed(own: Sequence[Expr], order: int) -> Expr:
        return _sum([_times(slopes[k], _bell(own, order, k)) for k in range(1, order + 1)])

    return slopes[0], [[mixed(own, n + 1) for n in range(len(own))] for own in streams]


def _bell(z: Sequence[Expr], n: int, k: int) -> Expr:
    """Return the partial Bell polynomial B(n, k) of the first, second and later derivatives."""
    if k == 1:
        return z[n - 1]
    terms = (_times(z[i], _bell(z, n - i - 1, k - 1)) for i in range(n - k + 1))
    return _sum([_times(term, math.comb(n - 1, i)) for i, term in enumerate(terms)])


def _times(a: Expr, b: Expr | int) -> Expr:
    return ZERO if a is ZERO or b is ZERO else a * b


def _sum(terms: Sequence[Expr]) -> Expr:
    return reduce(Expr.__add__, [term for term in terms if term is not ZERO] or [ZERO])
