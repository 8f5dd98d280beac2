"""What NumPy's and SciPy's functions, and the methods of NumPy's arrays, mean inside a formula."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nonlin.expr import axes, elementary, ops
from nonlin.expr.elementary import maximum, minimum, truth
from nonlin.expr.graph import Expr, FormulaError, Operand, combine, lift, operand


class InputDType:
    """`x.dtype` inside a formula. A formula is traced once for all dtypes, so it is unknown."""

    type = float

    def __repr__(self) -> str:
        return "x.dtype"


def cast(x: Operand, dtype: object) -> Expr:
    """`x` as `dtype`, which is NumPy's or PyTorch's. The call decides the width of floats."""
    if dtype is None or isinstance(dtype, InputDType):
        return lift(x)
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name in ("float", "float32", "float64", "double", "single"):
        return lift(x)
    if name in ("bool", "bool_"):
        return truth(x)
    if operand(x).type == "bool" and name.startswith(("float", "bfloat", "int", "uint")):
        return lift(x)
    if name in ("int", "int32", "int64"):
        return elementary.trunc(x)
    raise FormulaError(
        f"a formula cannot cast to {name}: it computes in float32 or float64, so cast its result"
    )


def where(condition: Operand, x: Operand, y: Operand, /) -> Expr:
    """`ops.where`, except that a choice between two truth values is a truth value."""
    condition, x, y = truth(condition), operand(x), operand(y)
    if x.type == y.type == "bool":
        return (condition & x) | (~condition & y)
    return ops.where(condition, x, y)


def _select(condlist: Sequence[Expr], choicelist: Sequence[Operand], default: Operand = 0) -> Expr:
    if len(condlist) != len(choicelist):
        raise FormulaError("np.select needs one choice for each condition")
    result = operand(default)
    for condition, choice in zip(reversed(condlist), reversed(choicelist), strict=True):
        result = where(condition, choice, result)
    return result


def _piecewise(x: Expr, condlist: Expr | Sequence[Expr], funclist: Sequence[Any]) -> Expr:
    conditions = [condlist] if isinstance(condlist, Expr) else condlist
    pieces = [piece(x) if callable(piece) else piece for piece in funclist]
    default = pieces.pop() if len(pieces) == len(conditions) + 1 else 0
    return lift(_select(conditions[::-1], pieces[::-1], default))  # the last that holds wins


def _clip(
    a: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Expr:
    a = lift(a)
    for pick, bound in ((maximum, a_min), (maximum, min), (minimum, a_max), (minimum, max)):
        if bound is not None:
            a = pick(a, lift(bound), None)
    return a


def _nan_to_num(
    x: Expr, *, nan: Operand = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> Expr:
    if posinf is None or neginf is None:
        raise FormulaError(
            "nan_to_num's defaults depend on the dtype, which a formula does not know: "
            "give posinf= and neginf="
        )
    return elementary.nan_to_num(lift(x), nan, posinf, neginf)


def _full_like(a: Expr, fill_value: Operand, dtype: object = None) -> Expr:
    return cast(fill_value, bool if dtype is None and a.type == "bool" else dtype)


def _ignoring_nan(pick: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    return where(ops.isnan(lift(a)), b, where(ops.isnan(lift(b)), a, pick(a, b)))


def _reduction(name: str, reduction: Callable[[Expr], Expr]) -> Callable[..., Expr]:
    def call(a: Expr, axis: object = None, *, keepdims: bool = False, dtype: object = None) -> Expr:
        result = axes.reduce(
            name, reduction, a if dtype is None else cast(a, dtype), axis, keepdims
        )
        is_truth = name in ("any", "all") or (a.type == "bool" and name.endswith(("max", "min")))
        return truth(result) if is_truth else result

    return call


def _spread(name: str, finish: Callable[[Expr], Expr]) -> Callable[..., Expr]:
    def call(a: Expr, axis: object = None, *, ddof: Operand = 0, keepdims: bool = False) -> Expr:
        return axes.reduce(name, lambda x: finish(axes.variance(x, ddof)), a, axis, keepdims)

    return call


def _nanmax(
    a: Expr, axis: object = None, *, initial: float | None = None, keepdims: bool = False
) -> Expr:
    def largest(x: Expr) -> Expr:
        if initial is not None:  # Then a row of NaNs needs no reduction of its own to be found.
            return ops.row_max(ops.at_least(initial, x))
        top = ops.row_max(ops.where(ops.isnan(x), -math.inf, x))
        return ops.where(ops.row_max(~ops.isnan(x)) > 0, top, math.nan)

    return axes.reduce("nanmax", largest, a, axis, keepdims)


def _norm(x: Expr, ord: float | None = None, axis: object = None, keepdims: bool = False) -> Expr:
    return axes.reduce("norm", partial(axes.norm, order=ord), x, axis, keepdims)


def _vector_norm(x: Expr, *, axis: object = None, keepdims: bool = False, ord: float = 2) -> Expr:
    return _norm(x, ord, axis, keepdims)


_SAME_NAME = """sqrt floor exp expm1 log log1p logaddexp tanh sin cos arctan arcsinh erf erfc
    sinh cosh arcsin arccos arccosh arctanh arctan2 cbrt hypot fmod"""

_REDUCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "sum": ops.row_sum,
    "mean": axes.mean,
    "max": axes.largest,
    "amax": axes.largest,
    "min": axes.smallest,
    "amin": axes.smallest,
    "ptp": lambda x: axes.largest(x) - axes.smallest(x),
    "any": lambda x: ops.row_sum(x != 0),
    "all": lambda x: lift(ops.row_sum(x == 0) == 0),
}

UFUNCS: dict[str, Callable[..., Expr]] = {
    **{name: partial(combine, name) for name in _SAME_NAME.split()},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "float_power": operator.pow,
    "remainder": elementary.mod,
    "floor_divide": elementary.floor_divide,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "fabs": lambda x: abs(lift(x)),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": lambda a, b: truth(a) & truth(b),
    "logical_or": lambda a, b: truth(a) | truth(b),
    "logical_xor": lambda a, b: truth(a) ^ truth(b),
    "logical_not": lambda x: ~truth(x),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "isnan": lambda x: ops.isnan(lift(x)),
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "signbit": elementary.signbit,
    "maximum": maximum,
    "minimum": minimum,
    "fmax": partial(_ignoring_nan, maximum),
    "fmin": partial(_ignoring_nan, minimum),
    "sign": elementary.sign,
    "copysign": elementary.copysign,
    "heaviside": elementary.heaviside,
    "square": lambda x: lift(x) * x,
    "reciprocal": lambda x: 1 / x,
    "ceil": elementary.ceil,
    "trunc": elementary.trunc,
    "rint": elementary.rint,
    "tan": elementary.tan,
    "exp2": lambda x: 2**x,
    "log2": lambda x: ops.log(x) * (1 / math.log(2)),
    "log10": lambda x: ops.log(x) * (1 / math.log(10)),
    "expit": ops.sigmoid,
    "log_expit": lambda x: -ops.softplus(-lift(x)),
    "logit": elementary.logit,
    "ndtr": ops.ndtr,
    "xlogy": elementary.xlogy,
}
"""By the ufunc's name. Each takes expressions only."""

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _reduction(name, reduction) for name, reduction in _REDUCTIONS.items()},
    "var": _spread("var", operator.pos),
    "std": _spread("std", axes.root),
    "nanmax": _nanmax,
    "norm": _norm,
    "vector_norm": _vector_norm,
    "expand_dims": axes.expand_dims,
    "squeeze": axes.squeeze,
    "shape": axes.Shape,
    "where": where,
    "select": _select,
    "piecewise": _piecewise,
    "clip": _clip,
    "round": elementary.rounded,
    "around": elementary.rounded,
    "fix": elementary.trunc,
    "sinc": elementary.sinc,
    "polyval": lambda p, x: elementary.polyval(p, x),
    "nan_to_num": _nan_to_num,
    "astype": lambda x, dtype, copy=True: cast(x, dtype),
    "copy": operator.pos,
    "full_like": _full_like,
    "zeros_like": lambda a, dtype=None: _full_like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: _full_like(a, 1, dtype),
}
"""The functions that are not ufuncs. Each takes its arguments as the user wrote them."""

_METHODS = "sum mean max min var std any all squeeze clip round astype copy"

METHODS = {name: FUNCTIONS[name] for name in _METHODS.split()}
