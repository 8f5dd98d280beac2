"""Reads an `nn.Sequential` as products and elementwise formulas, for the network kernel."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from torch import Tensor, nn

from nonlin.expr import ops
from nonlin.expr.autodiff import for_kernels
from nonlin.expr.graph import Expr
from nonlin.expr.reductions import reads_rows
from nonlin.formulas.piecewise import leaky_relu
from nonlin.interop.torch.private import has_hooks
from nonlin.torch.accelerated import is_installed
from nonlin.torch.modules import Activation
from nonlin.torch.network import is_narrow

X = ops.input("x")


class Linear(NamedTuple):
    """Its tensors are the weight, and then any bias."""

    shape: tuple[int, int]
    has_bias: bool


class Elementwise(NamedTuple):
    """A function of `X`, and of one `parameter(i)` for each of its tensors."""

    body: Expr
    sizes: tuple[int, ...]  # of the tensors: 1, or the layer's width


class UnsupportedError(Exception):
    """The network kernel cannot run this model."""


def parameter(position: int) -> Expr:
    return ops.parameter(f"(parameter {position})")


def read(model: nn.Module, width: int) -> tuple[tuple[Linear | Elementwise, ...], list[Tensor]]:
    """Return the model's layers for rows of `width`, and their tensors in order.

    The model is read again for each call, so that any change to it takes effect.
    """
    layers: list[Linear | Elementwise] = []
    tensors: list[Tensor] = []
    for module in _flattened(model):
        kind: Any = type(module)
        if kind.forward is nn.Linear.forward:
            weight, bias = module.weight, module.bias
            outputs, inputs = weight.shape
            fits = inputs == width and (bias is None or bias.shape == (outputs,))
            if not (fits and is_narrow(weight.shape, weight.dtype)):
                raise UnsupportedError
            layers.append(Linear((outputs, inputs), bias is not None))
            tensors += [weight] if bias is None else [weight, bias]
            width = outputs
        elif kind in _SETTINGS:
            layers.append(_standard(kind, *[getattr(module, name) for name in _SETTINGS[kind]]))
        else:
            own: list[Tensor] = []
            body = _traced(module, own, width)
            if any(x.shape not in ((), (1,), (width,), (1, 1), (1, width)) for x in own):
                raise UnsupportedError
            layers.append(Elementwise(body, tuple([x.numel() for x in own])))
            tensors += own
    return tuple(layers), tensors


# The commonest activations, with the arguments that make them again. These are traced only once.
_SETTINGS = {nn.Tanh: (), nn.Sigmoid: (), nn.SiLU: (), nn.GELU: ("approximate",)}


@cache
def _standard(kind: type[nn.Module], *settings: Any) -> Elementwise:
    return Elementwise(kind(*settings).forward(X), ())


def _flattened(module: nn.Module) -> Iterator[nn.Module]:
    _check_unchanged(module)
    if type(module).forward is nn.Sequential.forward:
        for child in module:
            yield from _flattened(child)
    else:
        yield module


def _check_unchanged(module: nn.Module) -> None:
    if has_hooks(module) or ("forward" in vars(module) and not is_installed(module)):
        raise UnsupportedError


def _traced(module: nn.Module, tensors: list[Tensor], width: int) -> Expr:
    """Run the module on symbols, and add the tensors that it reads to `tensors`."""

    def symbol(x: Any) -> Any:
        if isinstance(x, tuple):
            return tuple(map(symbol, x))
        tensors.append(x)
        return parameter(len(tensors) - 1)

    def on_symbols(module: nn.Module) -> nn.Module:
        _check_unchanged(module)
        stand_in, own = object.__new__(type(module)), vars(module)
        vars(stand_in).update(own, inplace=False)
        vars(stand_in).pop("forward", None)
        named = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
        vars(stand_in).update({name: symbol(x) for name, x in named})
        vars(stand_in).update({name: on_symbols(x) for name, x in module.named_children()})
        return stand_in

    try:
        if type(module) is Activation:
            arguments = module.arguments((1, width))
            body = module.function(X, **{name: symbol(x) for name, x in arguments.items()})
        elif type(module) is nn.PReLU:
            body = leaky_relu(X, symbol(module.weight))
        else:
            body = on_symbols(module).forward(X)
    except Exception as error:  # a module may do anything, and autograd then runs it
        raise UnsupportedError from error
    if not isinstance(body, Expr) or body.type != "float" or reads_rows(for_kernels([body])):
        raise UnsupportedError
    return body
