"""Turns a user's NumPy function into an activation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, overload

from nonlin.expr.formula import Formula, Function, trace
from nonlin.expr.graph import Expr, FormulaError
from nonlin.expr.signature import Signature
from nonlin.functions.activation import Activation
from nonlin.functions.family import Family, Member, Single, own_parameters, with_axis
from nonlin.functions.surrogates import with_surrogate_slopes
from nonlin.pickling import Recipe, forwarding, recipe

Grad = Function | Mapping[str, Function] | None


@overload
def activation(
    function: Function,
    /,
    *,
    grad: Grad = None,
    grad_from_output: Function | None = None,
    static: str | Sequence[str] = (),
) -> Activation: ...
@overload
def activation(
    *, grad: Grad = None, grad_from_output: Function | None = None, static: str | Sequence[str] = ()
) -> Callable[[Function], Activation]: ...
def activation(
    function: Function | None = None,
    /,
    *,
    grad: Grad = None,
    grad_from_output: Function | None = None,
    static: str | Sequence[str] = (),
) -> Activation | Callable[[Function], Activation]:
    """Make an activation, with its derivatives and kernels, from a plain NumPy formula.

    Arguments without a default are inputs, and the rest are parameters. A formula that reduces over
    `axis=-1` works along rows, and its calls then take `axis`. A tuple gives several results.

    `grad` gives the slope where the derived one would cancel, or a surrogate for a hard step. It is
    a function that returns a slope for each input, or a dict from any arguments' names to such
    functions. `grad_from_output` gives the slope from y, for `backward_from_output`. These take the
    inputs first, then whichever parameters they name.

    `static` names parameters that stay plain Python values. The formula is traced once for each.

        @nl.activation
        def snake(x, alpha=1.0):
            return x + np.sin(alpha * x) ** 2 / alpha
    """
    if function is None:
        return partial(activation, grad=grad, grad_from_output=grad_from_output, static=static)
    if not callable(function):
        raise TypeError(f"activation takes a function, not {function!r}")
    declared = inspect.signature(function).parameters
    defaults = {name: x.default for name, x in declared.items() if x.default is not x.empty}
    names = tuple(
        name for name in ([static] if isinstance(static, str) else static) if name != "axis"
    )
    if unknown := set(names) - defaults.keys():
        raise FormulaError(f"static names {unknown.pop()!r}, which is no argument with a default")

    def traced(values: Mapping[str, Any]) -> Formula:
        record = partial(trace, function, grad=grad, grad_from_output=grad_from_output)
        if type(defaults.get("axis")) is int:
            along_rows = record(static={**values, "axis": -1})
            if along_rows.reads_rows:
                return along_rows
        formula = record(static=values)
        if formula.reads_rows and "axis" in formula.signature.symbols:
            raise FormulaError(f"the axis of {formula.name} must have an integer as its default")
        return with_surrogate_slopes(formula)

    fixed = {name: defaults[name] for name in names}
    first = traced(fixed)
    if not names and (not first.reads_rows or "axis" not in defaults):
        return _activation_of(first)
    signature = Signature(first.name, first.signature.inputs, defaults)
    signature = with_axis(signature, defaults.get("axis", -1)) if first.reads_rows else signature
    return _Specialisations(signature, names, {_key(fixed.values()): first}, traced).activation()


class _Specialisations(Family):
    """A user's function with static parameters, and a formula for each of their values so far."""

    def __init__(
        self,
        signature: Signature,
        static: tuple[str, ...],
        formulas: dict[Hashable, Formula],
        traced: Callable[[Mapping[str, Any]], Formula] | None = None,
    ) -> None:
        self.signature, self.doc = signature, next(iter(formulas.values())).doc
        self._static, self._formulas, self._traced = static, formulas, traced

    def activation(self) -> Activation:
        return Activation(self, recipe("static", self))

    def select(self, inputs: Sequence[Any], options: Mapping[str, Any]) -> Member:
        values = {name: options.get(name, self.signature.defaults[name]) for name in self._static}
        if (formula := self._formulas.get(key := _key(values.values()))) is None:
            if self._traced is None:
                raise ValueError(
                    f"{self.signature.name} was pickled before it was traced for {values}: "
                    "call it or its with_defaults with those values first"
                )
            formula = self._formulas.setdefault(key, self._traced(values))
        return Member(formula, inputs, own_parameters(formula, options))

    def __reduce__(self) -> Recipe:
        """Holds the formulas that have been traced, and none of the user's source."""
        name, inputs, defaults = self.signature.name, self.signature.inputs, self.signature.defaults
        return recipe("specialisations", name, inputs, dict(defaults), self._static, self._formulas)


def _key(values: Iterable[Any]) -> Hashable:
    """1, 1.0 and True are equal, but a function may tell them apart."""
    key = []
    for value in values:
        if (
            isinstance(value, Expr)
            or (hasattr(value, "shape") and value.shape != ())
            or not isinstance(value, Hashable)
        ):
            raise TypeError(f"a static parameter must be a hashable value, not {value!r:.60}")
        key.append(_key(value) if type(value) is tuple else (type(value).__name__, value))
    return tuple(key)


def _activation_of(formula: Formula) -> Activation:
    """It pickles as its traced formula, so whoever unpickles it needs none of the user's source."""
    return Activation(Single(formula), recipe("activation", formula))


@lru_cache(maxsize=64)
def from_formula(formula: Formula) -> Activation:
    """Unpickle an activation. A process that receives it with each task compiles it only once."""
    return _activation_of(with_surrogate_slopes(formula))


def specialisations(name: str, inputs: tuple[str, ...], defaults: Any, *rest: Any) -> Family:
    return _Specialisations(Signature(name, inputs, defaults), *rest)


def from_specialisations(family: _Specialisations) -> Activation:
    return family.activation()


globals()["__getattr__"] = forwarding(__name__)
