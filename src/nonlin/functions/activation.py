"""An activation: a formula that runs on arrays, with its derivatives and its backward pass."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nonlin.engine import arrays
from nonlin.engine.cached_call import Step
from nonlin.engine.call_cache import Call, CallCache, cached_call, cached_method
from nonlin.engine.dispatch import adapter_for, is_symbolic
from nonlin.engine.gradients import Gradients
from nonlin.engine.ranges import narrowed_arrays
from nonlin.engine.rows import operation_for, row_axes
from nonlin.engine.variants import variants
from nonlin.expr import program
from nonlin.expr.axes import require_last_axis
from nonlin.expr.formula import Formula, Requirement
from nonlin.expr.graph import Expr, FormulaError, lift
from nonlin.expr.program import Program
from nonlin.functions.configurable import refuse_setting
from nonlin.functions.family import Family, Member, Single
from nonlin.pickling import Recipe, recipe


class _Bound(NamedTuple):
    """A call whose formula and rows are known."""

    member: Member
    axes: tuple[int, ...] | None
    varying: frozenset[Expr]
    requires: Sequence[Requirement] | None
    guards: Sequence[Step] = ()
    constants: Sequence[Any] = ()

    def call(
        self,
        out: Any,
        single: bool,
        cotangents: Sequence[Any],
        build: Callable[..., Program],
        *options: Hashable,
    ) -> Call:
        formula, inputs, parameters, repeatable = self.member
        if self.varying:
            options = (*options, self.varying)
        chosen, values = variants(formula, build, *options).select(parameters)
        arguments = (*inputs, *cotangents, *values)
        if parameters and repeatable:
            repeatable = not narrowed_arrays(chosen, arguments)
        return Call(
            operation_for(chosen, self.axes),
            arguments,
            out,
            single,
            repeatable,
            self.requires,
            self.guards,
            self.constants,
        )


class Activation(CallCache):
    """A formula that runs on arrays. Make one with `nonlin.activation` or `nonlin.get`.

    Its `kind` is "axis" if it works along rows. Otherwise it is "elementwise" if it has one input
    and one result, and "gated" if it has more.
    """

    def __init__(
        self, source: Formula | Family, recipe: Recipe, overrides: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.family = Single(source) if isinstance(source, Formula) else source
        self.name = self.__name__ = self.family.signature.name
        self.__doc__, self._recipe = self.family.doc, recipe
        self.overrides = dict(overrides or {})
        self._origin: Activation | None = None
        self._backward, self._backward_from_output = CallCache(), CallCache()

    @cached_call
    def __call__(self, x: Any, /, *more: Any, out: Any = None, **parameters: Any) -> Any:
        """Return the value at `x`. Further inputs, then parameters, may follow by position."""
        inputs, given = self.family.signature.split((x, *more), parameters)
        if _has_symbols(inputs, given):
            formula, inputs, own, _ = self._in_formula(inputs, given, out)
            results = formula.call(inputs, own)
            return results if formula.further_results else results[0]
        bound = self._bind(inputs, given)
        return bound.call(out, not bound.member.formula.further_results, (), program.forward)

    @cached_method
    def backward(
        self,
        x: Any,
        /,
        *more: Any,
        wrt: str | Sequence[str] | None = None,
        out: Any = None,
        **parameters: Any,
    ) -> Any:
        """Return the gradient by x. Call it as `backward(x, dy)`, where dy is the gradient by y.

        With several inputs it takes them all before dy, and gives a tuple. With several results, dy
        is a tuple, in which None stands for zeros.

        `wrt` names the inputs and parameters to differentiate by: one name gives an array, and a
        tuple gives a tuple. A gradient has its argument's shape. `out` is an array for the first
        gradient, or a tuple with an array or None for each.
        """
        (*inputs, dy), given = self.family.signature.split((x, *more), parameters, ["dy"])
        if _has_symbols([*inputs, *(dy if type(dy) is tuple else [dy])], given):
            return _traced_backward(self._in_formula(inputs, given, out), dy, wrt)
        bound = self._bind(inputs, given)
        formula = bound.member.formula
        cotangents = _cotangents(formula, dy)
        values, results = list(cotangents.values()), tuple(cotangents)
        if wrt is None:
            wanted = tuple(range(len(formula.signature.inputs)))
            return bound.call(out, len(wanted) == 1, values, program.backward, wanted, results)
        named = Gradients(formula.signature, wrt)
        return named.stacked(
            bound.call(out, False, values, program.backward, named.positions, results)
        )

    @cached_method
    def backward_from_output(
        self, y: Any, /, *more: Any, out: Any = None, **parameters: Any
    ) -> Any:
        """Return the gradient by x from the result, as `backward_from_output(y, dy)`.

        This serves when x was overwritten. It is only as accurate as the rounded y allows.
        """
        if self.kind != "axis":
            variants(self.formula, program.backward_from_output)  # It says first if there is none.
        (*inputs, dy), given = self.family.signature.split((y, *more), parameters, ["dy"])
        bound = self._bind(inputs, given)
        formula, _, own, _ = bound.member
        call = bound.call(out, True, [dy], program.backward_from_output)
        if formula.output_requires is None:
            return call
        repeatable = _check(formula.output_requires, formula, own) and call.repeatable
        return call._replace(repeatable=repeatable, requires=None)

    @cached_property
    def grad(self) -> Activation:
        """The derivative of an elementwise activation, which is an activation too."""
        if self.formula is self.origin.formula and self.origin is not self:
            return self.origin.grad.with_defaults(**self.member.parameters)
        return Activation(
            self.formula.differentiated(), (getattr, (self, "grad")), self.member.parameters
        )

    @cached_property
    def member(self) -> Member:
        """The formula under this activation's defaults, with the parameters that those change."""
        return self.family.select((), self.overrides)

    @property
    def formula(self) -> Formula:
        return self.member.formula

    @property
    def kind(self) -> str:
        if self.origin.formula.reads_rows:
            return "axis"
        return "elementwise" if self.formula.is_one_to_one else "gated"

    @property
    def origin(self) -> Activation:
        """The activation that has the formula's own defaults."""
        return self._origin or self

    @property
    def defaults(self) -> dict[str, Any]:
        """Each parameter's value when a call gives none."""
        return {**self.family.defaults, **self.overrides}

    def with_defaults(self, **parameters: Any) -> Activation:
        """Return the same function with other defaults. It shares this one's kernels."""
        if not parameters:
            return self
        self.family.signature.check_names(parameters)
        overrides = {**self.overrides, **parameters}
        formula, _, own, _ = self.family.select_for_any_shape(overrides)
        _check_values(formula, own)
        if formula.reads_rows:
            row_axes(overrides.get("axis"), _MAX_AXES)
        other = Activation(self.family, recipe("with defaults", self.origin, overrides), overrides)
        other._origin = self.origin
        return other

    def select(self, inputs: Sequence[Any], given: Mapping[str, Any]) -> Member:
        """Pick the formula for a call that gives these parameters, and check them."""
        member = self.family.select(
            inputs, {**self.overrides, **given} if self.overrides else given
        )
        formula, _, parameters, _ = member
        if parameters:
            repeatable = _check_values(formula, parameters) if formula.requires else True
            if not (repeatable and _are_plain(self.overrides.values())):
                return member._replace(repeatable=False)
        return member

    def _bind(self, inputs: Sequence[Any], given: Mapping[str, Any]) -> _Bound:
        member = self.select(inputs, given)
        formula = member.formula
        requires = [*filter(None, [formula.requires])] if self.family.passes_floats_on else None
        if not formula.reads_rows:
            return _Bound(member, None, frozenset(), requires)
        named = zip(formula.signature.inputs, member.inputs, strict=True)
        operands = [x if hasattr(x, "ndim") else arrays.as_operand(name, x) for name, x in named]
        ndim = max(getattr(x, "ndim", 0) for x in operands)
        axes = row_axes(given.get("axis", self.defaults.get("axis", -1)), ndim)
        member = member._replace(inputs=operands)
        guards, constants = self.family.guards(member, axes), self.family.constants(member)
        return _Bound(member, axes, _varying(member, axes, ndim), requires, guards, constants)

    def _in_formula(self, inputs: Sequence[Any], given: Mapping[str, Any], out: Any) -> Member:
        """Pick the formula for a call that another formula makes while it is traced."""
        if out is not None:
            raise FormulaError(f"a formula cannot use out=: write y = {self.name}(...)")
        options = {**self.overrides, **given}
        member = self.family.select([lift(x) for x in inputs], options)
        if member.formula.reads_rows:
            require_last_axis(self.name, options.get("axis", self.defaults.get("axis", -1)))
        return member

    def __setattr__(self, name: str, value: Any) -> None:
        if "_backward_from_output" in vars(self) and name not in vars(self):
            refuse_setting(self, name, self.family.signature.defaults)
        super().__setattr__(name, value)

    def __reduce__(self) -> Recipe:
        return self._recipe

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        """An unversioned pickle of a softmax sets its defaults this way."""
        own = self.family.defaults
        changed = {name: x for name, x in state["_defaults"].items() if x != own[name]}
        other = self.origin.with_defaults(**changed)
        self.overrides, self._recipe = other.overrides, other._recipe

    def __copy__(self) -> Activation:
        return self

    def __deepcopy__(self, _: object) -> Activation:
        return self

    @property
    def __signature__(self) -> inspect.Signature:
        make, signature = inspect.Parameter, self.family.signature
        inputs = [make(name, make.POSITIONAL_ONLY) for name in signature.inputs]
        defaults = {**signature.defaults, **self.overrides}
        rest = [make(n, make.POSITIONAL_OR_KEYWORD, default=v) for n, v in defaults.items()]
        return inspect.Signature([*inputs, *rest, make("out", make.KEYWORD_ONLY, default=None)])

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={value!r}" for name, value in self.defaults.items())
        return f"<activation {self.name}{f'({parameters})' if parameters else ''}>"


