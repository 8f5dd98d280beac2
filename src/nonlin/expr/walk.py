"""Visiting, rewriting and pickling graphs, without recursion."""

import copyreg
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from nonlin.expr.graph import Expr, node
from nonlin.pickling import Recipe, recipe

T = TypeVar("T")


def ordered(
    roots: Iterable[Expr],
    known: Container[Expr] = (),
    needs: Callable[[Expr], Sequence[Expr]] = attrgetter("args"),
) -> list[Expr]:
    """List the nodes under `roots`, each after its arguments. Nodes in `known` end the walk."""
    done: dict[Expr, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            done[expr] = None
        elif expr not in done and expr not in known:
            stack.append((expr, True))
            stack.extend((arg, False) for arg in reversed(needs(expr)))
    return list(done)


def fold(
    roots: Sequence[Expr], step: Callable[..., T], known: Mapping[Expr, T] | None = None
) -> list[T]:
    """Compute `step(node, *its arguments' results)` once for each node, from the leaves up."""
    results = dict(known or {})
    for expr in ordered(roots, results):
        results[expr] = step(expr, *(results[arg] for arg in expr.args))
    return [results[root] for root in roots]


def rebuilt(expr: Expr, *args: Expr) -> Expr:
    """Apply the operation of `expr` to other arguments."""
    return node(expr.op, *args, type=expr.type, attr=expr.attr)


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Replace the given nodes of `root`, all at once."""
    return fold([root], rebuilt, replacements)[0]


def _flattened(root: Expr) -> Recipe:
    """List the steps that make the graph again through `node`, so equal nodes stay one object."""
    places = {expr: i for i, expr in enumerate(ordered([root]))}
    steps = [(x.op, x.type, x.attr, [places[arg] for arg in x.args]) for x in places]
    return recipe("expression", steps)


def _replayed(steps: Iterable[tuple[Any, ...]]) -> Expr:
    nodes: list[Expr] = []
    for op, type, attr, args in steps:
        nodes.append(node(op, *(nodes[i] for i in args), type=type, attr=attr))
    return nodes[-1]


copyreg.pickle(Expr, _flattened)
