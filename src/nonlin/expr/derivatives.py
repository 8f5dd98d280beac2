"""Symbolic derivatives of elementwise expressions, by rules that neither cancel nor overflow."""

import math
from collections.abc import Callable, Iterable
from functools import partial, reduce

from nonlin.expr import elementary, ops
from nonlin.expr.graph import Expr, Operand, combine, lift
from nonlin.expr.ops import where
from nonlin.expr.walk import fold, ordered

ZERO, ONE = lift(0), lift(1)
_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0


def derivative(root: Expr, leaf: Expr, constants: Iterable[Expr] = ()) -> Expr:
    """The partial derivative of `root` by `leaf`, which may be any node.

    The nodes in `constants` are held fixed, whatever they are computed from.
    """
    return fold([root], _step, {**dict.fromkeys(constants, ZERO), leaf: ONE})[0]


def expand_chain(gradient: Expr, slope: Expr) -> Expr:
    """Write `ops.chain` with plain products and selections."""
    gates, steep = _split_gates(slope)
    if steep.op == "where" and steep.args[1].op == "const":
        condition, chosen, otherwise = steep.args
        product = where(condition, _times(gradient, chosen), _selected(gradient, otherwise))
    else:
        product = _selected(gradient, steep)
    return _gated(gates, product)


def _selected(gradient: Expr, slope: Expr) -> Expr:
    piecewise = any(expr.op in ("where", "max", "min") for expr in ordered([slope]))
    return where(slope == 0, 0, gradient * slope) if piecewise else _times(gradient, slope)


def _split_gates(x: Expr) -> tuple[list[Expr], Expr]:
    """Return the conditions without which `x` is selected to be 0, and its value under them."""
    gates = []
    while x.op == "where" and (x.args[1].equals(0) or x.args[2].equals(0)):
        condition, chosen, otherwise = x.args
        gates.append(condition if otherwise.equals(0) else ~condition)
        x = chosen if otherwise.equals(0) else otherwise
    return gates, x


def _gated(gates: list[Expr], x: Expr) -> Expr:
    return where(reduce(Expr.__and__, dict.fromkeys(gates)), x, 0) if gates else x


def _linear(function: Callable[[Expr], Expr], d: Expr) -> Expr:
    """Apply a linear map inside any selection of 0, so that the 0 never meets an ∞ or a NaN."""
    gates, inside = _split_gates(d)
    return ZERO if inside.equals(0) else _gated(gates, function(inside))


def _times(a: Expr, b: Operand) -> Expr:
    return _linear(lambda u: _linear(lambda v: u * v, lift(b)), a)


def _plus(a: Expr, b: Expr) -> Expr:
    return b if a.equals(0) else a if b.equals(0) else a + b


def _minus(a: Expr, b: Expr) -> Expr:
    return _plus(a, _linear(Expr.__neg__, b))


def _power(y: Expr, x: Expr, n: Expr, dx: Expr, dn: Expr) -> Expr:
    by_base = where(n == 0, 0, n * x ** (n - 1)) if n.op != "const" else _times(n, x ** (n - 1))
    return _plus(_times(dx, by_base), _times(dn, where(y == 0, 0, y * ops.log(x))))


def _mul_sigmoid(_: Expr, a: Expr, x: Expr, da: Expr, dx: Expr) -> Expr:
    bell = _linear(lambda d: ops.mul_bell(d, x), _times(dx, a))
    return _plus(_linear(lambda d: ops.mul_sigmoid(d, x), da), bell)


def _log_slope_of_bell(x: Expr) -> Expr:
    """-tanh(x/2). For tanh's own slope, in which x is 2a, this reuses the node tanh(a)."""
    is_doubled = x.op == "mul" and x.args[0].equals(2)
    return -ops.tanh(x.args[1]) if is_doubled else ops.tanh(-0.5 * x)


def _mul_bell(_: Expr, a: Expr, x: Expr, da: Expr, dx: Expr) -> Expr:
    factor = _plus(da, _times(dx, a * _log_slope_of_bell(x)))
    return _linear(lambda d: ops.mul_bell(d, x), factor)