_MAX_AXES = 64  # NumPy's limit


def with_defaults(activation: Activation, overrides: Mapping[str, Any]) -> Activation:
    return activation.with_defaults(**overrides)


def _has_symbols(inputs: Sequence[Any], given: Mapping[str, Any]) -> bool:
    return Expr in map(type, (*inputs, *given.values()))


def _are_plain(values: Any) -> bool:
    """Return whether none of `values` is or holds an array, whose contents could change."""
    leaves = (leaf for x in values for leaf in (x if type(x) is tuple else (x,)))
    return {float, int, bool, str, type(None)}.issuperset(map(type, leaves))


def _check_values(formula: Formula, parameters: Mapping[str, Any]) -> bool:
    """Refuse parameters that are no numbers, and then `_check` the formula's requirement."""
    formula.signature.flatten(parameters)
    for name, value in parameters.items():
        if not adapter_for(value if isinstance(value, tuple) else [value]):
            arrays.as_operand(name, value)
    return _check(formula.requires, formula, parameters)


def _check(
    requirement: Requirement | None, formula: Formula, parameters: Mapping[str, Any]
) -> bool:
    """Enforce a requirement, and return whether it read no array, so the call may be cached."""
    if requirement is None:
        return True
    given = {**formula.signature.defaults, **parameters}
    values = [given[name] for name in requirement.names]
    if not is_symbolic(values):
        requirement.check(formula.name, given)
    return _are_plain(values)


