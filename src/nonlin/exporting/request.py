"""Turns an activation into routines, with its parameters as the user asked for them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nonlin.exporting.routine import Routine
from nonlin.expr import program
from nonlin.expr.autodiff import for_kernels
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr
from nonlin.expr.program import RANDOM, Program
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.signature import Signature
from nonlin.expr.walk import ordered
from nonlin.functions.activation import Activation
from nonlin.functions.quantization import scalar_parameters


@dataclass(frozen=True)
class Request:
    """The options of `export` that name parameters. Each applies to the functions that have it."""

    values: Mapping[str, Any]
    fix_all: bool
    arrays: Sequence[str]
    wrt: Sequence[str]
    backward: bool

    def check_names(self, functions: Sequence[Activation]) -> None:
        known = {name for f in functions for name in f.family.signature.defaults}
        if unknown := self.values.keys() - known:
            raise TypeError(f"{min(unknown)!r} is neither an option of export nor a parameter")
        inputs = {name for f in functions for name in f.formula.signature.inputs}
        if unknown := {*self.arrays} - known | {*self.wrt} - known - inputs:
            raise ValueError(f"arrays and wrt name parameters, and {min(unknown)!r} is not one")
        if clash := self.values.keys() & {*self.arrays, *self.wrt}:
            raise ValueError(f"{min(clash)} has a fixed value, so it cannot be in arrays or wrt")

    def routines(self, name: str, function: Activation) -> list[Routine]:
        function = self._configured(function)
        formula, inputs = function.formula, function.family.signature.inputs
        signature = formula.signature
        if RANDOM in set(ordered(formula.results)):
            raise TypeError(f"cannot export {function.name}: it draws random numbers")
        values = zip(
            signature.leaves[len(signature.inputs) :], scalar_parameters(function), strict=True
        )
        given = _leaves(signature, inputs)  # A formula may take an input, such as a label, by name.
        defaults = {leaf: value for leaf, value in values if leaf not in given}
        arrays = _leaves(signature, [*inputs, *self.arrays]) - {*formula.squeezed.arguments}
        _check_arrays(formula, _leaves(signature, self.arrays))
        fixed = _leaves(signature, self._fixed_names(function))
        held = {leaf: value for leaf, value in defaults.items() if leaf in fixed}
        varying = formula.row_operands & arrays
        first = Routine.forward(
            name, _holding(program.forward(formula, varying), held), defaults, arrays
        )
        if not self.backward:
            return [first]
        wanted = _leaves(signature, [*signature.inputs, *self.wrt])
        positions = [i for i, leaf in enumerate(signature.leaves) if leaf in wanted]
        second = program.backward(formula, positions, range(len(formula.results)), varying)
        return [first, first.backward(_holding(second, held))]

    def _configured(self, function: Activation) -> Activation:
        """Give the function its fixed values, and switch on options such as softmax's `bias`."""
        options = function.family.signature.defaults
        asked = [name for name in (*self.arrays, *self.wrt) if name in options]
        absent = {name: True for name in asked if options[name] is None}
        given = {name: value for name, value in self.values.items() if name in options}
        function = function.with_defaults(**absent, **given)
        if missing := set(asked) - function.formula.signature.defaults.keys():
            raise ValueError(f"{function.name}'s {min(missing)} is always compiled in")
        return function

    def _fixed_names(self, function: Activation) -> set[str]:
        """A parameter that only some values bring in, as softmax's `scale`, is always fixed."""
        names, usual = (
            function.formula.signature.defaults,
            function.origin.formula.signature.defaults,
        )
        chosen = {
            name for name in names if self.fix_all or name in self.values or name not in usual
        }
        return chosen - {*self.arrays, *self.wrt}


def _leaves(signature: Signature, names: Iterable[str]) -> set[Expr]:
    """Return the leaves of those of `names` that the signature has."""
    own = [name for name in names if name in signature.symbols]
    return {signature.leaves[i] for name in own for i in signature.positions(name)}


def _check_arrays(formula: Formula, arrays: set[Expr]) -> None:
    """Refuse an array where the formula needs one value for a row, as it does of a label."""
    without_axis = for_kernels([formula.results[j] for j in formula.squeezed.results])
    outside_reductions = ordered(without_axis, needs=lambda x: () if x.op in REDUCTIONS else x.args)
    if single := arrays & {*formula.squeezed.arguments, *outside_reductions}:
        raise ValueError(f"{formula.name} takes one {single.pop().attr} for a row, not an array")


def _holding(whole: Program, held: Mapping[Expr, float]) -> Program:
    """Compile in the parameters that `held` has values for."""
    kept = tuple(leaf for leaf in whole.arguments if leaf not in held)
    places = {leaf: i for i, leaf in enumerate(kept)}
    summed = {j: places[whole.arguments[i]] for j, i in whole.gradient_of.items()}
    return replace(whole, arguments=kept, gradient_of=summed, fixed=held)
