"""Derives a network's backward pass, as a network that first repeats the forward steps.

Repeating a step on a block of rows that is in cache is quicker than loading what it gave, unless
the step is a deep product.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from nonlin.expr.autodiff import for_kernels, vjp
from nonlin.expr.graph import Expr
from nonlin.expr.walk import fold, ordered, rebuilt
from nonlin.torch.network.steps import Formula, Network, OuterProduct, Product
from nonlin.torch.programs import differentiable_leaves

# Operations that cost less to repeat than to store.
_CHEAP = {"add", "sub", "mul", "div", "neg", "abs", "times", "chain", "where", "max", "min"}
_CHEAP |= {"keep_nan", "stop_gradient", "saturate", "convert"}

_KEPT_FROM = 32  # terms in each element of a product


def reaching(network: Network, outputs: Sequence[Expr]) -> set[Expr]:
    """Return the leaves to which these matrices pass a gradient."""
    found = set(outputs)
    for step in reversed(network.steps):
        if isinstance(step, Formula):
            found |= differentiable_leaves([x for y, x in step.values.items() if y in found])
        elif isinstance(step, Product) and step.result in found:
            found |= {step.x, step.weight}
    return found


def worth_keeping(network: Network) -> list[Expr]:
    """Return the results of deep products that the backward pass would have to compute again."""
    wanted = list(filter(reaching(network, network.outputs).__contains__, network.tensors))
    products = {x.result: x for x in network.steps if isinstance(x, Product)}
    repeated = backward_of(network, wanted, (), network.outputs).live_steps()
    return [
        step.result
        for step in repeated
        if isinstance(step, Product) and step.result in products
        if network.shapes[step.x][0] >= _KEPT_FROM
    ]


def backward_of(
    forward: Network, wanted: Sequence[Expr], kept: Sequence[Expr], given: Sequence[Expr]
) -> Network:
    """Return the network from cotangents of the `given` outputs to the `wanted` gradients.

    It takes the tensors of `forward`, the `kept` products, and the cotangents. Its outputs are the
    gradients of the wanted matrices, and its steps add up those of the wanted parameters.
    """
    network, active = forward.continued(), _depending_on(forward, wanted)
    network.tensors += kept
    terms: dict[Expr, list[Expr]] = defaultdict(list)
    for y in given:
        terms[y].append(network.rows(*network.shapes[y]))
    for position, step in reversed([*enumerate(forward.steps)]):
        if isinstance(step, Formula):
            _through_formula(network, position, step, terms, active)
        elif isinstance(step, Product) and terms[step.result]:
            (dy,) = network.store([_total(terms[step.result])], *network.shapes[step.result])
            if step.weight in active:
                factors = (dy, step.x) if step.transposed else (step.x, dy)
                network.steps.append(OuterProduct(*factors, step.weight))
            if step.x in active:
                terms[step.x].append(network.product(dy, step.weight, not step.transposed))
    for x in filter(network.is_matrix, wanted):
        network.output(_total(terms[x]), network.shapes[x][0])
    return network


def _depending_on(network: Network, leaves: Sequence[Expr]) -> set[Expr]:
    found = set(leaves)
    for step in network.steps:
        if isinstance(step, Formula):
            found |= {y for y, x in step.values.items() if found & differentiable_leaves([x])}
        elif isinstance(step, Product) and found & {step.x, step.weight}:
            found.add(step.result)
    return found


def _total(terms: Sequence[Expr]) -> Expr:
    return reduce(Expr.__add__, terms)


def _through_formula(
    network: Network, position: int, step: Formula, terms: dict[Expr, list[Expr]], active: set[Expr]
) -> None:
    results = [y for y in step.values if terms[y] and y in active]
    if not results:
        return
    roots, shapes = [step.values[y] for y in results], network.shapes
    reached = differentiable_leaves(roots) & active
    leaves = [x for x in network.leaves(roots) if x in reached]
    narrow = {x for x, shape in shapes.items() if shape == (1,) and step.width > 1}
    row_roots = [j for j, y in enumerate(results) if y in narrow]
    gradients = vjp(roots, [_total(terms[y]) for y in results], leaves, narrow, row_roots)
    cotangents = {term for y in results for term in terms[y]}
    gradients = _with_residuals(network, position, step, for_kernels(gradients), cotangents)
    stored: dict[Expr, Expr] = {}
    sums, totals = {}, {}
    for x, gradient in zip(leaves, gradients, strict=True):
        if not network.is_matrix(x):
            totals[x] = gradient
        elif x in narrow:
            terms[x].append(network.matrix(1))
            sums[terms[x][-1]] = gradient
        elif network.is_matrix(gradient, step.width):
            terms[x].append(gradient)
        else:
            terms[x].append(stored.setdefault(gradient, network.matrix(step.width)))
    values = {matrix: gradient for gradient, matrix in stored.items()}
    network.steps.append(Formula(step.width, step.stream, values, sums, totals))


def _with_residuals(
    network: Network, position: int, step: Formula, gradients: Sequence[Expr], cotangents: set[Expr]
) -> list[Expr]:
    """Let the forward step store the costly values in `gradients`, such as an exponential.

    It computes most of each such value anyway, so the backward step is left with arithmetic.
    """
    late = set(cotangents)
    for x in ordered(gradients):
        if not late.isdisjoint(x.args):
            late.add(x)

    def is_residual(x: Expr) -> bool:
        is_cheap = x.op in _CHEAP or (x.op == "pow" and x.args[1].equals(2))
        return x.type == "float" and x.varies and bool(x.args) and not (is_cheap or x in late)

    nodes = ordered(gradients, needs=lambda x: () if is_residual(x) else x.args)
    residuals = list(filter(is_residual, nodes))
    matrices = [network.matrix(width) for width in network.widths(residuals, step.width)]
    kept = dict(zip(matrices, residuals, strict=True))
    network.steps[position] = replace(step, values={**step.values, **kept})
    return fold(gradients, rebuilt, dict(zip(residuals, matrices, strict=True)))
