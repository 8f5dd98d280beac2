"""Gumbel-softmax, which draws a differentiable sample from a categorical distribution."""

from __future__ import annotations

import math
from typing import Any

from nonlin.engine import arrays
from nonlin.engine.dispatch import compilable
from nonlin.engine.elementwise import elementwise
from nonlin.engine.rows import row_axes
from nonlin.formulas.gumbel import PERTURB, STRAIGHT_THROUGH
from nonlin.functions.activation import Activation
from nonlin.functions.dropout import random_words
from nonlin.functions.softmax import SOFTMAXES, check_positions
from nonlin.pickling import Recipe, recipe

_SOFT = SOFTMAXES["softmax"]
_HARD = Activation(STRAIGHT_THROUGH, recipe("activation", STRAIGHT_THROUGH))


class GumbelSoftmax:
    """softmax((x + g) / tau) along an axis, where g is noise from the standard Gumbel distribution.

    `x` holds logits, and the largest entry of the result falls on a class with probability
    softmax(x). With `hard`, the result is 1 there and 0 elsewhere, and has the gradient of the soft
    result. The noise depends only on `seed` and the element's index in C order. Without a seed,
    each call draws a fresh one.

        choice = nl.gumbel_softmax(logits, tau=0.5, hard=True, seed=7)
        dlogits = nl.gumbel_softmax.backward(logits, dy, tau=0.5, seed=7)
    """

    name = __name__ = "gumbel_softmax"

    def __call__(
        self,
        x: Any,
        /,
        tau: float = 1.0,
        hard: bool = False,
        axis: Any = -1,
        *,
        seed: int | None = None,
        out: Any = None,
    ) -> Any:
        scale, noisy = _scale(tau), _perturbed(x, seed)
        if hard:
            length = math.prod(noisy.shape[i] for i in row_axes(axis, len(noisy.shape)))
            check_positions(self.name, noisy, length)
        return (_HARD if hard else _SOFT)(noisy, axis=axis, scale=scale, out=out)

    def backward(
        self,
        x: Any,
        dy: Any,
        /,
        tau: float = 1.0,
        hard: bool = False,
        axis: Any = -1,
        *,
        seed: int | None = None,
        out: Any = None,
    ) -> Any:
        """Return the gradient by x. It needs the forward call's seed, and ignores `hard`."""
        if seed is None:
            raise TypeError(
                "gumbel_softmax.backward needs the seed that the forward call was given"
            )
        return _SOFT.backward(_perturbed(x, seed), dy, axis=axis, scale=_scale(tau), out=out)

    def __reduce__(self) -> Recipe:
        return recipe(self.name)

    def __repr__(self) -> str:
        return f"<function {self.name}>"


def _scale(tau: float) -> float:
    if not 0 < (tau := arrays.as_real("tau", tau)) < math.inf:
        raise ValueError(f"tau must be positive and finite, not {tau}")
    return 1 / tau


@compilable
def _perturbed(x: Any, seed: int | None) -> Any:
    return elementwise(PERTURB).drawing(random_words(seed, x))(x)[0]


gumbel_softmax = GumbelSoftmax()
