"""What PyTorch's functions and a tensor's methods mean inside a formula.

Each entry takes PyTorch's arguments and has PyTorch's slope at a kink. The `torch.compile` backend
reads the same table, through `tracing.torch_function`. Nothing here imports PyTorch.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from nonlin.expr import axes, elementary, ops
from nonlin.expr.elementary import truth
from nonlin.expr.graph import Expr, FormulaError, Operand, lift, operand
from nonlin.expr.numpy_spelling import FUNCTIONS, UFUNCS, cast, where
from nonlin.expr.tracing import TORCH, Function
from nonlin.formulas import foreign, norms, smooth
from nonlin.formulas.catalogue import FORMULAS
from nonlin.formulas.rows import row_formula


def _like_ufunc(function: Function) -> Function:
    """`function` with its operands as expressions, under the names that PyTorch gives them."""

    def call(input: Any, *more: Any, other: Any = None, exponent: Any = None) -> Any:
        named = [value for value in (other, exponent) if value is not None]
        return function(*map(operand, (input, *more, *named)))

    return call


def _not_in_place(name: str, inplace: bool) -> None:
    if inplace:
        raise FormulaError(f"a formula cannot use {name} in place: write y = {name}(...)")


def _activation(formula: Callable[..., Expr], *parameters: str) -> Function:
    """A built-in that takes these parameters in PyTorch too, and then `inplace`."""

    def call(input: Operand, *args: Any, **kwargs: Any) -> Expr:
        _not_in_place(getattr(formula, "name", "an activation"), any(args[len(parameters) :]))
        if kwargs.keys() - set(parameters):
            raise TypeError("unknown option")
        return formula(input, *args[: len(parameters)], **kwargs)

    return call


def _add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Expr:
    return operand(input) + (other if lift(alpha).equals(1) else lift(alpha) * other)


def _sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Expr:
    return operand(input) - lift(alpha) * other


def _div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Expr:
    if rounding_mode == "floor":
        return elementary.floor_divide(input, other)
    if rounding_mode not in (None, "trunc"):
        raise FormulaError(f"rounding_mode must be 'floor' or 'trunc', not {rounding_mode!r}")
    return elementary.trunc(lift(input) / other) if rounding_mode else lift(input) / other


def _clamp(input: Operand, min: Operand | None = None, max: Operand | None = None) -> Expr:
    """Unlike np.clip, this has slope 1 at both bounds."""
    x = lift(input)
    for beyond, bound in ((operator.lt, min), (operator.gt, max)):
        if bound is not None:
            x = where(ops.isnan(lift(bound)), bound, where(beyond(x, bound), bound, x))
    return x


def _first_unless_beaten(beats: Function, input: Expr, other: Expr) -> Expr:
    """fmax or fmin, where a tie's gradient goes to `input`."""
    return where(beats(other, input) | ops.isnan(lift(input)), other, input)


def _lerp(input: Operand, end: Operand, weight: Operand) -> Expr:
    span, weight = lift(end) - input, lift(weight)
    return where(abs(weight) < 0.5, input + weight * span, end - span * (1 - weight))


def _logit(input: Operand, eps: Operand | None = None) -> Expr:
    return elementary.logit(input if eps is None else _clamp(input, eps, 1 - lift(eps)))


