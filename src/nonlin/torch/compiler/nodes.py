"""What a node of Dynamo's graph gives, and what else it may do."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import is_concrete_int, statically_known_true

from nonlin.backends.layout import Layout
from nonlin.engine.arrays import numpy_dtype
from nonlin.interop.torch.dynamo import public_call

Shape = tuple[Any, ...]  # each size is an int or a SymInt

NUMBERS = (int, float, torch.SymInt, torch.SymFloat)

# The operators such as `+=`, with the operator that gives the same value.
AUGMENTED = {
    getattr(operator, f"i{name.rstrip('_')}"): getattr(operator, name)
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor")
}

# Functions of these modules touch nothing but their results, unless their name or options say so.
_PURE_MODULES = {
    "_operator", "builtins", "math", "torch", "torch.functional", "torch.nn.functional",
    "torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft",
}  # fmt: skip
_HIDDEN_WRITERS = {"batch_norm", "instance_norm", "backward", "setitem", "__setitem__"}


def example(node: Any) -> Any:
    """Return the fake tensor or the number that Dynamo found the node to give."""
    return node.meta.get("example_value") if isinstance(node, Node) else node


def is_tensor(node: Any) -> bool:
    return isinstance(example(node), Tensor)


def is_dense(node: Node) -> bool:
    """Return whether the node gives an ordinary CPU tensor of real numbers, which has elements."""
    x = example(node)
    if type(x).__name__ != "FakeTensor" or not x.is_cpu or x.layout is not torch.strided:
        return False
    is_real = x.dtype in _REAL and not x.is_nested
    return bool(is_real) and all(statically_known_true(size > 0) for size in x.shape)


_REAL = {
    torch.float16, torch.bfloat16, torch.float32, torch.float64,
    torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64,
}  # fmt: skip


def shape_of(node: Any) -> Shape:
    """Return a shape in which each size that Dynamo's guards have fixed is an int."""
    return tuple(int(n) if is_concrete_int(n) else n for n in getattr(example(node), "shape", ()))


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Return whether the shapes are equal for all sizes that the graph accepts."""
    return len(a) == len(b) and all(
        statically_known_true(m == n) for m, n in zip(a, b, strict=True)
    )


def name_of(node: Node) -> str:
    if call := public_call(node):
        return f"nl.{call.name}"
    target = node.target
    return target if isinstance(target, str) else str(getattr(target, "__name__", target))


def is_call(node: Node) -> bool:
    return node.op in ("call_function", "call_method")


def options_of(node: Node) -> dict[str, Any]:
    """Return the keywords of a call, and for a Python function all its arguments, by name."""
    if inspect.isfunction(node.target) and not public_call(node):
        names = inspect.signature(node.target).parameters
        return {**dict(zip(names, node.args, strict=False)), **node.kwargs}
    return dict(node.kwargs)


def written_by(node: Node) -> list[Node]:
    """Return the tensors that the call overwrites."""
    if not is_call(node):
        return []
    options, name = options_of(node), name_of(node)
    if options.get("out") is not None:
        outs = options["out"]
        return list(outs) if isinstance(outs, tuple | list) else [outs]
    is_named_so = name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_")
    is_augmented = node.target in AUGMENTED or (name.startswith("__i") and name != "__invert__")
    if is_named_so or is_augmented or options.get("inplace") or "setitem" in name:
        first = node.args[0] if node.args else options.get("input")
        return [x for x in (first if isinstance(first, tuple | list) else [first]) if is_tensor(x)]
    return []


def has_effects(node: Node) -> bool:
    """Return whether other calls must keep their side of this one.

    That holds for a write in place, a change of grad mode or autocast, and anything unknown.
    """
    if not is_call(node):
        return bool(node.op == "call_module")
    if written_by(node) or name_of(node) in _HIDDEN_WRITERS or example(node) is None:
        return True
    if node.op == "call_method":
        return name_of(node) in ("register_hook", "retain_grad")
    if name_of(node) == "embedding" and options_of(node).get("max_norm") is not None:
        return True
    module = getattr(node.target, "__module__", None) or ""
    return not (module in _PURE_MODULES or module.startswith("nonlin."))


def storage_of(node: Node) -> Any:
    """Return the storage that the node shares with all its views, or None for no dense tensor."""
    return example(node).untyped_storage() if is_dense(node) else None


def is_alias(node: Node) -> bool:
    """Return whether the node's tensor lies in the memory of one of its inputs."""
    return is_dense(node) and any(storage_of(x) is storage_of(node) for x in node.all_input_nodes)


def hint(size: Any) -> int:
    """Return the value that a size had when Dynamo traced the graph, without adding a guard."""
    return size if isinstance(size, int) else int(size.node.hint or 1)


def axis_order(node: Node) -> list[int]:
    """Return the axes of the node's tensor as they lie in memory, from the outermost."""
    x = example(node)
    shape, strides = (tuple(map(hint, sizes)) for sizes in (x.shape, x.stride()))
    return Layout(shape, strides, numpy_dtype(node.name, x.dtype)).order()


def is_contiguous(node: Node) -> bool:
    return (order := axis_order(node)) == sorted(order)
