"""Replaces textbook forms that overflow or cancel by operations with the same exact value.

For example, 1/(1 + e⁻ˣ) has a NaN slope once e⁻ˣ overflows, and ln(1 + x) loses a small x. The
replacement happens before differentiation, so the slopes gain as much as the values.
"""

from collections.abc import Callable, Sequence

from nonlin.expr import ops
from nonlin.expr.graph import Expr, combine, lift
from nonlin.expr.walk import fold, rebuilt


def stabilised(roots: Sequence[Expr]) -> list[Expr]:
    """`roots` with each textbook form replaced."""

    def step(expr: Expr, *args: Expr) -> Expr:
        safe = _FORMS[expr.op](*args) if expr.op in _FORMS and expr.type == "float" else None
        return rebuilt(expr, *args) if safe is None else safe

    return fold(roots, step)


def _exponent(x: Expr | None) -> Expr | None:
    """The u of eᵘ."""
    return x.args[0] if x is not None and x.op == "exp" and x.attr is None else None


def _beyond_one(x: Expr) -> Expr | None:
    """The u of 1 + u."""
    if x.op == "sub" and x.args[0].equals(1):
        return -x.args[1]
    if x.op == "add" and (x.args[0].equals(1) or x.args[1].equals(1)):
        return x.args[1] if x.args[0].equals(1) else x.args[0]
    return None


def _squared(x: Expr) -> Expr | None:
    """The u of u²."""
    if (x.op == "pow" and x.args[1].equals(2)) or (x.op == "mul" and x.args[0] is x.args[1]):
        return x.args[0]
    return None


def _opposite_exponents(x: Expr, op: str) -> Expr | None:
    """The u of eᵘ + e⁻ᵘ if `op` is "add", or of eᵘ - e⁻ᵘ if it is "sub"."""
    if x.op != op:
        return None
    u, v = map(_exponent, x.args)
    return u if u is not None and v is -u else None


def _quotient(top: Expr, bottom: Expr) -> Expr | None:
    if (u := _exponent(_beyond_one(bottom))) is not None:
        if _exponent(top) is u:
            return ops.sigmoid(u)
        if top.op == "expm1" and top.args[0] is u:
            return ops.tanh(0.5 * u)
        if top is 0 - ops.expm1(u):
            return ops.tanh(-0.5 * u)
        if top.op == "mul" and ops.exp(u) in set(top.args):
            return _times_sigmoid(top.args[top.args[0] is ops.exp(u)], u)
        return _times_sigmoid(top, -u)
    if (base := _squared(bottom)) is not None and (u := _exponent(top)) is not None:
        return ops.bell(u) if _exponent(_beyond_one(base)) is u else None
    if (u := _opposite_exponents(top, "sub")) is not None:
        v = _opposite_exponents(bottom, "add")
        return ops.tanh(u) if v is u or v is -u else None
    return None


def _times_sigmoid(a: Expr, x: Expr) -> Expr:
    if a.equals(1):
        return ops.sigmoid(x)
    return ops.keep_nan(ops.mul_sigmoid(a, x), [a])


def _log(x: Expr) -> Expr | None:
    if x.op == "sigmoid":
        return -ops.softplus(-x.args[0])
    if (u := _beyond_one(x)) is not None:
        return _log1p(u)
    if x.op == "add":
        u, v = map(_exponent, x.args)
        return None if u is None or v is None else combine("logaddexp", u, v)
    return None


def _log1p(x: Expr) -> Expr:
    u = _exponent(x)
    if u is None or (-u).op == "abs":  # ln(1 + exp(-|x|)) is safe as it stands
        return ops.log1p(x)
    return ops.softplus(u)


def _difference(a: Expr, b: Expr) -> Expr | None:
    if a.equals(1) and b.op == "sigmoid":
        return ops.sigmoid(-b.args[0])
    if a.equals(1) and (u := _exponent(b)) is not None:
        return 0 - ops.expm1(u)
    if b.equals(1) and (u := _exponent(a)) is not None:
        return ops.expm1(u)
    if a.op == "mul" and b in set(a.args):  # b·eᵘ - b
        u = _exponent(a.args[a.args[0] is b])
        return None if u is None else b * ops.expm1(u)
    return None


def _sum(a: Expr, b: Expr) -> Expr | None:
    return _difference(b if a.equals(-1) else a, lift(1)) if a.equals(-1) or b.equals(-1) else None


_FORMS: dict[str, Callable[..., Expr | None]] = {
    "div": _quotient,
    "pow": lambda x, n: _quotient(lift(1), x) if n.equals(-1) else None,
    "log": _log,
    "log1p": _log1p,
    "sub": _difference,
    "add": _sum,
}
