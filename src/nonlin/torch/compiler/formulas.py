"""Finds the regions of a graph that are one formula each, and judges whether they gain."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from nonlin.expr.graph import Expr, lift
from nonlin.interop.torch.dynamo import public_call
from nonlin.torch.compiler import nodes, stand_ins
from nonlin.torch.compiler.calls import Call
from nonlin.torch.compiler.grouping import Region, merged
from nonlin.torch.compiler.nodes import Shape, example, name_of, same_shape

_MAX_CALLS = 48  # in one region, which bounds its operands and the time to compile it

# PyTorch's time for a call, in units of an addition on the same tensors.
_COSTS = {
    **dict.fromkeys(["gelu", "silu", "sigmoid", "softmax", "log_softmax", "layer_norm"], 1.1),
    **dict.fromkeys(["elu", "celu", "selu", "softplus", "log_sigmoid", "erf"], 1.8),
    **dict.fromkeys(["tanh", "tanhshrink", "masked_fill", "where", "softsign", "normalize"], 2.5),
    **dict.fromkeys(["mish", "logsumexp", "var", "std", "rms_norm"], 5.0),
}
_CALL = 2**14  # the fixed cost of one of PyTorch's calls, in elements of an addition
_OUR_CALL = 2.5 * _CALL


class Whole(NamedTuple):
    """What the calls in a formula have in common."""

    shape: Shape
    axes: tuple[int, ...]
    width: int
    stream: int | None = None  # of its dropout
    feeds_rows: bool = False  # whether a reduction reads its last call, or could join it
    calls: int = 1

    def joined(self, reader: Whole) -> Whole | None:
        """A row kernel cannot draw random numbers, so a dropout stays apart from reductions."""
        per_row = [1 if axis in self.axes else n for axis, n in enumerate(self.shape)]
        fits = same_shape(reader.shape, self.shape) or (
            not reader.axes and reader.stream is None and same_shape(reader.shape, per_row)
        )
        widths = {self.width, reader.width} - {0}
        if not fits or len(widths) > 1 or self.calls + reader.calls > _MAX_CALLS:
            return None
        if self.axes and reader.axes and self.axes != reader.axes:
            return None
        axes, streams = self.axes or reader.axes, {self.stream, reader.stream} - {None}
        if (
            len(streams) > 1
            or (streams and axes)
            or (self.stream is not None and reader.feeds_rows)
        ):
            return None
        stream = streams.pop() if streams else None
        calls = self.calls + reader.calls
        return Whole(self.shape, axes, max(widths, default=0), stream, reader.feeds_rows, calls)


def find(graph_nodes: Sequence[Node], calls: dict[Node, Call]) -> list[Region]:
    """Group the nodes. A call whose value no kernel can store is taken out of `calls`."""
    while True:
        feeding = _feeding_rows(graph_nodes, calls)
        parts = [
            Region([node], _whole(node, calls[node], node in feeding) if node in calls else None)
            for node in graph_nodes
        ]
        regions = merged(parts, lambda node: node in calls and _ends_formula(node, calls[node]))
        stored = (node for region in regions if region.frame for node in region.outputs)
        if not (unstorable := [node for node in stored if not _can_be_stored(node)]):
            return regions
        for node in unstorable:
            del calls[node]


def _whole(node: Node, call: Call, feeds_rows: bool) -> Whole:
    stream = node.kwargs["stream"] if node.target is stand_ins.dropout else None
    return Whole(call.shape, call.axes, call.width, stream, feeds_rows)


def _feeding_rows(graph_nodes: Sequence[Node], calls: Mapping[Node, Call]) -> set[Node]:
    found: set[Node] = set()
    for node in reversed(graph_nodes):
        is_plain = node in calls and node.target is not stand_ins.dropout
        if is_plain and (calls[node].axes or not found.isdisjoint(node.users)):
            found.add(node)
    return found


def _can_be_stored(node: Node) -> bool:
    """A kernel stores only floats, and `detach` must give a view."""
    return bool(example(node).is_floating_point()) and name_of(node) != "detach"


def _ends_formula(node: Node, call: Call) -> bool:
    """A cast must round, and a reduction without `keepdim` no longer lines up with its rows."""
    value = example(node)
    rounds = node.target == "to" and value.dtype.itemsize * 8 < call.width
    return rounds or value.ndim != len(call.shape) or is_observed(node)


def is_observed(node: Node) -> bool:
    """Return whether autograd may be asked for a gradient by this tensor, or runs a hook on it.

    The tensor must then lie on the path from the calls that read it, and not beside that path.
    """
    watchers = (user for user in node.users if user.op == "output" or nodes.has_effects(user))
    return getattr(example(node), "requires_grad", False) and any(watchers)


def evaluate(region: Region, calls: Mapping[Node, Call], values: dict[Node, Expr]) -> list[Expr]:
    """Return the region's outputs, given `values` for its inputs."""
    known: dict[Node, Any] = defaultdict(float, values)  # the seed is no part of a formula
    for node in sorted(region.nodes):
        known[node] = calls[node].on(known)
    return [lift(known[node]) for node in region.outputs]


def gains(region: Region, calls: Mapping[Node, Call]) -> bool:
    """Estimate whether one kernel is quicker than PyTorch's calls."""
    if region.frame.stream is not None or any(map(public_call, region.nodes)):
        return True  # one of our kernels would run anyway
    theirs = sum(
        _CALL + _size(calls[node].shape) * _COSTS.get(name_of(node), 1.0)
        for node in region.nodes
        if name_of(node) != "detach"
    )
    return theirs > _OUR_CALL + _size(region.frame.shape)


def _size(shape: Iterable[int | torch.SymInt]) -> int:
    return math.prod(map(nodes.hint, shape))
