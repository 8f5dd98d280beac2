"""A formula: a traced function that can be differentiated, and called from other formulas."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, overload

import numpy as np

from nonlin.expr import ops, tracing
from nonlin.expr.derivatives import derivative
from nonlin.expr.graph import BEFORE_NEW_NODE, Expr, FormulaError, lift, node
from nonlin.expr.signature import Signature
from nonlin.expr.walk import ordered, substitute

MAX_OPERATIONS = 5_000
MAX_ARGUMENTS = 64
_MAX_TRACED = 10 * MAX_OPERATIONS  # a formula may make nodes that its result does not need

Function = Callable[..., Any]


@dataclass(frozen=True)
class Requirement:
    """A condition on parameters. `holds` takes those that it names."""

    text: str
    holds: Function

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.holds).parameters)

    def check(self, owner: str, parameters: Mapping[str, Any]) -> None:
        values = [parameters[name] for name in self.names]
        if any(isinstance(value, Expr) for value in values):
            return
        try:
            met = self.holds(*(np.asarray(v) if isinstance(v, list | tuple) else v for v in values))
        except ValueError as error:
            raise ValueError(
                f"{owner} cannot compare {' and '.join(self.names)}: {error}"
            ) from None
        if not (met if isinstance(met, bool) else met.all()):
            raise ValueError(f"{owner} needs {self.text}")


@dataclass(frozen=True, eq=False)
class Formula:
    signature: Signature
    body: Expr
    doc: str = ""
    given_slopes: tuple[Expr, ...] = ()  # by the first leaves, in place of the symbolic ones
    slope_from_output: Expr | None = None  # here the input's leaf stands for the output
    requires: Requirement | None = None
    output_requires: Requirement | None = None
    well_conditioned: bool = False  # nothing in the body cancels; its slopes still may
    _slopes: dict[int, Expr] = field(default_factory=dict, init=False, repr=False)

    @property
    def name(self) -> str:
        return self.signature.name

    @cached_property
    def operations(self) -> int:
        return _operations([self.body, *self.given_slopes])

    def __call__(self, *args: Any, **kwargs: Any) -> Expr:
        inputs, given = self.signature.split(args, kwargs)
        if self.requires:
            self.requires.check(self.name, {**self.signature.defaults, **given})
        return self.apply([lift(x) for x in (*inputs, *self.signature.flatten(given))])

    def apply(self, args: Sequence[Expr]) -> Expr:
        """The value at one expression for each leaf."""
        return node("call", *args, attr=self) if self.given_slopes else self.expand(args)

    def expand(self, args: Sequence[Expr]) -> Expr:
        return self._at(self.body, args)

    def slope(self, index: int, args: Sequence[Expr]) -> Expr:
        """The partial derivative by leaf `index`, at `args`."""
        if index < len(self.given_slopes):
            return self._at(self.given_slopes[index], args)
        if index not in self._slopes:
            self._slopes[index] = derivative(self.body, self.signature.leaves[index])
        return self._at(self._slopes[index], args)

    def differentiated(self) -> Formula:
        """The derivative of a formula with one input."""
        if len(self.signature.inputs) > 1:
            raise TypeError(f"{self.name} has several inputs, so it has no .grad: use .backward")
        leaves = self.signature.leaves
        return Formula(
            replace(self.signature, name=f"{self.name}.grad"),
            ops.keep_nan(self.slope(0, leaves), leaves[:1]),
            f"The derivative of {self.name}.",
            requires=self.requires,
        )

    def _at(self, expr: Expr, args: Sequence[Expr]) -> Expr:
        return substitute(expr, dict(zip(self.signature.leaves, args, strict=True)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the requirements, which only built-ins have. Their activations pickle by name."""
        parts = (getattr(self, part.name) for part in fields(self) if part.init)
        return Formula, tuple(None if isinstance(x, Requirement) else x for x in parts)


@overload
def formula(function: Function, /, **options: Any) -> Formula: ...
@overload
def formula(**options: Any) -> Callable[[Function], Formula]: ...
def formula(
    function: Function | None = None, /, **options: Any
) -> Formula | Callable[[Function], Formula]:
    """`trace` as a decorator, with or without options."""
    return trace(function, **options) if function else partial(trace, **options)


def trace(
    function: Function,
    *,
    grad: Function | None = None,
    grad_from_output: Function | None = None,
    requires: Requirement | None = None,
    output_requires: Requirement | None = None,
) -> Formula:
    """Run a NumPy function once, on symbols, and record what it does."""
    signature = Signature.of(function)
    inputs = len(signature.inputs)
    if len(signature.leaves) > MAX_ARGUMENTS:
        raise FormulaError(f"{signature.name} has over {MAX_ARGUMENTS} arguments and coefficients")
    if grad_from_output and inputs > 1:
        raise FormulaError("grad_from_output needs a formula with one input")
    return Formula(
        signature,
        _record(function, signature, 1)[0],
        inspect.getdoc(function) or "",
        _record(grad, signature, inputs) if grad else (),
        _record(grad_from_output, signature, 1)[0] if grad_from_output else None,
        requires,
        output_requires,
    )


def _record(function: Function, signature: Signature, count: int) -> tuple[Expr, ...]:
    """The `count` results of `function`, when it is called on the signature's symbols."""
    args, kwargs = signature.symbols_for(function)
    too_large = FormulaError(f"{signature.name} has over {MAX_OPERATIONS} operations")
    with _stopping_a_long_trace(too_large):
        returned = tracing.run(function, args, kwargs)
    results = returned if isinstance(returned, tuple) else (returned,)
    if len(results) != count or returned is None:
        wanted = "one value" if count == 1 else f"{count} slopes, one for each input"
        raise FormulaError(f"{getattr(function, '__name__', signature.name)} must return {wanted}")
    roots = tuple(lift(result) for result in results)
    if _operations(roots) > MAX_OPERATIONS:
        raise too_large
    return roots


def _operations(roots: Sequence[Expr]) -> int:
    """Those of the formulas that are called count at each call."""
    return sum(expr.attr.operations if expr.op == "call" else 1 for expr in ordered(roots))


@contextmanager
def _stopping_a_long_trace(error: FormulaError) -> Iterator[None]:
    made = itertools.count()

    def watch() -> None:
        if next(made) > _MAX_TRACED:
            raise error

    token = BEFORE_NEW_NODE.set(watch)
    try:
        yield
    finally:
        BEFORE_NEW_NODE.reset(token)
