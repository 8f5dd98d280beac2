"""An elementwise activation: its value, its derivatives and its backward pass."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from nonlin.expr import program
from nonlin.expr.formula import Formula, Requirement
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program
from nonlin.functions import arrays
from nonlin.functions.dispatch import adapter_for, compilable, is_symbolic
from nonlin.functions.elementwise import Elementwise
from nonlin.functions.gradients import Gradients
from nonlin.functions.variants import PlainCalls, Variants

# A function and the arguments with which it makes an activation again, after pickling.
Recipe = tuple[Callable[..., Any], tuple[Any, ...]]


class Activation:
    """A formula that runs on arrays. Make one with `nonlin.activation` or `nonlin.get`."""

    def __init__(self, formula: Formula, recipe: Recipe) -> None:
        self.formula, self._recipe = formula, recipe
        self.name = self.__name__ = formula.name
        self.__doc__ = formula.doc
        self.kind = "elementwise" if len(formula.signature.inputs) == 1 else "gated"
        self.overrides: dict[str, Any] = {}
        self.origin = self  # the activation that has the formula's own defaults
        self.derived: dict[str, Activation] = {}  # others made from this one, so they compile once
        self._variants: dict[Hashable, Variants] = {}
        self._forward, self._backward, self._from_output = PlainCalls(), PlainCalls(), PlainCalls()

    def __call__(self, x: Any, /, *more: Any, out: Any = None, **parameters: Any) -> Any:
        """The value at `x`. Further inputs, then parameters, may follow by position."""
        if type(x) is np.ndarray:
            plain = self._forward
            if more or parameters:
                y = plain.run_with(parameters, out, x, *more)
            else:
                y = plain.run(plain.plans, out, x)
            if y is not None:
                return y
        return self._value((x, *more), parameters, out)

    @compilable
    def _value(self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Any:
        inputs, given = self.formula.signature.split(args, kwargs)
        if any(isinstance(value, Expr) for value in (*inputs, *given.values())):
            return self.formula(*inputs, **{**self.overrides, **given})
        return self._run(self._forward, inputs, given, out, program.forward)[0]

    @cached_property
    def grad(self) -> Activation:
        """The derivative, which is an activation too."""
        if self.origin is not self:
            return self.origin.grad.with_defaults(**self.overrides)
        return Activation(self.formula.differentiated(), (getattr, (self, "grad")))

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
        if type(x) is np.ndarray and wrt is None:
            dx = self._backward.run_with(parameters, out, x, *more)
            if dx is not None:
                return dx
        if "dy" in parameters and "dy" not in self.formula.signature.defaults:
            more = (*more, parameters.pop("dy"))
        return self._gradients((x, *more), parameters, wrt, out)

    @compilable
    def _gradients(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        wrt: str | Sequence[str] | None,
        out: Any,
    ) -> Any:
        signature = self.formula.signature
        inputs, given = signature.split(args, kwargs, ["dy"])
        if wrt is None and len(signature.inputs) == 1:
            return self._run(self._backward, inputs, given, out, program.backward, (0,))[0]
        wanted = Gradients(signature, signature.inputs if wrt is None else wrt)
        operation, values = self.operation(given, program.backward, wanted.positions)
        return wanted.run(operation, (*inputs, *values), out)

    def backward_from_output(
        self, y: Any, dy: Any, /, *more: Any, out: Any = None, **parameters: Any
    ) -> Any:
        """dy·f'(x) from y = f(x), for when x was overwritten. Only as good as the rounded y."""
        if type(y) is np.ndarray and not more:
            dx = self._from_output.run_with(parameters, out, y, dy)
            if dx is not None:
                return dx
        return self._gradient_from_output((y, dy, *more), parameters, out)

    @compilable
    def _gradient_from_output(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any
    ) -> Any:
        build = program.backward_from_output
        self._variants_of(build)  # says first if there is none
        inputs, given = self.formula.signature.split(args, kwargs, ["dy"])
        self._check(self.formula.output_requires, {**self.overrides, **given})
        return self._run(self._from_output, inputs, given, out, build)[0]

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
        other.origin, other._variants, other.overrides = self.origin, self._variants, overrides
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

    def _run(
        self,
        plain: PlainCalls,
        inputs: Sequence[Any],
        given: Mapping[str, Any],
        out: Any,
        build: Callable[..., Program],
        *options: Hashable,
    ) -> tuple[Any, ...]:
        operation, values = self.operation(given, build, *options)
        results = operation(*inputs, *values, out=out)
        plain.learn(operation, given, values, inputs)
        return results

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
