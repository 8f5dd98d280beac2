"""rrelu and alpha_dropout, whose noise is a function of the seed and the element's index."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from nonlin.engine.call_cache import Call, CallCache, cached_call, cached_method
from nonlin.engine.rows import operation_for
from nonlin.engine.variants import variants
from nonlin.expr import program
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr, FormulaError
from nonlin.expr.program import Program
from nonlin.formulas import noisy
from nonlin.functions.activation import Activation
from nonlin.functions.dropout import random_words
from nonlin.pickling import Recipe, recipe


class Noisy(CallCache):
    """An activation that draws a random number for each element."""

    def __init__(self, formula: Formula) -> None:
        super().__init__()
        self.name = self.__name__ = formula.name
        self.__doc__ = formula.doc
        self._activation, self._backward = Activation(formula, self.__reduce__()), CallCache()

    @cached_call
    def __call__(
        self, x: Any, /, *more: Any, seed: int | None = None, out: Any = None, **parameters: Any
    ) -> Any:
        """Return the value. With no seed it draws a fresh one, which `backward` cannot know."""
        return self._call((x, *more), parameters, [], seed, out, program.forward)

    @cached_method
    def backward(
        self, x: Any, /, *more: Any, seed: int | None = None, out: Any = None, **parameters: Any
    ) -> Any:
        """Return the gradient by x. Call it as `backward(x, dy, seed=...)`."""
        if seed is None:
            raise ValueError("backward needs the seed of the forward call, to draw the same noise")
        return self._call((x, *more), parameters, ["dy"], seed, out, program.backward, (0,), (0,))

    def _call(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        extra: Sequence[str],
        seed: int | None,
        out: Any,
        build: Callable[..., Program],
        *options: Hashable,
    ) -> Call:
        inputs, given = self._activation.formula.signature.split(args, kwargs, extra)
        if isinstance(inputs[0], Expr):
            raise FormulaError(f"a formula cannot use {self.name}: call it on the result")
        formula, _, own, repeatable = self._activation.select((), given)
        chosen, values = variants(formula, build, *options).select(own)
        operation = operation_for(chosen, None).drawing(random_words(seed, inputs[0]))
        return Call(operation, (*inputs, *values), out, repeatable=repeatable)

    def __reduce__(self) -> Recipe:
        return recipe("noisy", self.name)

    def __repr__(self) -> str:
        return f"<activation {self.name}>"


rrelu, alpha_dropout = Noisy(noisy.rrelu), Noisy(noisy.alpha_dropout)


def named(name: str) -> Noisy:
    return {"rrelu": rrelu, "alpha_dropout": alpha_dropout}[name]
