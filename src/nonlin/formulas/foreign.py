"""Functions that another library names and the catalogue lacks."""

import math

from nonlin.expr.formula import Requirement, formula
from nonlin.expr.graph import Expr
from nonlin.expr.ops import at_least, at_most, exp, ndtr, sqrt, where
from nonlin.formulas.smooth import gelu, softplus

_SOFTPLUS_IS_EXP = -40.0  # Below this, softplus(x) rounds to eˣ even in float64.


@formula
def clip(x: Expr, min_val: float = -math.inf, max_val: float = math.inf) -> Expr:
    """ONNX's Clip: hardtanh, but max_val wins where the bounds cross. The slope at both is 0."""
    return at_most(at_least(x, min_val), max_val)


@formula
def shrink(x: Expr, lambd: float = 0.5, bias: float = 0.0) -> Expr:
    """ONNX's Shrink: x + bias below -lambd, x - bias above lambd, else 0, with slope 0."""
    return where(abs(x) <= lambd, 0, where(x < -lambd, x + bias, x - bias))


@formula
def gelu_10(x: Expr) -> Expr:
    """gelu clipped to [-10, 10]. It never reaches the lower bound."""
    return at_most(gelu(x), 10)


@formula(requires=Requirement("sigma > 0", lambda sigma: sigma > 0))
def laplace(x: Expr, mu: float = 0.707107, sigma: float = 0.282095) -> Expr:
    """A bounded stand-in for squared_relu: Φ((x - mu)/sigma)."""
    return ndtr((x - mu) / sigma)


@formula
def sqrt_softplus(x: Expr) -> Expr:
    """√softplus(x), which stays representable long after softplus has underflowed."""
    return where(x < _SOFTPLUS_IS_EXP, exp(x / 2), sqrt(softplus(x)))
