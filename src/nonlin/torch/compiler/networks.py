"""Finds the stacks of narrow products in a graph, with the formulas between them.

The products are `Linear` layers, or the two batched products of attention.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from nonlin.expr.graph import Expr
from nonlin.torch.compiler import formulas, nodes
from nonlin.torch.compiler.calls import Call, as_operand
from nonlin.torch.compiler.grouping import Region, merged
from nonlin.torch.compiler.nodes import Shape, example, is_dense, same_shape, shape_of
from nonlin.torch.network import DTYPES, Network, NetworkKernels, is_narrow

_MAX_BYTES = 2**19  # of the weights in one kernel, which should stay in the second-level cache
_MAX_CALLS = 160
_FEW_ROWS = 16  # with fewer, most of the kernel's block of rows is padding
_BYTES_FOR_A_CALL = 2**15  # of weights; one block takes as long on them as a call of PyTorch does


class Linear(NamedTuple):
    """`x @ weight + bias`, or the same with `weight.T`."""

    x: Node
    weight: Node
    bias: Node | None
    transposed: bool


class Stack(NamedTuple):
    """What the calls in a network have in common."""

    rows: Shape  # every axis but the last
    dtype: torch.dtype
    calls: int
    weight_bytes: int = 0
    grouped: bool = False  # whether its products are batched

    def joined(self, reader: Stack) -> Stack | None:
        if self.weight_bytes and reader.weight_bytes and self.grouped != reader.grouped:
            return None
        size, calls = self.weight_bytes + reader.weight_bytes, self.calls + reader.calls
        alike = self.dtype == reader.dtype and same_shape(self.rows, reader.rows)
        if not alike or size > _MAX_BYTES or calls > _MAX_CALLS:
            return None
        return Stack(self.rows, self.dtype, calls, size, self.grouped or reader.grouped)


def find(regions: Sequence[Region]) -> list[Region]:
    """Merge regions into networks, and return those together with the regions that are left."""
    parts = [Region(region.nodes, _stack_of(region), [region]) for region in regions]
    squeezed = {
        y for x in parts if x.frame for y in x.outputs if len(shape_of(y)) == len(x.frame.rows)
    }
    found = []
    for region in merged(parts, lambda node: node in squeezed or _ends_network(node)):
        region.parts = [part.parts[0] for part in region.parts]
        found += [region] if region.frame and _gains(region) else region.parts
    return found


def as_linear(node: Node) -> Linear | None:
    """Recognise `F.linear`, `addmm`, and a product with a matrix or with a batch of them."""
    args, linear = node.args, None
    if node.target is torch.nn.functional.linear and not node.kwargs.keys() - {"bias"}:
        linear = Linear(args[0], args[1], [*args, node.kwargs.get("bias")][2], True)
    elif node.target in _PRODUCTS and not node.kwargs:
        linear = Linear(args[0], args[1], None, False)
    elif node.target is torch.addmm and not node.kwargs and len(args) == 3:
        linear = Linear(args[1], args[2], args[0], False)
    if linear is None or not all(map(is_dense, (node, *node.all_input_nodes))):
        return None
    weight, result = shape_of(linear.weight), shape_of(node)
    if len(weight) < 2 or not same_shape(shape_of(linear.x)[:-1], result[:-1]):
        return None
    return linear if linear.bias is None or same_shape(shape_of(linear.bias), result[-1:]) else None


_PRODUCTS = (operator.matmul, torch.matmul, torch.mm, torch.bmm, "matmul", "mm", "bmm")


def _stack_of(region: Region) -> Stack | None:
    """Return None unless the region works on each row by itself, in a dtype that the kernel has."""
    linear = None if region.frame else as_linear(region.nodes[0])
    if not (region.frame or linear) or not region.outputs:
        return None
    shape = region.frame.shape if region.frame else shape_of(region.nodes[0])
    dtype = example(region.outputs[0]).dtype
    if dtype not in DTYPES or not shape or not isinstance(shape[-1], int):
        return None
    if any(example(y).dtype != dtype or not nodes.is_contiguous(y) for y in region.outputs):
        return None
    if region.frame:
        fits = (
            region.frame.axes in ((), (len(shape) - 1,))
            and region.frame.width == 8 * dtype.itemsize
        )
        return Stack(shape[:-1], dtype, len(region.nodes)) if fits else None
    assert linear is not None
    *groups, inputs, outputs = shape_of(linear.weight)
    if not (isinstance(inputs, int) and isinstance(outputs, int)):
        return None
    if groups and (len(shape) < 3 or not same_shape(groups, shape[:-2])):
        return None
    if any(example(x).dtype != dtype for x in region.inputs) or not is_narrow(
        (inputs, outputs), dtype
    ):
        return None
    return Stack(shape[:-1], dtype, 1, inputs * outputs * dtype.itemsize, bool(groups))


def _ends_network(node: Node) -> bool:
    """A matrix that a product reads as its weight must be whole before the product starts."""
    linears = filter(None, map(as_linear, node.users))
    is_weight = any(node in (linear.weight, linear.bias) for linear in linears)
    return is_weight or formulas.is_observed(node)


def _gains(region: Region) -> bool:
    stack, sizes = region.frame, [nodes.hint(size) for size in region.frame.rows]
    if not stack.weight_bytes or any(len(own) > 1 for own in _roles(region).values()):
        return False
    if stack.grouped:
        return fills_groups(stack.rows)
    return bool(
        math.prod(sizes) >= _FEW_ROWS or stack.weight_bytes <= stack.calls * _BYTES_FOR_A_CALL
    )


def fills_groups(rows: Shape) -> bool:
    """Return whether each group fills a block of rows, and the groups keep the threads busy."""
    *groups, size = map(nodes.hint, rows)
    return bool(size >= _FEW_ROWS and math.prod(groups) >= min(torch.get_num_threads(), 8))


def _roles(region: Region) -> dict[Node, set[str]]:
    """Map each input to the ways in which it is read: as "rows", a "weight" or a "vector"."""
    roles: dict[Node, set[str]] = defaultdict(set)
    stack, outside = region.frame, set(region.inputs)
    for part in region.parts:
        if linear := None if part.frame else as_linear(part.nodes[0]):
            for x, role in zip(linear, ("rows", "weight", "vector"), strict=False):
                roles[x].add(role)
            continue
        for x in part.inputs:
            shape = shape_of(x)
            shared_by = shape[-2:-1] if stack.grouped else shape[:-1]
            is_whole = bool(shape) and same_shape(shape[:-1], stack.rows)
            is_vector = not is_whole and same_shape(shared_by, [1] * len(shared_by))
            roles[x].add("vector" if is_vector else "rows")
    return {x: own for x, own in roles.items() if x in outside}


def kernels_of(
    region: Region, calls: Mapping[Node, Call], tensors: Sequence[Node], numbers: Sequence[Node]
) -> NetworkKernels:
    network, roles = Network(region.frame.grouped), _roles(region)
    values: dict[Node, Any] = {node: network.number() for node in numbers}
    values |= {x: as_operand(x, _declared(network, x, *roles[x])) for x in tensors}
    for part in region.parts:
        if linear := None if part.frame else as_linear(part.nodes[0]):
            weight = values[linear.weight]
            transposed = linear.transposed != (weight in network.swapped)
            y = network.product(values[linear.x], weight, transposed)
            values[part.nodes[0]] = y + values[linear.bias] if linear.bias else y
        else:
            roots = formulas.evaluate(part, calls, values)
            stored = network.store(roots, part.frame.shape[-1], part.frame.stream)
            values.update(zip(part.outputs, stored, strict=True))
    for y in region.outputs:
        squeezed = len(shape_of(y)) == len(region.frame.rows)
        network.output(values[y], 1 if squeezed else shape_of(y)[-1], squeezed)
    return NetworkKernels(network, region.frame.dtype)


def _declared(network: Network, x: Node, role: str) -> Expr:
    shape = shape_of(x) or (1,)
    if role == "vector":
        return network.shared(shape[-1:])
    if role == "rows":
        leaf = network.rows(shape[-1])
        if network.grouped and same_shape(shape[:-2], [1] * len(shape[:-2])):
            network.repeated.add(leaf)
        return leaf
    # A transposed view is read in the order in which it lies, which spares transposing it.
    if nodes.hint(example(x).stride(-1)) == 1:
        return network.shared(shape[-2:])
    network.swapped.add(leaf := network.shared((shape[-1], shape[-2])))
    return leaf
