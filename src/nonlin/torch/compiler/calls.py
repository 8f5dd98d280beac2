"""Decides whether one call of the graph is a formula, and runs it on expressions."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from nonlin.expr import ops
from nonlin.expr.autodiff import for_kernels
from nonlin.expr.graph import Expr, FormulaError, lift
from nonlin.expr.reductions import reads_rows
from nonlin.expr.tracing import torch_function
from nonlin.expr.walk import substitute
from nonlin.formulas import block
from nonlin.interop.torch.dynamo import public_call
from nonlin.torch.compiler import nodes, stand_ins
from nonlin.torch.compiler.nodes import Shape, example, is_dense, name_of, same_shape, shape_of
from nonlin.torch.programs import differentiable_leaves

# The arguments that follow the tensor, for each call that takes a `dim`.
_ALONG_DIM = {
    **dict.fromkeys(["sum", "mean", "amax", "amin", "logsumexp"], ("dim", "keepdim")),
    **dict.fromkeys(["var", "std"], ("dim", "unbiased", "keepdim")),
    **dict.fromkeys(["softmax", "log_softmax"], ("dim", "dtype")),
    **dict.fromkeys(["linalg_norm", "linalg_vector_norm"], ("ord", "dim", "keepdim")),
    "norm": ("p", "dim", "keepdim"),
    "normalize": ("p", "dim", "eps"),
}
_ALONG_LAST = {
    "layer_norm": ("normalized_shape", "weight", "bias", "eps", "cudnn_enable"),
    "rms_norm": ("normalized_shape", "weight", "eps"),
}

# A formula may use these, but here they change a layout, or depend on a dtype that it cannot see.
_NEVER = {"contiguous", "getitem", "squeeze", "unsqueeze", "size", "tensor", "as_tensor", "pos"}
_NEVER |= {"positive", "new_tensor", "nan_to_num", "dropout", "type", "type_as"}


class Call(NamedTuple):
    """A call that a formula can express."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    shape: Shape  # that its operands broadcast to
    axes: tuple[int, ...] = ()  # that it reduces
    width: int = 32  # of the floats that it computes with, or 0 if it has only masks
    is_mask: bool = False

    def on(self, values: Mapping[Node, Any]) -> Expr:
        """Return the call's value, given an expression for each node that it reads."""
        args, kwargs = map_arg((self.args, self.kwargs), values.__getitem__)
        result = self.function(*args, **kwargs)
        if not isinstance(result, Expr | float | int):
            raise FormulaError("it has several results")
        result = result if isinstance(result, Expr) else lift(result)
        result = result.args[0] if result.op == "squeeze" else result
        return result != 0 if self.is_mask and result.type != "bool" else result


class NotAFormulaError(Exception):
    """Its message says why a call is left to PyTorch."""


def as_call(node: Node) -> Call:
    """Describe the node as a formula, or raise `NotAFormulaError`."""
    function = _function_of(node)
    if nodes.has_effects(node):
        raise NotAFormulaError("it writes to a tensor that something else can see")
    _check_operands(node)
    is_mask = example(node).dtype == torch.bool
    call = Call(function, node.args, dict(node.kwargs), shape_of(node), (), _width(node), is_mask)
    if public_call(node):
        call = _of_nonlin(call._replace(args=node.args[1:]), node)
    elif node.target is stand_ins.softmax:
        call = _of_nonlin(call, node)
    elif name_of(node) in _ALONG_DIM or name_of(node) in _ALONG_LAST:
        call = _along_rows(call, node)
    try:
        value = call.on({x: as_operand(x, ops.input(x.name)) for x in node.all_input_nodes})
    except (TypeError, ValueError) as error:  # FormulaError is a TypeError
        raise NotAFormulaError(f"nonlin cannot take these arguments ({error})") from None
    if reads_rows(for_kernels([value])) != bool(call.axes):
        raise NotAFormulaError("nonlin cannot tell its axis")
    tracked = (x for x in node.all_input_nodes if getattr(example(x), "requires_grad", False))
    lost = {ops.input(x.name) for x in tracked} - differentiable_leaves([value])
    if lost and example(node).requires_grad:
        raise NotAFormulaError("autograd must still reach an operand whose slope is 0")
    return call


def as_operand(node: Node, leaf: Expr) -> Expr:
    """Kernels read every tensor as floats, so a mask is turned back into a truth value."""
    return leaf != 0 if getattr(example(node), "dtype", None) == torch.bool else leaf


def _width(node: Node) -> int:
    """As in PyTorch's promotion, an operand with no axes counts only if no other float does."""
    values = map(example, filter(nodes.is_tensor, (node, *node.all_input_nodes)))
    floats = [x for x in values if x.is_floating_point()]
    deciding = [x for x in floats if x.ndim or x is example(node)] or floats
    return max((max(8 * x.dtype.itemsize, 32) for x in deciding), default=0)