def _nan_to_num(input: Expr, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Any:
    return FUNCTIONS["nan_to_num"](
        input, nan=0.0 if nan is None else nan, posinf=posinf, neginf=neginf
    )


def _gelu(input: Operand, approximate: str = "none") -> Expr:
    if approximate not in ("none", "tanh"):
        raise FormulaError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return smooth.gelu(input) if approximate == "none" else smooth.gelu_tanh(input)


def _softplus(input: Operand, beta: Operand = 1.0, threshold: Operand = 20.0) -> Expr:
    return where(lift(input) * beta > threshold, input, smooth.softplus(input, beta))


def _hardtanh(x: Operand, min_val: Operand = -1.0, max_val: Operand = 1.0) -> Expr:
    return foreign.clip(x, min_val, max_val)


def _dropout(input: Expr, p: float = 0.5, training: bool = True) -> Expr:
    if training and not lift(p).equals(0):
        raise FormulaError(
            "a formula cannot use F.dropout in training: use nl.dropout on the result"
        )
    return input


def _to(input: Expr, *targets: object, dtype: object = None, **_: object) -> Expr:
    """A device among the targets changes nothing, since the call's arrays decide it."""
    for target in (*targets, dtype):
        if isinstance(target, Expr):
            input = cast(input, target.dtype)  # type: ignore[attr-defined]
        elif not (target is None or isinstance(target, str) or type(target).__name__ == "device"):
            input = cast(input, target)
    return input


def _full_like(
    input: Expr, fill_value: Operand, *, dtype: object = None, device: object = None
) -> Any:
    return FUNCTIONS["full_like"](input, fill_value, dtype)


def _tensor(data: Operand, dtype: object = None, device: object = None) -> Expr:
    return operand(data) if dtype is None else cast(data, dtype)


def _size(input: Expr, dim: int | None = None) -> Any:
    return axes.Shape(input) if dim is None else axes.Shape(input)[dim]


def _reduction(name: str) -> Function:
    def call(input: Expr, dim: object = None, keepdim: bool = False, **options: Any) -> Any:
        return FUNCTIONS[name](input, **{"axis": dim, "keepdims": keepdim, **options})

    return call


def _spread(name: str) -> Function:
    def call(
        input: Expr,
        dim: object = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: Operand | None = None,
        **options: Any,
    ) -> Any:
        ddof = int(unbiased) if correction is None else correction
        return _reduction(name)(input, dim, keepdim, ddof=ddof, **options)

    return call


class _Extreme(NamedTuple):
    values: Expr
    indices: Expr


def _extreme(
    name: str, input: Expr, dim: Any = None, keepdim: bool = False, *, other: Any = None
) -> Any:
    """`max` or `min`: of two tensors, or along a row, where the first extreme gets the gradient."""
    if other is not None or isinstance(dim, Expr) or hasattr(dim, "numel"):
        return UFUNCS[f"{name}imum"](operand(input), operand(dim if other is None else other))

    def index(x: Expr) -> Expr:
        extreme = ops.stop_gradient(axes.largest(x) if name == "max" else axes.smallest(x))
        return -ops.row_max(where((x == extreme) | ops.isnan(x), -ops.POSITION, -math.inf))

    def value(x: Expr) -> Expr:
        return ops.row_sum(where(index(x) == ops.POSITION, x, 0))

    return _Extreme(*(axes.reduce(name, part, input, dim, keepdim) for part in (value, index)))


def _norm(
    input: Expr, p: Any = 2, dim: object = None, keepdim: bool = False, dtype: object = None
) -> Any:
    return FUNCTIONS["norm"](cast(input, dtype), 2 if p == "fro" else p, dim, keepdim)


def _linalg_norm(x: Expr, ord: Any = 2, *args: Any, **kwargs: Any) -> Any:
    return _norm(x, ord, *args, **kwargs)


def _softmax(name: str, input: Expr, dim: object = None, dtype: object = None, **_: object) -> Expr:
    """Unlike nonlin's own, PyTorch's softmaxes make a row NaN if its maximum is infinite."""
    axes.require_last_axis(name, dim)
    x = cast(input, dtype)
    is_finite = abs(ops.row_max(x)) < math.inf
    value: Expr = row_formula(name)(x)
    return value * where(is_finite, 1, math.nan)


def _logsumexp(input: Expr, dim: object, keepdim: bool = False) -> Expr:
    return axes.reduce("logsumexp", row_formula("logsumexp"), input, dim, keepdim)


def _layer_norm(
    input: Expr,
    normalized_shape: Sequence[object],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: Operand = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    _require_one_axis("layer_norm", normalized_shape)
    return norms.layer_norm(
        input, 1 if weight is None else weight, 0 if bias is None else bias, eps
    )


def _rms_norm(
    input: Expr,
    normalized_shape: Sequence[object],
    weight: Operand | None = None,
    eps: Operand | None = None,
) -> Any:
    _require_one_axis("rms_norm", normalized_shape)
    if eps is None:  # It is then the machine epsilon. Only float32 rounds this factor to 1.
        eps = where(ops.LENGTH * (1 + 2.0**-30) == ops.LENGTH, 2.0**-23, 2.0**-52)
    return norms.rms_norm(input, 1 if weight is None else weight, eps)


def _normalize(input: Expr, p: Operand = 2.0, dim: object = 1, eps: Operand = 1e-12) -> Any:
    axes.require_last_axis("normalize", dim)
    if lift(p).equals(2):
        return norms.l2_normalize(input, eps)
    return input / _clamp(axes.norm(input, p), eps)


def _require_one_axis(name: str, shape: Sequence[object]) -> None:
    if isinstance(shape, axes.Shape) or (isinstance(shape, Sequence) and len(shape) != 1):
        raise FormulaError(f"a formula can use {name} only over the last axis: write x.shape[-1:]")


_SAME_AS_NUMPY = """sqrt floor ceil trunc exp exp2 expm1 log log2 log10 log1p logaddexp tanh sin cos
    tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh arctan2 erf erfc hypot fmod remainder
    floor_divide float_power multiply negative positive absolute square reciprocal less less_equal
    greater greater_equal not_equal logical_and logical_or logical_xor logical_not bitwise_and
    bitwise_or bitwise_xor isnan isinf isfinite signbit maximum minimum copysign heaviside expit
    ndtr xlogy"""

# PyTorch's and the operator module's other names, with NumPy's after the colon.
_RENAMED = """mul:multiply neg:negative pos:positive abs:absolute pow:power truediv:divide
    mod:remainder floordiv:floor_divide __floordiv__:floor_divide lt:less le:less_equal gt:greater
    ge:greater_equal eq:equal ne:not_equal and_:bitwise_and or_:bitwise_or xor:bitwise_xor
    __and__:bitwise_and __or__:bitwise_or __xor__:bitwise_xor invert:invert bitwise_not:invert
    asin:arcsin acos:arccos atan:arctan asinh:arcsinh acosh:arccosh atanh:arctanh atan2:arctan2
    sigmoid:expit fix:trunc"""

# Built-ins with PyTorch's name and defaults, each followed by the parameters that PyTorch has.
_ACTIVATIONS = [
    *("relu", "relu6", "hardsigmoid", "hardswish", "selu", "silu", "mish", "softsign"),
    *("tanhshrink", "log_sigmoid", "leaky_relu negative_slope", "threshold threshold value"),
    *("hardshrink lambd", "softshrink lambd", "elu alpha", "celu alpha"),
]

_ELEMENTWISE: dict[str, Function] = {
    **{name: UFUNCS[name] for name in _SAME_AS_NUMPY.split()},
    **{pair.split(":")[0]: UFUNCS[pair.split(":")[1]] for pair in _RENAMED.split()},
    **dict.fromkeys(["sign", "sgn"], lambda x: where(x > 0, 1, where(x < 0, -1, 0))),
    "rsqrt": lambda x: x**-0.5,
    "frac": lambda x: x - elementary.trunc(x),
    "sinc": elementary.sinc,
    "fmax": partial(_first_unless_beaten, operator.gt),
    "fmin": partial(_first_unless_beaten, operator.lt),
    "detach": ops.stop_gradient,
    "clone": operator.pos,
    "contiguous": operator.pos,
    "float": lift,
    "double": lift,
    "bool": truth,
    "int": partial(cast, dtype=int),
    "long": partial(cast, dtype=int),
    "half": partial(cast, dtype="float16"),
    "bfloat16": partial(cast, dtype="bfloat16"),
}

TORCH.update({name: _like_ufunc(function) for name, function in _ELEMENTWISE.items()})
TORCH.update({name: _reduction(name) for name in ("sum", "mean", "amax", "amin", "any", "all")})
TORCH.update(
    {name: _activation(FORMULAS[name], *names) for name, *names in map(str.split, _ACTIVATIONS)}
)
TORCH.update(
    {
        **dict.fromkeys(["sub", "subtract"], _sub),
        **dict.fromkeys(["div", "divide", "true_divide"], _div),
        **dict.fromkeys(["clamp", "clip"], _clamp),
        **dict.fromkeys(["to", "type", "type_as"], _to),
        **dict.fromkeys(["tensor", "as_tensor"], _tensor),
        "add": _add,
        "rsub": lambda input, other, *, alpha=1: _sub(other, input, alpha=alpha),
        "addcmul": lambda input, a, b, *, value=1: input + lift(value) * a * b,
        "addcdiv": lambda input, a, b, *, value=1: input + lift(value) * a / b,
        "clamp_min": lambda input, min: _clamp(input, min),
        "clamp_max": lambda input, max: _clamp(input, None, max),
        "round": lambda input, *, decimals=0: elementary.rounded(input, decimals),
        "where": lambda condition, input, other: where(condition, input, other),
        ".where": lambda input, condition, other: where(condition, input, other),
        "masked_fill": lambda input, mask, value: where(mask, value, input),
        "lerp": _lerp,
        "logit": _logit,
        "nan_to_num": _nan_to_num,
        "full_like": _full_like,
        "zeros_like": partial(_full_like, fill_value=0),
        "ones_like": partial(_full_like, fill_value=1),
        "new_tensor": lambda input, data: lift(data),
        "_threshold": TORCH["threshold"],
        "hardtanh": _activation(_hardtanh, "min_val", "max_val"),
        "gelu": _gelu,
        "softplus": _softplus,
        "dropout": _dropout,
        "getitem": axes.index,
        "size": _size,
        "unsqueeze": lambda input, dim: axes.expand_dims(input, dim),
        "squeeze": lambda input, dim=None: axes.squeeze(input, dim),
        "var": _spread("var"),
        "std": _spread("std"),
        "max": partial(_extreme, "max"),
        "min": partial(_extreme, "min"),
        "softmax": partial(_softmax, "softmax"),
        "log_softmax": partial(_softmax, "log_softmax"),
        "softmin": lambda input, *args, **kwargs: _softmax("softmax", -input, *args, **kwargs),
        "logsumexp": _logsumexp,
        "layer_norm": _layer_norm,
        "rms_norm": _rms_norm,
        "normalize": _normalize,
        "norm": _norm,
        "linalg_norm": _linalg_norm,
        "linalg_vector_norm": _linalg_norm,
    }
)