def _mul_ndtr(_: Expr, a: Expr, x: Expr, da: Expr, dx: Expr) -> Expr:
    density = _linear(lambda d: ops.mul_gauss(d * math.tau**-0.5, x, 0.5), _times(dx, a))
    return _plus(_linear(lambda d: ops.mul_ndtr(d, x), da), density)


def _mul_gauss(y: Expr, a: Expr, x: Expr, da: Expr, dx: Expr) -> Expr:
    factor = _plus(da, _times(dx, a * (-2 * y.attr * x)))
    return _linear(lambda d: ops.mul_gauss(d, x, y.attr), factor)


def _extremum(y: Expr, a: Expr, b: Expr, da: Expr, db: Expr) -> Expr:
    wins, loses = (a > b, a < b) if y.op == "max" else (a < b, a > b)
    if y.attr != "split":
        return where(wins, da, db)
    if db.equals(0) or da.equals(0):  # in this form, the flat side stays a selected 0
        moving, other_wins = (da, loses) if db.equals(0) else (db, wins)
        return _times(moving, where(other_wins, 0, where(a == b, 0.5, 1)))
    return where(wins, da, where(loses, db, 0.5 * da + 0.5 * db))


def _logaddexp(_: Expr, a: Expr, b: Expr, da: Expr, db: Expr) -> Expr:
    """Equal infinities tie, although their difference is NaN."""
    lead = a - b
    if not any(x.op == "const" and math.isfinite(x.attr) for x in (a, b)):
        lead = where((a == b) & (abs(a) == math.inf), 0, lead)
    return _plus(_times(da, ops.sigmoid(lead)), _times(db, ops.sigmoid(-lead)))


def _hypot(y: Expr, a: Expr, b: Expr, da: Expr, db: Expr) -> Expr:
    return _plus(_times(da, where(y == 0, 0, a / y)), _times(db, where(y == 0, 0, b / y)))


def _arctan2(_: Expr, a: Expr, b: Expr, da: Expr, db: Expr) -> Expr:
    radius = combine("hypot", a, b)
    turn = _minus(_times(da, b / radius), _times(db, a / radius))
    return _times(turn, where(radius == 0, 0, 1 / radius))


def _has_exponential_factor(d: Expr, depth: int = 5) -> bool:
    if d.op in ("exp", "mul_exp", "sinh", "cosh"):
        return True
    through = depth and d.op in ("mul", "neg", "add", "sub", "div", "where")
    return bool(through) and any(_has_exponential_factor(arg, depth - 1) for arg in d.args)


def _arcsinh_slope(x: Expr) -> Expr:
    return 1 / where(abs(x) > 2.0**30, abs(x), ops.sqrt(1 + x * x))


# Functions of one argument: the slope, from the result y and the argument x.
_SLOPES: dict[str, Callable[[Expr, Expr], Operand]] = {
    "neg": lambda y, x: -1,
    "abs": lambda y, x: where(x == 0, 0, where(x < 0, -1, 1)),
    "floor": lambda y, x: 0,
    "stop_gradient": lambda y, x: 0,
    "squeeze": lambda y, x: 1,
    "saturate": lambda y, x: 1,
    "sqrt": lambda y, x: 0.5 / y,
    "exp": lambda y, x: y,
    "expm1": lambda y, x: ops.exp(x),
    "log": lambda y, x: 1 / x,
    "log1p": lambda y, x: 1 / (1 + x),
    "softplus": lambda y, x: ops.sigmoid(x),
    "sigmoid": lambda y, x: ops.bell(x),
    "bell": lambda y, x: y * _log_slope_of_bell(x),
    "tanh": lambda y, x: 4 * ops.bell(2 * x),
    "tanhshrink": lambda y, x: ops.tanh(x) ** 2,
    "sin": lambda y, x: combine("cos", x),
    "cos": lambda y, x: -combine("sin", x),
    "arctan": lambda y, x: 1 / (1 + x * x),
    "arcsinh": lambda y, x: _arcsinh_slope(x),
    "erf": lambda y, x: ops.mul_gauss(_ERF_SLOPE, x, 1),
    "erfc": lambda y, x: ops.mul_gauss(-_ERF_SLOPE, x, 1),
    "sinh": lambda y, x: combine("cosh", x),
    "cosh": lambda y, x: combine("sinh", x),
    "arcsin": lambda y, x: 1 / ops.sqrt((1 - x) * (1 + x)),
    "arccos": lambda y, x: -1 / ops.sqrt((1 - x) * (1 + x)),
    "arccosh": lambda y, x: 1 / (ops.sqrt(x - 1) * ops.sqrt(x + 1)),
    "arctanh": lambda y, x: 1 / ((1 - x) * (1 + x)),
    "cbrt": lambda y, x: (1 / 3) / (y * y),
}

