"""A formula: a traced function that can be differentiated, and called from other formulas."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any, overload

import numpy as np

from nonlin.caching import cached_on_owner
from nonlin.expr import ops, tracing
from nonlin.expr.autodiff import Rule, for_kernels
from nonlin.expr.derivatives import derivative
from nonlin.expr.graph import BEFORE_NEW_NODE, Expr, FormulaError, lift, node
from nonlin.expr.keepdims import Squeezed, squeezed
from nonlin.expr.passes import Passes
from nonlin.expr.reductions import REDUCTIONS, reads_rows
from nonlin.expr.signature import Signature
from nonlin.expr.walk import fold, ordered, rebuilt, substitute
from nonlin.pickling import Recipe, recipe

MAX_OPERATIONS = 5_000
MAX_ARGUMENTS = 64
_MAX_TRACED = 10 * MAX_OPERATIONS  # A formula may make nodes that its result does not need.

Function = Callable[..., Any]


class _NoDerivativeError(TypeError, AttributeError):
    """Also an AttributeError, so that `hasattr(function, "grad")` gives an answer."""


@dataclass(frozen=True)
class Requirement:
    """A condition on a formula's parameters. `holds` takes the parameters that it names."""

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
    """A traced function. Pickles hold its fields in this order, so a new field goes last."""

    signature: Signature

    body: Expr
    """The first result."""

    doc: str = ""

    given_slopes: tuple[Expr | None, ...] = ()
    """Slopes by the first leaves, which stand in for the derived ones. None gives no slope."""

    slope_from_output: Expr | None = None
    """The slope, as an expression in which the input's leaf stands for the output."""

    requires: Requirement | None = None
    output_requires: Requirement | None = None

    well_conditioned: bool = False
    """Whether nothing in the body cancels. Its slopes still may."""

    further_results: tuple[Expr, ...] = ()

    refused_slopes: tuple[int, ...] = ()
    """The leaves that move a hard step in a way which the given surrogate does not decide."""

    rule: Rule | None = None
    may_flush: bool = False

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def results(self) -> tuple[Expr, ...]:
        return (self.body, *self.further_results)

    @cached_property
    def operations(self) -> int:
        return _operations([*self.results, *(x for x in self.given_slopes if x is not None)])

    @cached_property
    def reads_rows(self) -> bool:
        """Whether this is a row formula."""
        return reads_rows(for_kernels(self.results))

    @cached_property
    def squeezed(self) -> Squeezed:
        return squeezed(self.name, self.results)

    @cached_property
    def is_one_to_one(self) -> bool:
        """Whether it maps one input to one result of the same shape."""
        (result, *more), (x, *others) = for_kernels(self.results), self.signature.inputs
        return not (more or others) and result not in Passes.of([result], {ops.input(x)}).per_row

    @cached_property
    def row_operands(self) -> frozenset[Expr]:
        """The arguments that meet a reduction's result directly, as a norm's `eps` does.

        They are usually constant along a row. If one is not, then neither is what it meets, and the
        call needs a program of its own.
        """
        shared = Passes.of(for_kernels(self.results), {self.signature.leaves[0]}).per_row
        below = ordered(shared, needs=lambda x: () if x.op in REDUCTIONS else x.args)
        return frozenset(below) & frozenset(self.signature.leaves)

    def __call__(self, *args: Any, **kwargs: Any) -> Expr:
        """Call this formula on symbols, and return its first result."""
        return self.call(args, kwargs)[0]

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Expr, ...]:
        """Call this formula on symbols, and return all of its results."""
        inputs, given = self.signature.split(args, kwargs)
        if self.requires:
            self.requires.check(self.name, {**self.signature.defaults, **given})
        return self.outputs([lift(x) for x in (*inputs, *self.signature.flatten(given))])

    def outputs(self, args: Sequence[Expr]) -> tuple[Expr, ...]:
        """Return every result, given an expression for each leaf."""
        if self.given_slopes or self.rule:
            return (node("call", *args, attr=self),)
        bound = dict(zip(self.signature.leaves, args, strict=True))
        return tuple(fold(self.results, rebuilt, bound))

    def apply(self, args: Sequence[Expr]) -> Expr:
        """Return the first result, given an expression for each leaf."""
        return self.outputs(args)[0]

    def expand(self, args: Sequence[Expr]) -> Expr:
        """Return the body at `args`, which has lost any given slopes and rule."""
        return self._at(self.body, args)

    def slope(self, index: int, args: Sequence[Expr]) -> Expr:
        """Return an elementwise formula's partial derivative by leaf `index`, at `args`."""
        return self._at(self._slope(index), args)

    @cached_on_owner
    def _slope(self, index: int) -> Expr:
        leaf = self.signature.leaves[index]
        if index in self.refused_slopes:
            first, name = self.signature.inputs[0], leaf.attr.partition("[")[0]
            raise ValueError(
                f"{self.name} has a surrogate slope, from which its slope by {name} does not "
                f'follow: give both, as in grad={{"{first}": ..., "{name}": ...}}'
            )
        given = self.given_slopes[index] if index < len(self.given_slopes) else None
        return derivative(self.body, leaf) if given is None else given

    def differentiated(self) -> Formula:
        """Return the derivative of an elementwise formula with one input and one result."""
        if self.reads_rows or not self.is_one_to_one:
            why = "works along rows" if self.reads_rows else "has several inputs or results"
            raise _NoDerivativeError(f"{self.name} {why}, so it has no .grad: use .backward")
        leaves = self.signature.leaves
        return Formula(
            replace(self.signature, name=f"{self.name}.grad"),
            ops.keep_nan(self.slope(0, leaves), leaves[:1]),
            f"The derivative of {self.name}.",
            requires=self.requires,
        )

    def _at(self, expr: Expr, args: Sequence[Expr]) -> Expr:
        return substitute(expr, dict(zip(self.signature.leaves, args, strict=True)))

    def __reduce__(self) -> Recipe:
        """Leaves out the requirements. Only built-ins have them, and those are pickled by name."""
        signature, *rest = (getattr(self, part.name) for part in fields(self))
        plain = [None if isinstance(x, Requirement) else x for x in rest]
        plain = [tuple(x) if isinstance(x, Rule) else x for x in plain]
        defaults = tuple(signature.defaults.items())
        return recipe("formula", signature.name, signature.inputs, defaults, *plain)


