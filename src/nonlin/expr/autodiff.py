"""Reverse and forward differentiation of graphs that may reduce along rows.

`derivatives.derivative` gives the slope of one element's value by one of its operands. A reduction
ties a row's elements together, so the graph is cut there, and at each value that a row's elements
share. This module applies the chain rule across those cuts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from nonlin.expr import ops
from nonlin.expr.derivatives import ZERO, derivative
from nonlin.expr.graph import Expr, lift, node
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.walk import fold, ordered, rebuilt, substitute

# No Python argument can have these names, so they meet none of a formula's own.
DY = ops.input("(dy)")
OUTPUT = ops.input("(y)")

FIRST_IN_ROW = ops.POSITION == 0
"""Selects the one element that carries a term which a whole row contributes only once."""

_MARKERS = ("evaluated_as", "squeeze", "unsqueeze")


class Rule(NamedTuple):
    """A hand-written VJP of a row formula by its first argument, as expressions of its leaves.

    A formula needs one if its body guards against ties and infinities in ways that should not be
    differentiated, or if the derived VJP is much slower.
    """

    smooth: Expr
    """The VJP from `DY` and `OUTPUT`. Higher derivatives and the JVP are derived from it."""

    direct: Expr
    """The same value from `DY` and the arguments alone, in as few passes as possible."""

    per_row: bool = False
    """Whether the formula has one value for each row."""


def has_rule(expr: Expr) -> bool:
    """Return whether `expr` is a call of a formula that has a `Rule`."""
    return expr.op == "call" and expr.attr.rule is not None


def for_kernels(roots: Sequence[Expr]) -> tuple[Expr, ...]:
    """Expand the calls that hide reductions, and drop the markers that compute nothing."""

    def step(expr: Expr, *args: Expr) -> Expr:
        if has_rule(expr):
            return fold([expr.attr.expand(args)], step, {arg: arg for arg in args})[0]
        return args[0] if expr.op in _MARKERS else rebuilt(expr, *args)

    if not any(has_rule(expr) or expr.op in _MARKERS for expr in ordered(roots)):
        return tuple(roots)
    return tuple(fold(roots, step))


def clipped(cotangent: Expr, limit: Expr) -> Expr:
    """Clip a cotangent to ±`limit`. A NaN stays."""
    return ops.at_most(ops.at_least(cotangent, -limit), limit)


def vjp(
    roots: Sequence[Expr],
    cotangents: Sequence[Expr],
    leaves: Sequence[Expr],
    per_row: Collection[Expr] = (),
    row_roots: Collection[int] = (),
    saved: Mapping[Expr, Expr] | None = None,
) -> list[Expr]:
    """Return each leaf's gradient, as a term for each element, to be summed to the leaf's shape.

    `per_row` holds the arguments that are constant along a row, and `row_roots` the positions of
    the roots that have one value for each row. `saved` maps roots to leaves that hold their values,
    which a `Rule` may then read.
    """
    graph = _Graph(roots, leaves, per_row)
    outputs = dict(zip(_smoothed([*(saved or {})]), (saved or {}).values(), strict=True))
    from_elements: dict[Expr, list[Expr]] = defaultdict(list)
    from_rows: dict[Expr, list[Expr]] = defaultdict(list)

    def pull(expr: Expr, cotangent: Expr, terms: dict[Expr, list[Expr]], own: bool = False) -> None:
        for source, slope in graph.slopes(expr, own):
            terms[source].append(graph.product(cotangent, slope))

    for i, (root, cotangent) in enumerate(zip(graph.roots, cotangents, strict=True)):
        pull(root, cotangent, from_rows if i in row_roots else from_elements)
    for cut in reversed(graph.cuts):
        terms = from_elements[cut]
        if terms and cut not in graph.per_element:
            terms = [_row_total(_total(terms))]
        if not (terms := terms + from_rows[cut]):
            continue
        if cut.op in REDUCTIONS:
            pull(cut.args[0], graph.product(_total(terms), _slope_of_reduction(cut)), from_elements)
        elif has_rule(cut):
            pull(cut.args[0], _by_rule(cut, _total(terms), outputs.get(cut)), from_elements)
        else:
            pull(cut, _total(terms), from_rows, own=True)
    for leaf in leaves:
        if from_rows[leaf]:
            from_elements[leaf].append(ops.chain(_total(from_rows[leaf]), lift(FIRST_IN_ROW)))
    return [_total(from_elements[leaf]) for leaf in leaves]


def jvp(
    roots: Sequence[Expr], tangents: Mapping[Expr, Expr], per_row: Collection[Expr] = ()
) -> list[Expr]:
    """Return each root's tangent, given the `tangents` of some leaves."""
    graph, moved = _Graph(roots, list(tangents), per_row), dict(tangents)

    def push(expr: Expr, own: bool = False) -> Expr:
        return _total([graph.product(moved[x], slope) for x, slope in graph.slopes(expr, own)])

    for cut in graph.cuts:
        if cut.op in REDUCTIONS:
            moved[cut] = _row_total(graph.product(push(cut.args[0]), _slope_of_reduction(cut)))
        elif has_rule(cut):
            moved[cut] = _by_transposed_rule(cut, push(cut.args[0]))
        else:
            moved[cut] = push(cut, own=True)
    return [push(root) for root in graph.roots]