def _varying(member: Member, axes: Sequence[int], ndim: int) -> frozenset[Expr]:
    """Find those of the formula's `row_operands` whose values change along a row."""
    formula, inputs, parameters, _ = member
    if not formula.row_operands or not (parameters or inputs[1:]):
        return frozenset()
    values = (*inputs, *formula.signature.flatten(parameters))
    varying = set()
    for leaf, x in zip(formula.signature.leaves, values, strict=True):
        if leaf in formula.row_operands and leaf not in formula.squeezed.arguments:
            shape = () if type(x) is float else x.shape if hasattr(x, "shape") else np.shape(x)
            if shape and leaf in formula.squeezed.numbers:
                raise ValueError(
                    f"{leaf.attr} must be one number, because {formula.name} uses it both along "
                    "a row and after a reduction without keepdims"
                )
            if any(ndim - axis <= len(shape) and shape[axis - ndim] != 1 for axis in axes):
                varying.add(leaf)
    return frozenset(varying)


def _cotangents(formula: Formula, dy: Any) -> dict[int, Any]:
    """Map the position of each result that has a cotangent to that cotangent."""
    count = len(formula.results)
    if count == 1:
        return {0: dy}
    if not isinstance(dy, tuple | list) or len(dy) != count or all(x is None for x in dy):
        raise TypeError(
            f"{formula.name} has {count} results, so dy must be a tuple of {count} gradients, "
            "of which some may be None"
        )
    return {j: x for j, x in enumerate(dy) if x is not None}


def _traced_backward(member: Member, dy: Any, wrt: str | Sequence[str] | None) -> Any:
    """Differentiate inside another formula. That formula's own backward pass is of second order."""
    formula, inputs, parameters, _ = member
    signature, cotangents = formula.signature, _cotangents(formula, dy)
    if wrt is None:
        wrt = signature.inputs if signature.inputs[1:] else signature.inputs[0]
    wanted = Gradients(signature, wrt).positions
    if max(wanted) >= len(signature.inputs):
        raise FormulaError(
            "a formula cannot take a parameter's gradient, which is a sum over rows: "
            f"call {formula.name}.backward outside the formula"
        )
    values = [lift(x) for x in (*inputs, *signature.flatten(parameters))]
    pairs = zip(signature.leaves, values, strict=True)
    varying = formula.row_operands & {leaf for leaf, x in pairs if x.op != "const"}
    backward = program.backward(formula, wanted, tuple(cotangents), varying)
    gradients = backward.at([*inputs, *cotangents.values(), *values[len(inputs) :]])
    return gradients[0] if isinstance(wrt, str) else gradients
