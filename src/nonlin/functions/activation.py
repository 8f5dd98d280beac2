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
from nonlin.functions.dispatch import adapter_for
from nonlin.functions.elementwise import Elementwise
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
        self._overrides: dict[str, Any] = {}
        self._origin = self  # the activation that has the formula's own defaults
        self._variants: dict[Hashable, Variants] = {}
        self._forward, self._backward, self._from_output = PlainCalls(), PlainCalls(), PlainCalls()

    def __call__(self, x: Any, /, *more: Any, out: Any = None, **parameters: Any) -> Any:
        """The value at `x`. Further inputs, then parameters, may follow by position."""
        if type(x) is np.ndarray and not parameters:
            plain = self._forward
            y = plain.run(plain.plans, out, x, *more) if more else plain.run(plain.plans, out, x)
            if y is not None:
                return y
        inputs, given = self.formula.signature.split((x, *more), parameters)
        if any(isinstance(value, Expr) for value in (*inputs, *given.values())):
            return self.formula(*inputs, **{**self._overrides, **given})
        return self._run(self._forward, inputs, given, out, program.forward)[0]

    @cached_property
    def grad(self) -> Activation:
        """The derivative, which is an activation too."""
        if self._origin is not self:
            return self._origin.grad.with_defaults(**self._overrides)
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
        if type(x) is np.ndarray and wrt is None and not parameters:
            plain = self._backward
            if (dx := plain.run(plain.plans, out, x, *more)) is not None:
                return dx
        signature = self.formula.signature
        if "dy" in parameters and "dy" not in signature.defaults:
            more = (*more, parameters.pop("dy"))
        inputs, given = signature.split((x, *more), parameters, ["dy"])
        if wrt is None and len(signature.inputs) == 1:
            return self._run(self._backward, inputs, given, out, program.backward, (0,))[0]
        names = (wrt,) if isinstance(wrt, str) else signature.inputs if wrt is None else tuple(wrt)
        gradients = self._gradients(inputs, given, names, out)
        return gradients[0] if isinstance(wrt, str) else gradients

    def backward_from_output(
        self, y: Any, dy: Any, /, *more: Any, out: Any = None, **parameters: Any
    ) -> Any:
        """dy·f'(x) from y = f(x), for when x was overwritten. Only as good as the rounded y."""
        if type(y) is np.ndarray and not more and not parameters:
            plain = self._from_output
            if (dx := plain.run(plain.plans, out, y, dy)) is not None:
                return dx
        build = program.backward_from_output
        self._variants_of(build)
        inputs, given = self.formula.signature.split((y, dy, *more), parameters, ["dy"])
        self._check(self.formula.output_requires, {**self._overrides, **given})
        return self._run(self._from_output, inputs, given, out, build)[0]

    @property
    def defaults(self) -> dict[str, Any]:
        """Each parameter's value when a call gives none."""
        return {**self.formula.signature.defaults, **self._overrides}

    def with_defaults(self, **parameters: Any) -> Activation:
        """The same function with other defaults. It shares this one's kernels."""
        if not parameters:
            return self
        self.formula.signature.check_names(parameters)
        overrides = self._checked(parameters, always=True)
        recipe = (partial(Activation.with_defaults, **overrides), (self._origin,))
        other = Activation(self.formula, recipe)
        other._origin, other._variants, other._overrides = self._origin, self._variants, overrides
        return other

    def operation(
        self, parameters: Mapping[str, Any], build: Callable[..., Program], *options: Hashable
    ) -> tuple[Elementwise, Sequence[Any]]:
        """The operation for `build(formula, *options)`, and the parameters that end its arguments."""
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
        if not given:
            plain.learn(operation, values, inputs)
        return results

    def _gradients(
        self, inputs: Sequence[Any], given: Mapping[str, Any], names: Sequence[str], out: Any
    ) -> tuple[Any, ...]:
        """A vector parameter has a leaf for each coefficient, so its gradients are stacked."""
        signature = self.formula.signature
        if not names:
            raise ValueError("wrt must name at least one argument")
        groups = [signature.positions(name) for name in names]
        vectors = [isinstance(signature.defaults.get(name), tuple) for name in names]
        outs = out if isinstance(out, tuple) else () if out is None else (out,)
        if len(outs) > len(names):
            raise ValueError(f"out holds {len(outs)} arrays, for {len(names)} gradients")
        leaf_outs: list[Any] = []
        for target, group, vector in zip(outs, groups, vectors, strict=False):
            leaf_outs += arrays.unstack(target, len(group)) if vector else [target]
        if len(set(names)) < len(names):
            raise ValueError(f"wrt names an argument twice: {names}")
        wrt = tuple(position for group in groups for position in group)
        operation, values = self.operation(given, program.backward, wrt)
        results = iter(operation(*inputs, *values, out=tuple(leaf_outs)))
        gradients = []
        for i, (group, vector) in enumerate(zip(groups, vectors, strict=True)):
            parts = [next(results) for _ in group]
            given_out = outs[i] if i < len(outs) else None
            gradients.append(given_out if given_out is not None else _stack(parts, vector))
        return tuple(gradients)

    def _checked(self, given: Mapping[str, Any], *, always: bool = False) -> dict[str, Any]:
        if not given:
            return self._overrides
        parameters = {**self._overrides, **given}
        if always or self.formula.requires:
            self.formula.signature.flatten(parameters)
            for name, value in given.items():
                if not adapter_for(value if isinstance(value, tuple) else [value]):
                    arrays.as_operand(name, value)
            self._check(self.formula.requires, parameters)
        return parameters

    def _check(self, requirement: Requirement | None, parameters: Mapping[str, Any]) -> None:
        if requirement:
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


def _stack(parts: Sequence[Any], vector: bool) -> Any:
    if not vector:
        return parts[0]
    adapter = adapter_for(parts)
    return adapter.stack(parts) if adapter else np.stack(np.broadcast_arrays(*parts))
