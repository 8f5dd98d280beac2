"""Spells `F.scaled_dot_product_attention` out, where the network kernel can then take it whole."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.nn import functional

from nonlin.torch.compiler import nodes, stand_ins
from nonlin.torch.compiler.networks import fills_groups
from nonlin.torch.compiler.nodes import example, is_dense, shape_of
from nonlin.torch.compiler.rewriting import replace
from nonlin.torch.network import DTYPES, is_narrow

_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
_FROM_SCORES = 2**17  # with fewer, PyTorch's one call is quicker, unless there is a dropout


def spell_out(graph: Graph) -> None:
    for node in graph.nodes:
        if node.target is functional.scaled_dot_product_attention and is_dense(node):
            options = {**dict(zip(_ARGUMENTS, node.args, strict=False)), **node.kwargs}
            options.pop("enable_gqa", None)  # it changes nothing where the heads are as many
            if _suits(node, **options):
                with graph.inserting_before(node):
                    replace(node, _spelt_out(node, **options))
            elif options.get("dropout_p"):
                node.target = stand_ins.attention


def _suits(node: Node, query: Node, key: Node, value: Node, **options: Any) -> bool:
    mask, dtype = options.get("attn_mask"), example(node).dtype
    shapes = [shape_of(x) for x in (query, key, value)]
    if dtype not in DTYPES or any(example(x).dtype != dtype for x in (query, key, value)):
        return False
    if mask and (options.get("is_causal") or example(mask).dtype not in (dtype, torch.bool)):
        return False
    if any(isinstance(options.get(name), Node) for name in ("scale", "is_causal")):
        return False
    if not all(isinstance(size, int) for shape in shapes for size in shape[-2:]):
        return False
    rows = shapes[0][:-1]
    if len(rows) < 2 or not all(nodes.same_shape(x[:-2], rows[:-1]) for x in shapes):
        return False
    scores = math.prod(map(nodes.hint, rows)) * shapes[1][-2]
    is_large = bool(options.get("dropout_p")) or scores >= _FROM_SCORES
    return is_large and fills_groups(rows) and all(is_narrow(x[-2:], dtype) for x in shapes[1:])


def _spelt_out(
    node: Node,
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Node | None = None,
    dropout_p: Any = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Node:
    result = example(node)
    *rows, width = shape_of(query)
    scores = (*rows, shape_of(key)[-2])

    def call(gives: Any, function: Any, *args: Any, **kwargs: Any) -> Node:
        """`gives` is the fake tensor that the call gives, or the shape of a new one."""
        made = node.graph.call_function(function, args, kwargs)
        if not isinstance(gives, Tensor):
            gives = result.new_empty(gives).requires_grad_(result.requires_grad)
        made.meta["example_value"] = gives
        return made

    if is_causal:
        attn_mask = call(result.new_empty(scores[-2:], dtype=torch.bool), _causal, *scores[-2:])
    options: dict[str, Any] = {"scale": width**-0.5 if scale is None else scale}
    if attn_mask:
        options["where" if example(attn_mask).dtype == torch.bool else "bias"] = attn_mask
    keys = call(example(key).mT, torch.transpose, key, -2, -1)
    weights = call(scores, stand_ins.softmax, call(scores, operator.matmul, query, keys), **options)
    if dropout_p:
        weights = call(scores, functional.dropout, weights, dropout_p)
    mixed = call(tuple(result.shape), operator.matmul, weights, value)
    return call(result, _laid_out, mixed, nodes.axis_order(node))


def _causal(queries: int, keys: int) -> Tensor:
    """PyTorch aligns the first query with the first key."""
    return torch.ones(queries, keys, dtype=torch.bool, device="cpu").tril()


def _laid_out(x: Tensor, order: list[int]) -> Tensor:
    """Give the result the strides of PyTorch's, on which a later `view` may depend."""
    return x.permute(order).contiguous().permute(sorted(range(x.ndim), key=order.__getitem__))
