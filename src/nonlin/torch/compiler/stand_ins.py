"""Replaces PyTorch's dropout, cross-entropy and attention with calls that use nonlin's kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.nn import functional

import nonlin as nl
from nonlin.engine.elementwise import Elementwise
from nonlin.expr.program import RandomWords
from nonlin.formulas import block
from nonlin.functions.dropout import rate_arguments
from nonlin.interop.torch.call_cache import host_seed as host_seed
from nonlin.interop.torch.dynamo import public_call
from nonlin.torch.attention import attention_with_dropout
from nonlin.torch.compiler import nodes
from nonlin.torch.compiler.nodes import example, is_dense
from nonlin.torch.compiler.rewriting import replace

_DROPOUT = Elementwise(block.DROPOUT)
_CROSS_ENTROPY_FROM = 2**15  # logits; with fewer, PyTorch's one call beats our four


def dropout(x: Tensor, cut: float, gain: float, seed: Any, *, stream: int) -> Any:
    """Drop elements by the mask of `seed + stream`, so that one seed serves a whole graph."""
    return _DROPOUT.drawing(RandomWords(seed + stream))(x, cut, gain)[0]


def _rate_argument(p: float, position: int) -> float:
    return rate_arguments("p", float(p), "train")[position]


def drop_idle_dropouts(graph: Graph) -> None:
    """Remove each dropout that returns its argument."""
    for node in graph.find_nodes(op="call_function", target=functional.dropout):
        options = nodes.options_of(node)
        if options.get("training") is False or options.get("p") == 0:
            replace(node, options["input"])


def replace_calls(graph: Graph) -> None:
    _replace_dropouts(graph)
    _replace_cross_entropy(graph)


def _replace_dropouts(graph: Graph) -> None:
    """Give each dropout its seed as an argument, so that a region can be run again."""
    seed, stream = None, 0
    for node in list(graph.nodes):
        if not (found := _dropout_arguments(node)):
            continue
        x, p = found
        if not isinstance(p, Node) and not 0 <= p <= 1:
            continue
        if seed is None:
            first = next(other for other in graph.nodes if other.op != "placeholder")
            seed = _number_before(first, host_seed)
        if isinstance(p, Node):
            rate = [_number_before(p.next, _rate_argument, p, i) for i in range(2)]
        else:
            rate = [_rate_argument(p, i) for i in range(2)]
        node.target, node.args, node.kwargs = dropout, (x, *rate, seed), {"stream": stream}
        stream += 1


def _dropout_arguments(node: Node) -> tuple[Node, Any] | None:
    options = nodes.options_of(node)
    if node.target is functional.dropout and not options.get("inplace"):
        x, p, training = options["input"], options.get("p", 0.5), options.get("training", True)
    elif (call := public_call(node)) and call.name == "dropout" and len(node.args) > 1:
        if options.keys() - {"p", "out"} or options.get("out") is not None:
            return None
        x, p, training = node.args[1], [*node.args, options.get("p", 0.5)][2], True
    else:
        return None
    suits = is_dense(x) and example(x).is_floating_point() and not nodes.is_tensor(p)
    return (x, p) if suits and training is True else None


def _number_before(place: Node, function: Callable[..., Any], *arguments: Any) -> Node:
    with place.graph.inserting_before(place):
        node = place.graph.call_function(function, arguments)
    node.meta["example_value"] = 0.0
    return node


def attention(*args: Any, **kwargs: Any) -> Any:
    """PyTorch's fused attention has no dropout on the CPU, so with dropout it is slow."""
    result = attention_with_dropout(*args, **kwargs)
    return functional.scaled_dot_product_attention(*args, **kwargs) if result is None else result


def softmax(scores: Any, **options: Any) -> Any:
    """As in PyTorch's attention, and unlike in its softmax, a row that is all masked gives 0."""
    return nl.softmax(scores, **options)


def cross_entropy(logits: Tensor, labels: Tensor, reduction: str, **options: Any) -> Any:
    try:
        losses = nl.cross_entropy(logits, labels, axis=1, **options)
    except ValueError:  # PyTorch has its own error for a wrong label
        return functional.cross_entropy(logits, labels, reduction=reduction, **options)
    if reduction == "mean":
        return losses.sum() / (labels != options["ignore_index"]).sum()
    return losses.sum() if reduction == "sum" else losses


def _replace_cross_entropy(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=functional.cross_entropy):
        options = {"ignore_index": -100, "reduction": "mean", **nodes.options_of(node)}
        logits, labels = options.pop("input"), options.pop("target")
        unusual = [options.pop(name, None) for name in ("weight", "size_average", "reduce")]
        if any(x is not None for x in unusual) or not (is_dense(logits) and is_dense(labels)):
            continue
        x = example(logits)
        is_large = x.ndim > 1 and nodes.hint(x.numel()) >= _CROSS_ENTROPY_FROM
        if is_large and x.dtype == example(node).dtype and example(labels).dtype == torch.int64:
            node.target, node.args, node.kwargs = cross_entropy, (logits, labels), options


ALONE = (dropout, attention, softmax, cross_entropy)
"""The stand-ins, which run nonlin's kernels even outside a region."""
