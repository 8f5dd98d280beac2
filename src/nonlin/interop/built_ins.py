"""Recognises a built-in function by its program, for libraries that have an operator for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from nonlin.caching import cached_on_owner
from nonlin.engine.operation import Operation
from nonlin.expr import program as programs
from nonlin.expr.formula import Formula
from nonlin.expr.program import DY, Program, argument_name
from nonlin.formulas import losses, rows
from nonlin.functions import registry
from nonlin.functions.gates import gated


class BuiltInCall(NamedTuple):
    name: str
    inputs: Sequence[Any]
    parameters: dict[str, Any]  # by name, with those that are compiled in
    dy: Any  # None for the function itself; otherwise the call wants its gradient by the inputs


def recognised(operation: Operation, arguments: Sequence[Any]) -> BuiltInCall | None:
    """Return the built-in that the call runs. A user's formula of the same name is not one."""
    program = operation.program
    if operation.by or not _is_built_in(program):
        return None
    values = {**dict(zip(program.arguments, arguments, strict=True)), **program.fixed}
    dy = values.pop(DY, None)
    inputs = [x for leaf, x in values.items() if leaf.op == "input"]
    parameters = {argument_name(leaf): x for leaf, x in values.items() if leaf.op != "input"}
    return BuiltInCall(program.name.removesuffix(".backward"), inputs, parameters, dy)


@cached_on_owner
def _is_built_in(program: Program) -> bool:
    """Equal expressions are one object, so two programs are compared by identity."""
    name = program.name.removesuffix(".backward")
    for formula in _formulas(name, {*program.arguments, *program.fixed}):
        inputs = range(len(formula.signature.inputs))
        own = (
            programs.forward(formula)
            if name == program.name
            else programs.backward(formula, inputs)
        )
        if list(map(id, own.source)) == list(map(id, program.source)):
            return True
    return False


def _formulas(name: str, leaves: set[Any]) -> list[Formula]:
    if name in ("softmax", "log_softmax", "logsumexp"):
        options = rows.Options(
            *(x in leaves for x in (rows.MASK, rows.LAST, rows.SCALE, rows.BIAS))
        )
        keeps = (True, False) if name == "logsumexp" else (True,)
        return [rows.row_formula(name, options, keepdims) for keepdims in keeps]
    if name == "cross_entropy":
        return [losses.cross_entropy(smoothed) for smoothed in (False, True)]
    try:
        function = registry.built_in(name.removeprefix("gated_"))
        return [(gated(function) if name.startswith("gated_") else function).formula]
    except (KeyError, AttributeError, TypeError):
        return []
