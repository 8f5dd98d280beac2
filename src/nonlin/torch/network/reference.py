"""Runs a network one step at a time, with calls that autograd can differentiate to any order."""

from __future__ import annotations

from torch import Tensor

from nonlin.engine.rows import operation_for
from nonlin.expr import ops
from nonlin.torch.network.steps import Formula, Network, Product
from nonlin.torch.programs import shared_program


def run_by_steps(network: Network, *tensors: Tensor) -> list[Tensor]:
    """Run a network that has no reductions, and whose first tensor is a matrix."""
    values = dict(zip(network.tensors, tensors, strict=True))
    for step in network.steps:
        if isinstance(step, Product):
            weight = values[step.weight]
            values[step.result] = values[step.x] @ (weight.T if step.transposed else weight)
        elif isinstance(step, Formula):
            # The first argument gives the results their shape, even if none of them reads a matrix.
            whole = tensors[0].new_zeros(()).expand(len(tensors[0]), step.width)
            leaves = network.leaves(step.roots)
            program = shared_program([ops.input("(shape)"), *leaves], step.roots)
            results = operation_for(program, (1,) if program.reads_rows else None)(
                whole, *map(values.get, leaves)
            )
            values.update(zip(step.values, results, strict=True))
    return [values[y] for y in network.outputs]
