"""Turns a user's NumPy function into an activation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import overload

from nonlin.expr.formula import Formula, Function, trace
from nonlin.functions.activation import Activation


@overload
def activation(
    function: Function,
    /,
    *,
    grad: Function | None = None,
    grad_from_output: Function | None = None,
) -> Activation: ...
@overload
def activation(
    *, grad: Function | None = None, grad_from_output: Function | None = None
) -> Callable[[Function], Activation]: ...
def activation(
    function: Function | None = None,
    /,
    *,
    grad: Function | None = None,
    grad_from_output: Function | None = None,
) -> Activation | Callable[[Function], Activation]:
    """Make an activation, with its derivatives and kernels, from a plain NumPy formula.

    Arguments without a default are inputs, and the rest are parameters. `grad` gives the slope
    where the symbolic one would cancel; with several inputs it returns one for each.
    `grad_from_output` gives it from y, for `backward_from_output`. Both take the inputs first,
    then whichever parameters they name.

        @nl.activation
        def snake(x, alpha=1.0):
            return x + np.sin(alpha * x) ** 2 / alpha
    """
    if function is None:
        return partial(activation, grad=grad, grad_from_output=grad_from_output)
    if not callable(function):
        raise TypeError(f"activation takes a function, not {function!r}")
    return _from_formula(trace(function, grad=grad, grad_from_output=grad_from_output))


def _from_formula(formula: Formula) -> Activation:
    """It pickles as its traced formula, so whoever unpickles it needs none of the user's source."""
    return Activation(formula, (_from_formula, (formula,)))
