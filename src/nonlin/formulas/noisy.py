"""Activations that read a random word for each element."""

import math

from nonlin.expr.formula import Requirement, formula
from nonlin.expr.graph import Expr, node
from nonlin.expr.ops import times, where
from nonlin.expr.program import RANDOM
from nonlin.formulas.smooth import selu

_LEVELS = 2**24
_SELU_LIMIT = -math.prod(map(float, selu.signature.flatten({})))


def _uniform() -> Expr:
    """The element's random number in [0, 1). Dropout keeps the element if it reaches the rate."""
    return node("convert", RANDOM >> 8) * (1 / _LEVELS)


@formula(requires=Requirement("lower <= upper", lambda lower, upper: lower <= upper))
def rrelu(x: Expr, lower: float = 1 / 8, upper: float = 1 / 3) -> Expr:
    """The randomised leaky rectifier: x if x > 0, else a·x, where a is drawn for each element.

    For evaluation, use `leaky_relu` with the slope (lower + upper)/2.

    Args:
        x: An array or a tensor.
        lower: The lowest slope. The slopes are uniform between this and `upper`.
        upper: The highest slope.
        seed: With the element's index in C order, this decides its slope. Without a seed, each
            call draws a fresh one.
        out: An array for the result, which may be `x`.

    Example:
        >>> y = nl.rrelu(x, seed=7)
        >>> dx = nl.rrelu.backward(x, dy, seed=7)
    """
    return where(x > 0, x, times(lower + (upper - lower) * _uniform(), x))


@formula(requires=Requirement("0 <= p <= 1", lambda p: (p >= 0) & (p <= 1)))
def alpha_dropout(x: Expr, p: float = 0.5) -> Expr:
    """Dropout for networks of `selu` units, which keeps a mean of 0 and a variance of 1.

    Each element is set to selu's lower limit with probability `p`. All elements are then scaled
    and shifted to restore the mean and the variance. For evaluation, leave the call out.

    Args:
        x: An array or a tensor.
        p: The probability of dropping an element. With 1, the result is 0.
        seed: With the element's index in C order, this decides whether it is dropped. Without a
            seed, each call draws a fresh one.
        out: An array for the result, which may be `x`.

    Example:
        >>> y = nl.alpha_dropout(x, 0.1, seed=7)
        >>> dx = nl.alpha_dropout.backward(x, dy, 0.1, seed=7)
    """
    gain = where(p == 1, 0, ((1 - p) * (1 + p * _SELU_LIMIT**2)) ** -0.5)  # type: ignore[arg-type]
    return where(_uniform() >= p, x, _SELU_LIMIT) * gain - gain * (p * _SELU_LIMIT)