@lru_cache(maxsize=64)
def restored(name: str, inputs: tuple[str, ...], defaults: Any, *rest: Any) -> Formula:
    """Unpickle a formula. Equal pickles give one object, whose kernels then compile only once."""
    found = Formula(Signature(name, inputs, dict(defaults)), *rest)
    return replace(found, rule=Rule(*found.rule)) if found.rule else found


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
    grad: Function | Mapping[str, Function] | None = None,
    grad_from_output: Function | None = None,
    requires: Requirement | None = None,
    output_requires: Requirement | None = None,
    static: Mapping[str, Any] | None = None,
) -> Formula:
    """Run a NumPy function once, on symbols, and record what it does.

    `static` gives plain Python values to some arguments, which then are no part of the formula.
    """
    signature = Signature.of(function, static or ())
    if len(signature.leaves) > MAX_ARGUMENTS:
        raise FormulaError(f"{signature.name} has over {MAX_ARGUMENTS} arguments and coefficients")
    record = partial(_record, signature, static or {})
    body, *further = record(function, None)
    traced = Formula(
        signature,
        body,
        inspect.getdoc(function) or "",
        requires=requires,
        output_requires=output_requires,
        further_results=tuple(further),
    )
    _ = traced.squeezed  # A missing keepdims is refused now, and not at the first call.
    if not (grad or grad_from_output):
        return traced
    if further or traced.reads_rows:
        raise FormulaError(
            f"grad needs an elementwise formula with one result, which {signature.name} is not: "
            "write that step as an activation of its own, and call it from this one"
        )
    if grad_from_output and len(signature.inputs) > 1:
        raise FormulaError("grad_from_output needs a formula with one input")
    slopes = _given_slopes(signature, grad, record) if grad else ()
    from_output = record(grad_from_output, 1) if grad_from_output else (None,)
    if reads_rows(for_kernels([x for x in (*slopes, *from_output) if x is not None])):
        raise FormulaError(f"a slope of {signature.name} cannot use a reduction")
    return replace(traced, given_slopes=slopes, slope_from_output=from_output[0])


def _given_slopes(
    signature: Signature,
    grad: Function | Mapping[str, Function],
    record: Callable[[Function, int], tuple[Expr, ...]],
) -> tuple[Expr | None, ...]:
    if not isinstance(grad, Mapping):
        return record(grad, len(signature.inputs))
    slopes: dict[int, Expr] = {}
    for name, function in grad.items():
        if name not in signature.symbols or not callable(function):
            known = ", ".join(signature.symbols)
            raise FormulaError(f"grad maps arguments ({known}) to functions, not {name!r}")
        positions = signature.positions(name)
        slopes.update(zip(positions, record(function, len(positions)), strict=True))
    return tuple(map(slopes.get, range(len(signature.leaves))))


def _record(
    signature: Signature, static: Mapping[str, Any], function: Function, count: int | None
) -> tuple[Expr, ...]:
    """Call `function` on the signature's symbols. It must give `count` results, if that is set."""
    args, kwargs = signature.symbols_for(function, static)
    too_large = FormulaError(f"{signature.name} has over {MAX_OPERATIONS} operations")
    with _stopping_a_long_trace(too_large):
        returned = tracing.run(function, args, kwargs)
    results = returned if isinstance(returned, tuple) else (returned,)
    if (
        returned is None
        or not 0 < len(results) <= MAX_ARGUMENTS
        or count not in (None, len(results))
    ):
        wanted = {None: "a value, or a tuple of values", 1: "one value"}
        what = wanted.get(count, f"{count} slopes, one for each input or coefficient")
        raise FormulaError(f"{getattr(function, '__name__', signature.name)} must return {what}")
    roots = tuple(lift(result) for result in results)
    if _operations(roots) > MAX_OPERATIONS:
        raise too_large
    return roots


def _operations(roots: Sequence[Expr]) -> int:
    """Count the nodes under `roots`. A formula that is called counts anew at each call."""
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
