"""From a formula's mathematics to the operations that a printer knows.

What is left: add sub mul div neg abs sqrt floor fma max min; lt le eq ne isnan; and or xor shl shr
sar mulhi; where rarely; bitcast convert lookup; scalef and round on targets that have them; leaves
and reductions. `max(x, b)` is `b if b > x else x`, and `min` likewise.
"""

from collections.abc import Callable, Sequence

from nonlin.approx import exponential, floats, gaussian, logarithm, trigonometric
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr
from nonlin.expr.simplify import contract, simplify
from nonlin.expr.walk import fold, rebuilt

_APPROXIMATIONS: dict[str, Callable[..., Expr]] = {
    "floor": floats.floor,
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "mul_exp": exponential.mul_exp,
    "tanh": exponential.tanh,
    "tanhshrink": exponential.tanhshrink,
    "sigmoid": exponential.sigmoid,
    "mul_sigmoid": exponential.mul_sigmoid,
    "bell": exponential.bell,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "softplus": logarithm.softplus,
    "logaddexp": logarithm.logaddexp,
    "arcsinh": logarithm.arcsinh,
    "pow": logarithm.power,
    "mul_ndtr": gaussian.mul_ndtr,
    "erf": gaussian.erf,
    "erfc": gaussian.erfc,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "arctan": trigonometric.arctan,
}


def lower(roots: Sequence[Expr], target: Target) -> list[Expr]:
    def step(expr: Expr, *args: Expr) -> Expr:
        if expr.op == "saturate":
            return floats.clamp(args[0], *expr.attr)
        if expr.op == "exp" and expr.attr == "decay":
            return exponential.decay(target, args[0])
        if expr.op == "mul_gauss":
            return gaussian.mul_gauss(target, args[0], args[1], expr.attr)
        if expr.op in _APPROXIMATIONS:
            return _APPROXIMATIONS[expr.op](target, *args)
        return rebuilt(expr, *args)

    return fold(contract(simplify(roots)), step)
