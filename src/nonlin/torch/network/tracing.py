"""Records a network's steps in a trace of the network kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nonlin.expr.graph import Expr, lift
from nonlin.netkernel import Kernel, Trace
from nonlin.torch.network.steps import Formula, Network, OuterProduct, Product
from nonlin.torch.programs import shared_program


def compiled(
    network: Network,
    dtype: Any,
    totals: Sequence[Expr] = (),
    *,
    keep: Sequence[Expr] = (),
    kept: Sequence[Expr] = (),
) -> Kernel:
    """Return a kernel whose operands are the numbers, tensors, `totals`, outputs and `keep`.

    `totals` are the parameters whose gradients the steps add up. The matrices in `keep` are written
    in the kernel's own layout, and those tensors that are in `kept` are read in that layout.
    """
    trace, shapes, grouped = Trace(dtype), network.shapes, network.grouped
    places: dict[Expr, Any] = {leaf: trace.shared((1,)) for leaf in network.numbers}
    for leaf in network.tensors:
        if leaf in set(kept):
            places[leaf] = trace.kept(*shapes[leaf])
        elif network.is_matrix(leaf):
            places[leaf] = trace.input(*shapes[leaf], repeated=leaf in network.repeated)
        else:
            places[leaf] = trace.shared(shapes[leaf], grouped=grouped)
    sums = {leaf: trace.total(shapes[leaf], grouped=grouped) for leaf in totals}
    for step in network.live_steps(keep):
        if isinstance(step, Product):
            weight, places[step.result] = places[step.weight], trace.rows(*shapes[step.result])
            weight = weight.T if step.transposed else weight
            trace.matmul(places[step.x], weight, places[step.result])
        elif isinstance(step, OuterProduct):
            trace.matmul(places[step.left].T, places[step.right], sums[step.weight])
        else:
            places.update({y: trace.rows(*shapes[y]) for y in (*step.values, *step.sums)})
            _record(trace, step, network.leaves(step.roots), places, sums)
    for y in network.outputs:
        trace.output(places[y])
    for x in keep:
        trace.keep(places[x])
    return Kernel(trace)


def _record(
    trace: Trace, step: Formula, leaves: list[Expr], places: dict[Expr, Any], sums: dict[Expr, Any]
) -> None:
    roots, arguments = step.roots, [places[leaf] for leaf in leaves]
    results = [*(places[y] for y in (*step.values, *step.sums)), *(sums[x] for x in step.totals)]
    summed = dict.fromkeys(range(len(step.values), len(roots)), 0)
    if all(x.shape[-1] != step.width for x in (*arguments, *results)):
        # The kernel takes the length of a row from its widest operand.
        roots, results = [*roots, lift(0)], [*results, trace.rows(step.width)]
    trace.run(shared_program(leaves, roots, summed), arguments, results, step.stream)