class _Graph:
    """The cuts of a graph through which a derivative by `leaves` flows, in topological order."""

    def __init__(self, roots: Sequence[Expr], leaves: Sequence[Expr], per_row: Collection[Expr]):
        self.roots = _smoothed(roots)
        nodes = ordered(self.roots)
        self.per_element: set[Expr] = set()
        self._reducing = {expr for expr in nodes if expr.op in REDUCTIONS or has_rule(expr)}
        self._active, reduced = set(leaves), set(self._reducing)
        for expr in nodes:
            if self._varies(expr, per_row):
                self.per_element.add(expr)
            if not self._active.isdisjoint(_differentiable_arguments(expr)):
                self._active.add(expr)
            if has_rule(expr) and not self._active.isdisjoint(expr.args[1:]):
                raise ValueError(f"{expr.attr.name} has a gradient only by its first argument")
            if not reduced.isdisjoint(expr.args):
                reduced.add(expr)
        # Cutting at a shared value keeps later reductions out of the terms of its cotangent's sum,
        # which lets that sum join an earlier pass.
        shared = {arg for expr in self.per_element for arg in expr.args} & reduced
        self._cuts = self._reducing | {x for x in shared - self.per_element if x.type == "float"}
        self.cuts = [expr for expr in nodes if expr in self._cuts and expr in self._active]

    def _varies(self, expr: Expr, per_row: Collection[Expr]) -> bool:
        if expr in self._reducing:
            return has_rule(expr) and not expr.attr.rule.per_row
        if expr.op in ("input", "parameter"):
            return expr not in per_row
        return expr.op == "position" or not self.per_element.isdisjoint(expr.args)

    def slopes(self, expr: Expr, own: bool) -> Iterator[tuple[Expr, Expr]]:
        """Yield the nearest cuts and leaves under `expr`, each with the slope of `expr` by it.

        With `own`, `expr` is a cut whose definition is meant.
        """
        cuts = self._cuts - {expr} if own else self._cuts
        below = ordered([expr], needs=lambda x: () if x in cuts else _differentiable_arguments(x))
        for source in below:
            is_end = source in self._active and (source in cuts or not source.args)
            if is_end and not (slope := derivative(expr, source, cuts)).equals(0):
                yield source, slope

    def product(self, factor: Expr, slope: Expr) -> Expr:
        """`ops.chain`, or a plain product where a row's slope has no flat piece of its own."""
        if factor.equals(0):
            return ZERO
        if not self._reducing or any(
            expr.op in ("where", "max", "min", "call") for expr in ordered([slope], self._cuts)
        ):
            return ops.chain(factor, slope)
        return factor * slope


def _differentiable_arguments(expr: Expr) -> Sequence[Expr]:
    if expr.type != "float" or expr.op == "stop_gradient":
        return ()
    return expr.args[:1] if expr.op in REDUCTIONS or has_rule(expr) else expr.args


def _smoothed(roots: Sequence[Expr]) -> list[Expr]:
    """Drop the markers, and take each value in the form that may be differentiated."""
    return fold(roots, lambda x, *args: args[-1] if x.op in _MARKERS else rebuilt(x, *args))


def _total(terms: Sequence[Expr]) -> Expr:
    terms = [term for term in terms if not term.equals(0)]
    return reduce(Expr.__add__, terms) if terms else ZERO


def _row_total(term: Expr) -> Expr:
    return ZERO if term.equals(0) else ops.row_sum(term)


def _slope_of_reduction(reduction: Expr) -> Expr:
    return lift(REDUCTIONS[reduction.op].slope(reduction.args[0], reduction))


def _by_rule(call: Expr, cotangent: Expr, output: Expr | None) -> Expr:
    rule = call.attr.rule
    if output is not None and OUTPUT in set(ordered([rule.smooth])):
        return _instance(rule.smooth, call, cotangent, output)
    direct, smooth = (_instance(x, call, cotangent, call) for x in (rule.direct, rule.smooth))
    return node("evaluated_as", direct, smooth)


def _by_transposed_rule(call: Expr, tangent: Expr) -> Expr:
    """A VJP is linear in its cotangent, so its own VJP by that cotangent is the JVP."""
    cotangent = ops.input("(cotangent of a rule)")
    (term,) = vjp([_instance(call.attr.rule.smooth, call, cotangent, call)], [tangent], [cotangent])
    return _row_total(term) if call.attr.rule.per_row else term


def _instance(expr: Expr, call: Expr, cotangent: Expr, output: Expr) -> Expr:
    arguments = dict(zip(call.attr.signature.leaves, call.args, strict=True))
    return substitute(expr, {**arguments, DY: cotangent, OUTPUT: output})
