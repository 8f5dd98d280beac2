"""The derivatives of any program, as programs. They have derivatives too, so any order works."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

from nonlin.engine.elementwise import Elementwise
from nonlin.expr import ops
from nonlin.expr.derivatives import ZERO, derivative
from nonlin.expr.graph import Expr, node
from nonlin.expr.program import RANDOM, Program
from nonlin.expr.walk import ordered, substitute
from nonlin.formulas import block

_operation = lru_cache(maxsize=1024)(Elementwise)
_DERIVED = (".backward", ".tangent", ".slopes")


class Pullback(NamedTuple):
    """`program` takes the values at `reads` in (*arguments, *results), then the cotangents."""

    program: Program
    reads: tuple[int, ...]


@lru_cache(maxsize=1024)
def pullback(program: Program, wanted: tuple[int, ...], given: tuple[int, ...]) -> Pullback:
    """The gradients of the `wanted` arguments, from cotangents of the `given` results.

    An input that no gradient reads is left out, so it need not be kept. Its gradient is then whole.
    """
    name, leaves = f"{program.name}.backward", list(program.arguments)
    cotangents = [_companion(_result_kind(program, j), f"dy{j}", name) for j in given]
    roots = [program.results[j] for j in given]
    weights = cotangents
    if (limit := clip_position(program)) is not None:
        weights = [ops.at_most(ops.at_least(c, -leaves[limit]), leaves[limit]) for c in cotangents]
    gradients = [
        _keeping_nan(program, _total(weights, [derivative(root, leaves[i]) for root in roots]))
        for i in wanted
    ]
    output = _companion("input", "y", name)
    if _is_rectifier(program):
        gradients = [substitute(gradient, {leaves[0]: output}) for gradient in gradients]
    read = set(ordered(gradients))
    if all(j in program.gradient_of for j in given):  # no cotangent has the whole shape
        read.update(leaves)
    leaves.append(output)
    reads = [i for i, leaf in enumerate(leaves) if leaf in read or leaf.op == "parameter"]
    summed_to = {j: reads.index(i) for j, i in enumerate(wanted) if i in reads}
    arguments = (*(leaves[i] for i in reads), *cotangents)
    derived = Program(name, arguments, tuple(gradients), summed_to, program.fixed)
    return Pullback(derived, tuple(reads))


@lru_cache(maxsize=1024)
def pushforward(program: Program, moving: tuple[int, ...]) -> Program:
    """The tangent of each result. Takes the arguments, then the tangents of those in `moving`."""
    name, leaves = f"{program.name}.tangent", [program.arguments[i] for i in moving]
    tangents = [_companion(x.op, f"dx{i}", name) for i, x in zip(moving, leaves, strict=True)]
    results = [
        _keeping_nan(program, _total(tangents, [derivative(root, leaf) for leaf in leaves]))
        for root in program.results
    ]
    arguments = (*program.arguments, *tangents)
    return Program(name, arguments, tuple(results), program.gradient_of, program.fixed)


@lru_cache(maxsize=1024)
def slopes(program: Program, moving: tuple[int, ...]) -> Program:
    """Whole partial derivatives: those of the first result by each of `moving`, and so on."""
    results = [
        _keeping_nan(program, derivative(root, program.arguments[i]))
        for root in program.results
        for i in moving
    ]
    return Program(f"{program.name}.slopes", program.arguments, tuple(results), {}, program.fixed)


def running(operation: Elementwise, program: Program) -> Elementwise:
    """The operation for a program derived from `operation`'s. It draws the same random words."""
    sibling = _operation(program)
    return sibling.drawing(operation.random) if operation.random else sibling


def clip_position(program: Program) -> int | None:
    """Where a fused block's forward program has its `error_clip`."""
    found = [i for i, leaf in enumerate(program.arguments) if leaf is block.CLIP]
    return found[0] if found and not program.name.endswith(_DERIVED) else None


def _is_rectifier(program: Program) -> bool:
    """relu's output gives its slope exactly, and the next layer keeps that anyway."""
    (x, *more), (y, *others) = program.arguments, program.results
    return not more and not others and y is ops.at_least(x, 0)


def _result_kind(program: Program, position: int) -> str:
    summed_to = program.gradient_of.get(position)
    return "input" if summed_to is None else program.arguments[summed_to].op


def _companion(kind: str, label: str, owner: str) -> Expr:
    """A leaf for a tangent or a cotangent. The owner's name grows with the order."""
    return node(kind, attr=f"({label} of {owner})")


def _total(weights: Sequence[Expr], partials: Sequence[Expr]) -> Expr:
    terms = [ops.chain(w, p) for w, p in zip(weights, partials, strict=True) if not p.equals(0)]
    return reduce(Expr.__add__, terms) if terms else ZERO


def _keeping_nan(program: Program, value: Expr) -> Expr:
    """NaN where a formula's own input is, unless it is dropped. Dropout alone never reads it."""
    if program is block.DROPOUT:
        return value
    inputs = [x for x in program.arguments if x.op == "input" and not x.attr.startswith("(d")]
    if not inputs:
        return value
    value = ops.keep_nan(value, inputs)
    return block.dropped(value) if RANDOM in set(ordered(program.results)) else value
