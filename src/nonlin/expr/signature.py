"""A formula's arguments: inputs, which have no default, and parameters, which have one."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nonlin.expr import ops
from nonlin.expr.graph import Expr, FormulaError

# The calls that users make have these keywords of their own.
_RESERVED = ("out", "wrt")


@dataclass(frozen=True)
class Signature:
    """A function's name, its inputs in order, and its parameters with their defaults."""

    name: str
    inputs: tuple[str, ...]
    defaults: Mapping[str, Any]

    @classmethod
    def of(cls, function: Callable[..., Any], static: Collection[str] = ()) -> Signature:
        """Read a function's signature, leaving out its `static` arguments."""
        name = getattr(function, "__name__", type(function).__name__)
        declared = inspect.signature(function).parameters.values()
        arguments = [argument for argument in declared if argument.name not in static]
        for argument in arguments:
            _check_argument(name, argument)
        inputs = tuple(a.name for a in arguments if a.default is a.empty)
        if not inputs:
            raise FormulaError(f"{name} needs an input: an argument without a default")
        return cls(name, inputs, {a.name: a.default for a in arguments if a.name not in inputs})

    @cached_property
    def symbols(self) -> dict[str, Expr | tuple[Expr, ...]]:
        """What stands for each argument while the formula is traced."""
        symbols: dict[str, Expr | tuple[Expr, ...]] = {x: ops.input(x) for x in self.inputs}
        for name, default in self.defaults.items():
            if isinstance(default, tuple):
                symbols[name] = tuple(ops.parameter(f"{name}[{i}]") for i in range(len(default)))
            else:
                symbols[name] = ops.parameter(name)
        return symbols

    @cached_property
    def leaves(self) -> tuple[Expr, ...]:
        """The inputs, then the parameters, with one leaf for each coefficient of a vector."""
        return (*map(ops.input, self.inputs), *self.flatten(self.symbols))

    def symbols_for(
        self, function: Callable[..., Any], static: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Build a call of `function` with the inputs in order, and the parameters that it names."""
        symbols, named = {**self.symbols, **static}, [*self.defaults, *static]
        accepted = inspect.signature(function).parameters
        inputs = iter(symbols[name] for name in self.inputs)
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for name, argument in accepted.items():
            if argument.kind is argument.VAR_POSITIONAL:
                args.extend(inputs)
            elif argument.kind is argument.VAR_KEYWORD:
                kwargs.update({p: symbols[p] for p in named if p not in accepted})
            else:
                symbol = symbols[name] if name in named else next(inputs, argument.default)
                if symbol is argument.empty:
                    raise FormulaError(f"a derivative of {self.name} takes an unknown {name}")
                if argument.kind is argument.KEYWORD_ONLY:
                    kwargs[name] = symbol
                else:
                    args.append(symbol)
        return args, kwargs

    def positions(self, name: str) -> range:
        """Return where an argument's leaves lie in `leaves`."""
        if name not in self.symbols:
            raise ValueError(f"wrt names {name!r}, but {self.name} takes {', '.join(self.symbols)}")
        names = [leaf.attr.partition("[")[0] for leaf in self.leaves]
        return range(names.index(name), names.index(name) + names.count(name))

    def split(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], extra: Sequence[str] = ()
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """Sort a call into its arrays (the inputs, then `extra`) and the parameters it gives."""
        count = len(self.inputs) + len(extra)
        if len(args) < count:
            missing = [*self.inputs, *extra][len(args) :]
            if all(name in kwargs and name not in self.defaults for name in missing):
                args = [*args, *(kwargs[name] for name in missing)]
                kwargs = {name: value for name, value in kwargs.items() if name not in missing}
        if not count <= len(args) <= count + len(self.defaults):
            expected = ", ".join([*self.inputs, *extra, *(f"[{p}]" for p in self.defaults)])
            raise TypeError(f"{self.name} takes ({expected}) but got {len(args)} by position")
        given = dict(zip(self.defaults, args[count:], strict=False))
        for name in kwargs:
            if name in given:
                raise TypeError(f"{self.name} got {name} twice")
        self.check_names(kwargs)
        return args[:count], {**given, **kwargs}

    def check_names(self, parameters: Mapping[str, Any]) -> None:
        for name in parameters:
            if name not in self.defaults:
                known = ", ".join(self.defaults) or "none"
                raise TypeError(f"{self.name} has no parameter {name!r}; it has {known}")

    def flatten(self, parameters: Mapping[str, Any]) -> list[Any]:
        """List one value for each parameter leaf, taking the default where none is given."""
        values: list[Any] = []
        for name, default in self.defaults.items():
            value = parameters.get(name, default)
            if not isinstance(default, tuple):
                values.append(value)
            elif getattr(value, "ndim", hasattr(value, "__len__")) and len(value) == len(default):
                values.extend(value[index] for index in range(len(default)))
            else:
                raise ValueError(f"{name} must hold {len(default)} coefficients")
        return values


def _check_argument(name: str, argument: inspect.Parameter) -> None:
    if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
        raise FormulaError(f"{name} cannot take {argument}: name each argument")
    if argument.name in _RESERVED:
        raise FormulaError(f"{name} cannot have an argument called {argument.name}: rename it")
    default = argument.default
    values = default if isinstance(default, tuple) and default else (default,)
    if default is not argument.empty and not all(isinstance(v, numbers.Real) for v in values):
        raise FormulaError(
            f"the default of {name}'s {argument.name} must be a number or a tuple of numbers: "
            f'for any other Python value, write static=("{argument.name}",)'
        )
