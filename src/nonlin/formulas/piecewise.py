"""Built-in functions made of straight and polynomial pieces.

Each docstring gives a summary, the textbook formula and the slope at any kink, and then describes
the parameters. `catalogue` adds the sections that all built-ins share.
"""

import builtins

from nonlin.expr.formula import Requirement, formula
from nonlin.expr.graph import Expr
from nonlin.expr.ops import at_least, at_most, times, where

_LAMBD = Requirement("lambd >= 0", lambda lambd: lambd >= 0)


@formula(grad_from_output=lambda y, a: a)
def linear(x: Expr, a: float = 1.0, b: float = 0.0) -> Expr:
    """A straight line: a·x + b.

    Args:
        a: The slope.
        b: The value at 0.
    """
    return times(a, x) + b


@formula(grad_from_output=lambda y: y > 0)
def relu(x: Expr) -> Expr:
    """The rectifier: max(x, 0). The slope at 0 is 0."""
    return at_least(x, 0)


@formula(
    grad_from_output=lambda y, min_val, max_val: (y > min_val) & (y < max_val),
    requires=Requirement("min_val < max_val", lambda min_val, max_val: min_val < max_val),
)
def hardtanh(x: Expr, min_val: float = -1.0, max_val: float = 1.0) -> Expr:
    """The hard tangent: x clipped to [min_val, max_val]. The slope at both ends is 0.

    Args:
        min_val: The lower bound.
        max_val: The upper bound, which must exceed `min_val`.
    """
    return at_most(at_least(x, min_val), max_val)


@formula(
    grad_from_output=lambda y, max_val: (y > 0) & (y < max_val),
    requires=Requirement("max_val > 0", lambda max_val: max_val > 0),
)
def brelu(x: Expr, max_val: float = 24.0) -> Expr:
    """The bounded rectifier: x clipped to [0, max_val]. The slope at both ends is 0.

    Args:
        max_val: The upper bound, which must be positive.
    """
    return hardtanh(x, 0, max_val)


@formula(grad_from_output=lambda y: (y > 0) & (y < 6))
def relu6(x: Expr) -> Expr:
    """The rectifier capped at 6: x clipped to [0, 6]. The slope at both ends is 0."""
    return brelu(x, 6)


@formula(
    grad_from_output=lambda y, negative_slope: where(y > 0, 1, negative_slope),
    output_requires=Requirement("negative_slope >= 0", lambda negative_slope: negative_slope >= 0),
)
def leaky_relu(x: Expr, negative_slope: float = 0.01) -> Expr:
    """The leaky rectifier: x if x > 0, else negative_slope·x. The slope at 0 is negative_slope.

    With an array of slopes, and their gradient, this is PReLU.

    Args:
        negative_slope: The slope below 0.
    """
    return where(x > 0, x, times(negative_slope, x))


@formula
def squared_relu(x: Expr) -> Expr:
    """The square of the rectifier: max(x, 0)²."""
    return relu(x) ** 2


@formula
def star_relu(x: Expr, scale: float = 0.8944, shift: float = -0.4472) -> Expr:
    """A scaled and shifted squared_relu: scale·max(x, 0)² + shift.

    Args:
        scale: The factor. The defaults give mean 0 and variance 1 for a standard normal `x`.
        shift: The value below 0.
    """
    return times(times(scale, relu(x)), relu(x)) + shift


@formula
def threshold(x: Expr, threshold: float = 1.0, value: float = 0.0) -> Expr:
    """A step to a constant: x if x > threshold, else value. The slope at the threshold is 0.

    Args:
        threshold: The largest `x` that is replaced.
        value: What replaces it.
    """
    return where(x <= threshold, value, x)


@formula(
    grad={
        "x": lambda x, threshold: where(x <= threshold, 0, 1),
        "threshold": lambda x, threshold, bandwidth: where(
            builtins.abs(x - threshold) < 0.5 * bandwidth, -threshold / bandwidth, 0
        ),
    },
    requires=Requirement("bandwidth > 0", lambda bandwidth: bandwidth > 0),
)
def jump_relu(x: Expr, threshold: float = 0.001, bandwidth: float = 0.001) -> Expr:
    """A rectifier with a learnable jump: x if x > threshold, else 0. The slope at the jump is 0.

    Args:
        threshold: The position of the jump. Its gradient is a straight-through estimate:
            -threshold/bandwidth where `x` is within bandwidth/2 of it, and 0 elsewhere.
        bandwidth: The width of that window. It has no effect on the value.
    """
    return where(x <= threshold, 0, x)


@formula
def hardsigmoid(x: Expr, alpha: float = 1 / 6, beta: float = 0.5) -> Expr:
    """A ramp: alpha·x + beta clipped to [0, 1]. The slope at both ends is 0.

    Args:
        alpha: The slope of the ramp.
        beta: The height of the ramp at 0.
    """
    ramp = times(alpha, x)  # compared before beta is added, which would blur the kinks
    return where(ramp <= -beta, 0, where(ramp >= 1 - beta, 1, ramp + beta))


@formula
def hardswish(x: Expr) -> Expr:
    """A piecewise swish: x·hardsigmoid(x). The slope is 0 at -3 and 1 at 3."""
    return where(x <= -3, 0, where(x >= 3, x, x * ((x + 3) * (1 / 6))))


@formula
def sparse_sigmoid(x: Expr) -> Expr:
    """The slope of sparse_plus: (x + 1)/2 clipped to [0, 1]. Its own slope at both ends is 0."""
    return (hardtanh(x) + 1) * 0.5


@formula(grad=lambda x: sparse_sigmoid(x))
def sparse_plus(x: Expr) -> Expr:
    """A piecewise softplus: 0 below -1, x above 1, and (x + 1)²/4 between."""
    return where(x >= 1, x, sparse_sigmoid(x) ** 2)


@formula(requires=_LAMBD)
def hardshrink(x: Expr, lambd: float = 0.5) -> Expr:
    """Hard shrinkage: x if |x| > lambd, else 0. The slope at ±lambd is 0.

    Args:
        lambd: The half-width of the interval that becomes 0.
    """
    return where(builtins.abs(x) <= lambd, 0, x)


@formula(requires=_LAMBD)
def softshrink(x: Expr, lambd: float = 0.5) -> Expr:
    """Soft shrinkage: sign(x)·max(|x| - lambd, 0). The slope at ±lambd is 0.

    Args:
        lambd: The half-width of the interval that becomes 0.
    """
    return where(builtins.abs(x) <= lambd, 0, where(x > 0, x - lambd, x + lambd))


@formula
def abs(x: Expr) -> Expr:
    """The absolute value: |x|. The slope at 0 is 0."""
    return builtins.abs(x)


@formula
def square(x: Expr) -> Expr:
    """The square: x²."""
    return x**2
