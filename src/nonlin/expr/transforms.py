"""The derivatives of any program, as programs. They have derivatives too, so any order works.

These serve a framework's autograd, which decides what is differentiated and keeps what is read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nonlin.caching import cached_on_owner
from nonlin.expr import autodiff, ops
from nonlin.expr.graph import Expr, lift, node
from nonlin.expr.passes import Passes
from nonlin.expr.program import Program, keeping_nan
from nonlin.expr.walk import fold, ordered, rebuilt


class Pullback(NamedTuple):
    """`program` takes the values at `reads` in (*arguments, *results), then the cotangents."""

    program: Program
    reads: tuple[int, ...]


class Linearization(NamedTuple):
    """A JVP in two parts, of which a framework can transpose the second."""

    slopes: Program
    """Takes the arguments, and gives every value of the JVP that does not depend on a tangent."""

    linear: Program
    """Takes the arguments, the tangents and those slopes, and gives each result's tangent."""


@cached_on_owner
def pullback(program: Program, wanted: tuple[int, ...], given: tuple[int, ...]) -> Pullback:
    """Build the gradients of the `wanted` arguments, from the cotangents of the `given` results.

    An input that no gradient reads is left out, so it need not be kept. Its gradient then has the
    whole shape.
    """
    name, arguments = f"{program.name}.backward", program.arguments
    outputs = [_companion("input", f"y{j}", name) for j in range(len(program.results))]
    cotangents, row_arguments = _cotangents(program, given, name)
    weights = cotangents
    if (limit := program.cotangent_limit) is not None:
        weights = [autodiff.clipped(dy, limit) for dy in cotangents]
    whole = [j for j in given if j not in program.gradient_of and j not in program.row_results]
    saved = {j: outputs[j] for j in whole}
    gradients = program.gradients(wanted, dict(zip(given, weights, strict=True)), saved)
    roots = [*gradients, *program.nan_sources]
    if _is_rectifier(program):
        roots = fold(roots, rebuilt, {arguments[0]: outputs[0]})
    read = {*ordered(roots), *row_arguments, *(() if whole else arguments)}
    leaves = (*arguments, *outputs)
    reads = [i for i, leaf in enumerate(leaves) if leaf in read or leaf.op == "parameter"]
    derived = Program(
        name,
        (*(leaves[i] for i in reads), *cotangents),
        tuple(roots[: len(wanted)]),
        {j: reads.index(i) for j, i in enumerate(wanted) if i in reads},
        program.fixed,
        row_arguments=row_arguments,
        row_results={},
        nan_sources=tuple(roots[len(wanted) :]),
    )
    return Pullback(derived, tuple(reads))


@cached_on_owner
def pushforward(program: Program, moving: tuple[int, ...]) -> Program:
    """Build each result's tangent. It takes the arguments, then the `moving` ones' tangents."""
    derived = _jvp(program, moving)
    return replace(derived, results=tuple(keeping_nan(y, program) for y in derived.source))


@cached_on_owner
def linearized(program: Program, moving: tuple[int, ...]) -> Linearization:
    """Split `pushforward` into its slopes and a part that only multiplies, selects and adds."""
    derived = _jvp(program, moving)
    linear = {leaf: leaf for leaf in derived.arguments[len(program.arguments) :]}
    slopes: dict[Expr, Expr] = {}

    def operand(expr: Expr) -> Expr:
        if expr in linear or expr.op == "const":
            return linear.get(expr, expr)
        return slopes.setdefault(expr, _companion("input", f"slope {len(slopes)}", derived.name))

    for expr in ordered(derived.source):
        if expr.op == "chain" and expr.args[0] in linear:
            tangent, slope = linear[expr.args[0]], operand(keeping_nan(expr.args[1], program))
            linear[expr] = _selecting_zero(tangent, slope, program) * slope
        elif not linear.keys().isdisjoint(expr.args):
            linear[expr] = rebuilt(expr, *map(operand, expr.args))
    results = tuple(linear.get(root, lift(0)) for root in derived.source)
    varying = Passes.of(autodiff.for_kernels([*slopes]), program.varying).per_element
    shared = [x not in varying and program.reads_rows for x in autodiff.for_kernels([*slopes])]
    coefficients = Program(
        f"{program.name}.slopes",
        program.arguments,
        tuple(slopes),
        fixed=program.fixed,
        row_arguments=program.row_arguments,
        row_results={j: True for j, is_shared in enumerate(shared) if is_shared},
        nan_sources=program.nan_sources,
    )
    arguments = (*derived.arguments, *slopes.values())
    return Linearization(coefficients, replace(derived, arguments=arguments, results=results))


def _jvp(program: Program, moving: Sequence[int]) -> Program:
    name, rows = f"{program.name}.tangent", program.row_arguments
    leaves = {i: program.arguments[i] for i in moving}
    tangents = {x: _companion(x.op, f"dx{i}", name) for i, x in leaves.items()}
    return Program(
        name,
        (*program.arguments, *tangents.values()),
        tuple(autodiff.jvp(program.source, tangents, program.per_row)),
        program.gradient_of,
        program.fixed,
        row_arguments={**rows, **{dx: rows[x] for x, dx in tangents.items() if x in rows}},
        row_results=program.row_results,
        nan_sources=program.nan_sources,
    )


def _cotangents(
    program: Program, given: Sequence[int], name: str
) -> tuple[list[Expr], dict[Expr, bool]]:
    """Make a leaf for each cotangent, and list the derived program's `row_arguments`."""
    cotangents, row_arguments = [], dict(program.row_arguments)
    for j in given:
        target = program.arguments[program.gradient_of[j]] if j in program.gradient_of else None
        cotangents.append(
            dy := _companion("input" if target is None else target.op, f"dy{j}", name)
        )
        if j in program.row_results:
            row_arguments[dy] = program.row_results[j]
        elif target is not None and target in program.row_arguments:
            row_arguments[dy] = program.row_arguments[target]
    return cotangents, row_arguments


def _selecting_zero(tangent: Expr, slope: Expr, program: Program) -> Expr:
    """Drop the tangent where the slope is 0, if the program has flat pieces at all."""
    has_flats = any(expr.op in ("where", "max", "min") for expr in ordered(program.results))
    return ops.where(slope == 0, 0, tangent) if has_flats and slope.op != "const" else tangent


def _is_rectifier(program: Program) -> bool:
    """relu's output gives its slope exactly, and the next layer keeps that output anyway."""
    (x, *more), (y, *others) = program.arguments, program.results
    return not more and not others and y is ops.at_least(x, 0)


def _companion(kind: str, label: str, owner: str) -> Expr:
    """Make a leaf for a tangent or a cotangent. The owner's name keeps each order's apart."""
    return node(kind, attr=f"({label} of {owner})")
