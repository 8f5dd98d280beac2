"""Rewrites that keep a graph's meaning, and leave more of it to be fused."""

from __future__ import annotations

import inspect
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from nonlin.torch.compiler import nodes
from nonlin.torch.compiler.nodes import example, is_dense, name_of, storage_of

CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16"}


def forget_size_queries(graph: Graph) -> None:
    """Read each dynamic size from the graph's own argument, so that no tensor is stored for it."""
    sizes = {
        example(node).node.expr: node
        for node in graph.find_nodes(op="placeholder")
        if isinstance(example(node), torch.SymInt)
    }
    for node in reversed(graph.nodes):
        value = example(node)
        if nodes.is_call(node) and isinstance(value, torch.SymInt | torch.Size):
            if isinstance(value, torch.SymInt) and value.node.expr in sizes:
                node.replace_all_uses_with(sizes[value.node.expr])
            if not node.users and name_of(node) in ("size", "getitem"):
                graph.erase_node(node)


def simplify_casts(graph: Graph) -> None:
    """Drop each cast that returns its argument, and write every other as `x.to(dtype)`."""
    for node in graph.nodes:
        if node.op != "call_method" or node.target not in CASTS:
            continue
        x = node.args[0]
        if not (is_dense(node) and is_dense(x)) or "memory_format" in node.kwargs:
            continue
        if example(node).dtype != example(x).dtype:
            node.target, node.args, node.kwargs = "to", (x, example(node).dtype), {}
        elif nodes.is_alias(node):
            replace(node, x)


def unbind_together(graph: Graph) -> None:
    """Write `q, k, v = x` as one `unbind`, whose backward pass fills one tensor and not three.

    PyTorch refuses to change such views in place, so nothing may write to them, or return them.
    """
    exposed = [x for node in graph.nodes for x in nodes.written_by(node)]
    exposed += graph.output_node().all_input_nodes
    storages = set(map(storage_of, exposed))
    for x in filter(is_dense, list(graph.nodes)):
        parts = [y for y in x.users if y.target is operator.getitem and type(y.args[1]) is int]
        takes_all = len(parts) > 1 and nodes.same_shape(nodes.shape_of(x)[:1], [len(parts)])
        in_one_mode = all(example(y).requires_grad for y in parts)
        if takes_all and in_one_mode and storage_of(x) not in storages:
            with graph.inserting_before(min(parts)):
                views = graph.call_method("unbind", (x,))
            views.meta["example_value"] = tuple(map(example, parts))
            for part in parts:
                part.update_arg(0, views)


def replace(node: Node, other: Node) -> None:
    node.replace_all_uses_with(other)
    node.graph.erase_node(node)


def write_out_of_place(graph: Graph) -> Callable[[Node], None]:
    """Let each in-place call on a tensor that nothing else can see give a new tensor instead.

    The result is a function that makes such a call in place again, for those that are not fused.
    """
    sharing: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if is_dense(node):
            sharing[storage_of(node)].append(node)
    writers: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for target in nodes.written_by(node):
            writers[storage_of(target)].append(node)
    originals = {}
    for storage, chain in writers.items():
        if storage is None or not _is_private(sharing[storage], chain):
            continue
        for before, node in zip(sharing[storage], chain, strict=False):
            original = node.target
            before.replace_all_uses_with(node, lambda user, node=node: user > node)
            node.target, node.args, node.kwargs = _out_of_place(node)
            originals[node, node.target] = original

    def undo(node: Node) -> None:
        if (node, node.target) in originals and len(node.args[0].users) == 1:
            if "inplace" in node.kwargs:
                node.update_kwarg("inplace", True)
            node.target = originals[node, node.target]

    return undo


def _is_private(sharing: list[Node], writers: list[Node]) -> bool:
    """Return whether the graph makes the tensor, and no view of it exists until its last write."""
    first, *later = sharing
    if not nodes.is_call(first) or nodes.has_effects(first) or later[: len(writers)] != writers:
        return False
    if first.target is operator.getitem:  # a part of a result that may have other parts
        return False
    readers = {user for node in (first, *writers[:-1]) for user in node.users}
    if any(x < writers[-1] and nodes.has_effects(x) for x in readers - set(writers)):
        return False
    return all(_out_of_place(node) and _keeps_dtype(node) for node in writers)


def _keeps_dtype(node: Node) -> bool:
    dtypes = {example(x).dtype for x in node.all_input_nodes if nodes.is_tensor(x)}
    return example(node).is_floating_point() and dtypes <= {example(node).dtype, torch.bool}


def _out_of_place(node: Node) -> Any:
    """Return the target, arguments and keywords that give the same value, or None."""
    target, name, options = node.target, name_of(node), nodes.options_of(node)
    if not node.args or "out" in options:
        return None
    if target in nodes.AUGMENTED:
        return nodes.AUGMENTED[target], node.args, node.kwargs
    if options.get("inplace"):
        others = dict([*options.items()][inspect.isfunction(target) :])
        return target, node.args[:1], {**others, "inplace": False}
    if name[:-1] in _HAVE_TWINS and name.endswith("_"):
        twin = name[:-1] if node.op == "call_method" else getattr(torch, name[:-1], None)
        return twin and (twin, node.args, node.kwargs)
    return None


_HAVE_TWINS = {
    "abs", "add", "addcdiv", "addcmul", "clamp", "clamp_max", "clamp_min", "clip", "cos", "div",
    "erf", "exp", "expm1", "lerp", "log", "log1p", "masked_fill", "mul", "neg", "pow", "reciprocal",
    "relu", "rsqrt", "sigmoid", "sin", "sqrt", "square", "sub", "tanh",
}  # fmt: skip
