"""What NumPy's and SciPy's functions mean inside a formula."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from nonlin.expr import axes, ops
from nonlin.expr.graph import ATTRIBUTES, NUMPY_CALLS, Expr, Operand, combine, lift


def _extremum(pick: Callable[[Expr, Expr], Expr], x: Expr, bound: Expr) -> Expr:
    if (bound.varies and not x.varies) or x.op == "const":
        x, bound = bound, x
    return ops.where(ops.isnan(lift(bound)), bound, pick(x, bound))


maximum = partial(_extremum, ops.at_least)
minimum = partial(_extremum, ops.at_most)


def clip(
    a: Expr,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Expr:
    a = lift(a)
    for pick, bound in ((maximum, a_min), (maximum, min), (minimum, a_max), (minimum, max)):
        if bound is not None:
            a = pick(a, lift(bound))
    return a


def _truth(x: Expr) -> Expr:
    return x if x.type == "bool" else x != 0


def sign(x: Expr) -> Expr:
    return ops.keep_nan(ops.where(x > 0, 1, ops.where(x < 0, -1, 0)), [lift(x)])


_SAME_NAME = "sqrt floor exp expm1 log log1p logaddexp tanh sin cos arctan arcsinh erf erfc"

NUMPY_CALLS.update({name: partial(combine, name) for name in _SAME_NAME.split()})
NUMPY_CALLS.update(
    add=operator.add,
    subtract=operator.sub,
    multiply=operator.mul,
    divide=operator.truediv,
    power=operator.pow,
    negative=operator.neg,
    positive=operator.pos,
    absolute=abs,
    fabs=abs,
    less=operator.lt,
    less_equal=operator.le,
    greater=operator.gt,
    greater_equal=operator.ge,
    equal=operator.eq,
    not_equal=operator.ne,
    logical_and=lambda a, b: _truth(a) & _truth(b),
    logical_or=lambda a, b: _truth(a) | _truth(b),
    logical_not=lambda x: ~_truth(x),
    where=lambda c, a, b: ops.where(c if isinstance(c, Expr) else lift(c), a, b),
    isnan=ops.isnan,
    maximum=maximum,
    minimum=minimum,
    clip=clip,
    sign=sign,
    expit=ops.sigmoid,
    ndtr=ops.ndtr,
    square=lambda x: x * x,
    reciprocal=lambda x: 1 / x,
    ceil=lambda x: -combine("floor", -x),
    log2=lambda x: combine("log", x) * (1 / math.log(2)),
    log10=lambda x: combine("log", x) * (1 / math.log(10)),
    zeros_like=lambda _: 0,
    ones_like=lambda _: 1,
)


def _reduction(name: str, reduction: Callable[[Expr], Expr]) -> Callable[..., Expr]:
    def call(a: Operand, axis: object = None, *, keepdims: bool = False) -> Expr:
        return axes.reduce(name, reduction, a, axis, keepdims)

    return call


def _spread(name: str, finish: Callable[[Expr], Expr]) -> Callable[..., Expr]:
    def call(a: Operand, axis: object = None, *, ddof: Operand = 0, keepdims: bool = False) -> Expr:
        return axes.reduce(name, lambda x: finish(axes.variance(x, ddof)), a, axis, keepdims)

    return call


NUMPY_CALLS.update(
    sum=_reduction("sum", ops.row_sum),
    mean=_reduction("mean", axes.mean),
    max=_reduction("max", axes.largest),
    amax=_reduction("amax", axes.largest),
    min=_reduction("min", axes.smallest),
    amin=_reduction("amin", axes.smallest),
    var=_spread("var", operator.pos),
    std=_spread("std", ops.sqrt),
    expand_dims=axes.expand_dims,
    squeeze=axes.squeeze,
)


def _method(function: Callable[..., Any]) -> Callable[[Expr], Callable[..., Any]]:
    return lambda x: partial(function, x)


_METHODS = "sum mean max min var std squeeze clip"

ATTRIBUTES.update({name: _method(NUMPY_CALLS[name]) for name in _METHODS.split()})
ATTRIBUTES.update(
    shape=axes.Shape, unsqueeze=_method(axes.expand_dims), __getitem__=_method(axes.index)
)