def _function_of(node: Node) -> Callable[..., Any]:
    if node.target is stand_ins.dropout:
        return _dropout
    if node.target is stand_ins.softmax:
        return stand_ins.softmax  # type: ignore[no-any-return]
    if node.target == "to" and node.args[1:] and isinstance(node.args[1], torch.dtype):
        if not nodes.is_alias(node) and example(node).dtype != torch.bool:
            return lambda x, _: lift(x)
    elif call := public_call(node):
        if call.function.__name__ == "__call__" and hasattr(call.owner[0], "kind"):
            return call.owner[0]  # type: ignore[no-any-return]
    elif name_of(node) not in (*_NEVER, "to") and (function := torch_function(node.target)):
        return function
    raise NotAFormulaError("it is not a formula")


def _dropout(x: Expr, cut: Any, gain: Any, seed: Any, *, stream: int) -> Expr:
    return substitute(block.dropped(x * gain), {block.CUT: lift(cut)})


def _check_operands(node: Node) -> None:
    tensors = [x for x in node.all_input_nodes if nodes.is_tensor(x)]
    if not tensors or not all(map(is_dense, (node, *tensors))):
        raise NotAFormulaError("it needs dense, real CPU tensors that are not empty")
    numbers = (x for x in node.all_input_nodes if x not in tensors)
    if not all(isinstance(example(x), nodes.NUMBERS) for x in numbers):
        raise NotAFormulaError("it reads something that is neither a tensor nor a number")
    dtypes = {example(x).dtype for x in tensors}
    if example(node).dtype == torch.bool:
        # PyTorch rounds a number to a 16-bit tensor's dtype before it compares them.
        if not dtypes <= {torch.bool, torch.float32, torch.float64}:
            raise NotAFormulaError("it compares integers or 16-bit floats")
    elif not example(node).is_floating_point():
        raise NotAFormulaError("it gives integers")


def _along_rows(call: Call, node: Node) -> Call:
    """Find the axes that the call reduces, and write it for the last axis, as formulas do."""
    name = name_of(node)
    names = ("input", *(_ALONG_DIM.get(name) or _ALONG_LAST[name]))
    options = {**dict(zip(names, node.args, strict=False)), **node.kwargs}
    if node.target in (torch.nn.functional.softmax, torch.nn.functional.log_softmax):
        options = nodes.options_of(node)
    x = options.pop("input", None)
    if not nodes.is_tensor(x):
        raise NotAFormulaError("nonlin cannot tell its input")
    for unused in ("dtype", "_stacklevel", "cudnn_enable"):
        options.pop(unused, None)
    for spelling, own in (("axis", "dim"), ("keepdims", "keepdim")):
        if spelling in options:
            options[own] = options.pop(spelling)
    if name in _ALONG_LAST:
        dim: Any = tuple(range(-len(_static(options["normalized_shape"])), 0))
        options["normalized_shape"] = (ops.LENGTH,)
        if name == "rms_norm" and options.get("eps") is None:
            options["eps"] = torch.finfo(torch.float64 if call.width == 64 else torch.float32).eps
    else:
        dim, options["dim"] = options.get("dim", 1 if name == "normalize" else None), -1
        is_matrix_norm = "norm" in name and not isinstance(dim, int) and len(shape_of(x)) > 1
        if is_matrix_norm or (dim is None and "softmax" in name) or isinstance(dim, bool):
            raise NotAFormulaError("nonlin cannot tell its axis")
    if example(x).dtype.itemsize > example(node).dtype.itemsize:
        raise NotAFormulaError("it rounds its input first")
    return call._replace(args=(x,), kwargs=options, shape=shape_of(x), axes=_axes(dim, shape_of(x)))


def _of_nonlin(call: Call, node: Node) -> Call:
    function, options = call.function, {k: v for k, v in call.kwargs.items() if v is not None}
    if getattr(function, "kind", None) in ("elementwise", "gated"):
        return call._replace(kwargs=options)
    if len(call.args) != 1 or not nodes.is_tensor(call.args[0]):
        raise NotAFormulaError("nonlin cannot tell its axis")
    dim = call.kwargs.get("axis", getattr(function, "defaults", {}).get("axis", -1))
    shape = shape_of(call.args[0])
    return call._replace(kwargs={**options, "axis": -1}, shape=shape, axes=_axes(dim, shape))


def _static(values: Any) -> Any:
    if isinstance(values, Node):
        raise NotAFormulaError("its axes are known only when it runs")
    return values


def _axes(dim: Any, shape: Shape) -> tuple[int, ...]:
    dims = range(len(shape)) if dim in (None, (), []) else [dim] if isinstance(dim, int) else dim
    axes = tuple(sorted({_static(d) % len(shape) for d in _static(dims)})) if shape else ()
    if same_shape([math.prod(shape[axis] for axis in axes)], [1]):
        raise NotAFormulaError("its rows have one element")
    return axes