# Slopes that vanish exponentially, times the argument's derivative d. These forms serve where d can
# overflow, as in tanh(eˣ), because they give 0 where the plain product would be 0·∞.
_VANISHING: dict[str, Callable[[Expr, Expr], Expr]] = {
    "exp": lambda x, d: ops.mul_exp(d, x),
    "expm1": lambda x, d: ops.mul_exp(d, x),
    "sigmoid": lambda x, d: ops.mul_bell(d, x),
    "tanh": lambda x, d: ops.mul_bell(4 * d, 2 * x),
    "erf": lambda x, d: ops.mul_gauss(_ERF_SLOPE * d, x, 1),
    "erfc": lambda x, d: ops.mul_gauss(-_ERF_SLOPE * d, x, 1),
}

# The other operations: the derivative, from the result, the arguments and their derivatives.
_RULES: dict[str, Callable[..., Expr]] = {
    "add": lambda y, a, b, da, db: _plus(da, db),
    "sub": lambda y, a, b, da, db: _minus(da, db),
    "mul": lambda y, a, b, da, db: _plus(_times(da, b), _times(db, a)),
    "times": lambda y, a, b, da, db: _plus(_times(da, b), _times(db, a)),
    "chain": lambda y, a, b, da, db: _plus(
        _linear(lambda d: d * b if d.op == "const" else ops.chain(d, b), da),
        _linear(lambda d: ops.chain(a, d), db),
    ),
    "div": lambda y, a, b, da, db: _linear(lambda d: d / b, _minus(da, _times(db, y))),
    "max": _extremum,
    "min": _extremum,
    "where": lambda y, c, a, b, dc, da, db: where(c, da, db),
    "keep_nan": lambda y, *rest: rest[len(y.args)],
    "pow": _power,
    "logaddexp": _logaddexp,
    "hypot": _hypot,
    "arctan2": _arctan2,
    "fmod": lambda y, a, b, da, db: _minus(da, _times(db, elementary.rint((a - y) / b))),
    "mul_exp": lambda y, a, x, da, dx: _linear(
        lambda d: ops.mul_exp(d, x), _plus(da, _times(dx, a))
    ),
    "mul_sigmoid": _mul_sigmoid,
    "mul_bell": _mul_bell,
    "mul_ndtr": _mul_ndtr,
    "mul_gauss": _mul_gauss,
}


def _step(y: Expr, *ds: Expr) -> Expr:
    if y.type != "float" or all(d.equals(0) for d in ds):
        return ZERO
    if y.op == "call":
        moving = [(index, d) for index, d in enumerate(ds) if not d.equals(0)]
        return reduce(_plus, (_times(d, y.attr.slope(index, y.args)) for index, d in moving))
    if y.op in _VANISHING and _has_exponential_factor(ds[0]):
        return _linear(partial(_VANISHING[y.op], y.args[0]), ds[0])
    if y.op in _SLOPES:
        return _times(ds[0], _SLOPES[y.op](y, y.args[0]))
    return _RULES[y.op](y, *y.args, *ds)
