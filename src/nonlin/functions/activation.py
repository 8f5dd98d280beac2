"""An elementwise activation: its value, its derivatives and its backward pass."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from nonlin.engine import arrays
from nonlin.engine.call_cache import Call, CallCache, cached_call, cached_method
from nonlin.engine.dispatch import adapter_for, is_symbolic
from nonlin.engine.elementwise import Elementwise
from nonlin.engine.gradients import Gradients
from nonlin.engine.variants import Variants
from nonlin.expr import program
from nonlin.expr.formula import Formula, Requirement
from nonlin.expr.graph import Expr, FormulaError
from nonlin.expr.program import Program

# A function and the arguments with which it makes an activation again, after pickling.
Recipe = tuple[Callable[..., Any], tuple[Any, ...]]


class Activation(CallCache):
    """A formula that runs on arrays. Make one with `nonlin.activation` or `nonlin.get`."""

    def __init__(self, formula: Formula, recipe: Recipe) -> None:
        super().__init__()
        self.formula, self._recipe = formula, recipe
        self.name = self.__name__ = formula.name
        self.__doc__ = formula.doc
        self.kind = "elementwise" if len(formula.signature.inputs) == 1 else "gated"
        self.overrides: dict[str, Any] = {}
        self._origin: Activation | None = None
        self.derived: dict[str, Activation] = {}  # others made from this one, so they compile once
        self._variants: dict[Hashable, Variants] = {}
        self._backward, self._backward_from_output = CallCache(), CallCache()

    @cached_call
    def __call__(self, x: Any, /, *more: Any, out: Any = None, **parameters: Any) -> Any:
        """The value at `x`. Further inputs, then parameters, may follow by position."""
        inputs, given = self.formula.signature.split((x, *more), parameters)
        if any(isinstance(value, Expr) for value in (*inputs, *given.values())):
            if out is not None:
                raise FormulaError(f"a formula cannot use out=: write y = {self.name}(...)")
            return self.formula(*inputs, **{**self.overrides, **given})
        operation, values = self.operation(given, program.forward)
        return Call(operation, (*inputs, *values), out, repeatable=self.is_repeatable(values))

    @cached_property
    def grad(self) -> Activation:
        """The derivative, which is an activation too."""
        if self.origin is not self:
            return self.origin.grad.with_defaults(**self.overrides)
        return Activation(self.formula.differentiated(), (getattr, (self, "grad")))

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
        """`backward(x, dy)` is dy·f'(x), in one pass. With several inputs it gives a tuple.

        `wrt` names the inputs and parameters to differentiate by: one name for an array, a tuple
        for a tuple. A gradient has its argument's shape. `out` is an array for the first gradient,
        or a tuple with an array or None for each.
        """
        signature = self.formula.signature
        if "dy" in parameters and "dy" not in signature.defaults:
            more = (*more, parameters.pop("dy"))
        inputs, given = signature.split((x, *more), parameters, ["dy"])
        if wrt is not None:
            wanted = Gradients(signature, wrt)
            operation, values = self.operation(given, program.backward, wanted.positions)
            return wanted.call(operation, (*inputs, *values), out, self.is_repeatable(values))
        count = len(signature.inputs)
        operation, values = self.operation(given, program.backward, tuple(range(count)))
        return Call(operation, (*inputs, *values), out, count == 1, self.is_repeatable(values))

    @cached_method
    def backward_from_output(
        self, y: Any, dy: Any, /, *more: Any, out: Any = None, **parameters: Any
    ) -> Any:
        """dy·f'(x) from y = f(x), for when x was overwritten. Only as good as the rounded y."""
        self._variants_of(program.backward_from_output)  # says first if there is none
        inputs, given = self.formula.signature.split((y, dy, *more), parameters, ["dy"])
        operation, values = self.operation(given, program.backward_from_output)
        self._check(self.formula.output_requires, {**self.overrides, **given})
        repeatable = self.is_repeatable(values, self.formula.output_requires)
        return Call(operation, (*inputs, *values), out, repeatable=repeatable)

    @property
    def origin(self) -> Activation:
        """The activation that has the formula's own defaults."""
        return self._origin or self

    @property
    def defaults(self) -> dict[str, Any]:
        """Each parameter's value when a call gives none."""
        return {**self.formula.signature.defaults, **self.overrides}

    def with_defaults(self, **parameters: Any) -> Activation:
        """The same function with other defaults. It shares this one's kernels."""
        if not parameters:
            return self
        overrides = self._checked(parameters, always=True)
        recipe = (partial(Activation.with_defaults, **overrides), (self.origin,))
        other = Activation(self.formula, recipe)
        other._origin, other._variants, other.overrides = self.origin, self._variants, overrides
        return other

    def operation(
        self, parameters: Mapping[str, Any], build: Callable[..., Program], *options: Hashable
    ) -> tuple[Elementwise, Sequence[Any]]:
        """The operation for `build(formula, *options)`, and the parameters that it takes last."""
        return self._variants_of(build, *options).select(self._checked(parameters))

    def _variants_of(self, build: Callable[..., Program], *options: Hashable) -> Variants:
        key = (build, *options)
        if key not in self._variants:
            self._variants.setdefault(key, Variants(self.formula, build(self.formula, *options)))
        return self._variants[key]

    def is_repeatable(self, values: Sequence[Any], also: Requirement | None = None) -> bool:
        """Not if a requirement reads an array among the parameters, or if a default is one."""
        if self.formula.requires or also:
            return _are_numbers(values)
        return not self.overrides or _are_numbers(self.formula.signature.flatten(self.overrides))

    def _checked(self, given: Mapping[str, Any], *, always: bool = False) -> dict[str, Any]:
        if not given:
            return self.overrides
        self.formula.signature.check_names(given)
        parameters = {**self.overrides, **given}
        if always or self.formula.requires:
            self.formula.signature.flatten(parameters)
            for name, value in given.items():
                if not adapter_for(value if isinstance(value, tuple) else [value]):
                    arrays.as_operand(name, value)
            self._check(self.formula.requires, parameters)
        return parameters

    def _check(self, requirement: Requirement | None, parameters: Mapping[str, Any]) -> None:
        if requirement and not is_symbolic(parameters.values()):
            requirement.check(self.name, {**self.formula.signature.defaults, **parameters})

    def __reduce__(self) -> Recipe:
        return self._recipe

    def __copy__(self) -> Activation:
        return self

    def __deepcopy__(self, _: object) -> Activation:
        return self

    @property
    def __signature__(self) -> inspect.Signature:
        make = inspect.Parameter
        inputs = [make(name, make.POSITIONAL_ONLY) for name in self.formula.signature.inputs]
        rest = [make(n, make.POSITIONAL_OR_KEYWORD, default=v) for n, v in self.defaults.items()]
        return inspect.Signature([*inputs, *rest, make("out", make.KEYWORD_ONLY, default=None)])

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={value!r}" for name, value in self.defaults.items())
        return f"<activation {self.name}{f'({parameters})' if parameters else ''}>"


def _are_numbers(values: Sequence[Any]) -> bool:
    return {float, int}.issuperset(map(type, values))
