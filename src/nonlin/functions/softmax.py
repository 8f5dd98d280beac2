"""softmax and its relatives: their options, and the checks of those options."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nonlin.engine import arrays
from nonlin.engine.dispatch import adapter_for, is_symbolic, to_host
from nonlin.engine.rows import row_axes
from nonlin.expr import ops
from nonlin.expr.graph import Expr, FormulaError
from nonlin.expr.signature import Signature
from nonlin.formulas.rows import LAST, Options, row_formula
from nonlin.functions.activation import Activation
from nonlin.functions.family import Family, Member
from nonlin.pickling import forwarding, recipe

_MAX_EXACT_IN_FLOAT32 = 2**24

_OPTIONS = """

    `axis` is an integer, a tuple of them, or None for all. Entries where `where` is false count for
    nothing. `scale` is a finite number. `bias` is added after scaling, broadcasts against `x`, and
    can have a gradient. With `causal`, a query sees no later key, where the last query is aligned
    with the last key, and queries lie along the last axis other than `axis`.
"""
_DOCS = {
    "softmax": f"""exp(scale·x) / Σ exp(scale·x), along an axis.{_OPTIONS}
    A masked entry gives 0, and so does a row that is all masked or all -inf. Entries at +inf share
    their row evenly.

        weights = nl.softmax(queries @ keys.T, scale=0.125, causal=True)
    """,
    "log_softmax": f"""scale·x − ln Σ exp(scale·x), along an axis.{_OPTIONS}
    A masked entry gives -inf, and so does a row that is all masked or all -inf.

        log_probabilities = nl.log_softmax(logits)
    """,
    "logsumexp": f"""ln Σ exp(scale·x), along an axis, which the result loses.{_OPTIONS}
    With `keepdims` the axis stays, at length 1. The result for no entries is -inf.

        log_total = nl.logsumexp(log_weights, axis=0)
    """,
    "sparsemax": f"""The nearest probabilities: max(scale·x − τ, 0), along an axis.{_OPTIONS}
    The threshold τ makes each row sum to 1, and entries below it are exactly 0. Masks and
    infinities work as in softmax. The function is due to Martins and Astudillo (2016).

        weights = nl.sparsemax(scores, where=mask)
    """,
    "entmax15": f"""1.5-entmax: max(scale·x / 2 − τ, 0)², along an axis.{_OPTIONS}
    The threshold τ makes each row sum to 1. The result is sparser than softmax and smoother than
    sparsemax. Masks and infinities work as in softmax. The function is due to Peters, Niculae and
    Martins (2019).

        weights = nl.entmax15(scores, where=mask)
    """,
}


class Softmaxes(Family):
    """One of the functions. Each combination of its options has a formula of its own."""

    passes_floats_on = False

    def __init__(self, name: str) -> None:
        options: dict[str, Any] = {"axis": -1, "where": None}
        options |= {"keepdims": False} if name == "logsumexp" else {}
        options |= {"scale": 1.0, "bias": None, "causal": False}
        self.signature, self.doc = Signature(name, ("x",), options), inspect.cleandoc(_DOCS[name])

    @property
    def defaults(self) -> Mapping[str, Any]:
        return {"axis": -1, "scale": 1.0}

    def select(self, inputs: Sequence[Any], options: Mapping[str, Any]) -> Member:
        name, parameters, repeatable = self.signature.name, {}, True
        if (where := options.get("where")) is not None:
            parameters["where"], repeatable = checked_mask(where)
        if causal := bool(options.get("causal")):
            parameters[LAST.attr] = _last_keys(inputs, options.get("axis", -1))
        if isinstance(scale := options.get("scale", 1.0), Expr):
            inputs, scale = [inputs[0] * scale], 1.0
        if not math.isfinite(scale := arrays.as_real("scale", scale)):
            raise ValueError(f"scale must be finite, not {scale}")
        if scale != 1:
            parameters["scale"] = scale
        if (bias := options.get("bias")) is not None:
            parameters["bias"] = bias
        given = Options(where is not None, causal, scale != 1, bias is not None)
        keepdims = name != "logsumexp" or bool(options.get("keepdims"))
        return Member(row_formula(name, given, keepdims), inputs, parameters, repeatable)

    def select_for_any_shape(self, options: Mapping[str, Any]) -> Member:
        return self.select((), {**options, "causal": False})

    def constants(self, member: Member) -> Sequence[Any]:
        return [x for name, x in member.parameters.items() if name == LAST.attr]


def checked_mask(where: Any) -> tuple[Any, bool]:
    """Return `where` as an argument, and whether it was checked without reading its values.

    An additive mask, with 0 where an entry counts, would be read upside down. So floats are
    refused, and so are negative integers wherever they can be read without waiting for a device.
    """
    if isinstance(where, Expr):
        return ops.stop_gradient(where), True
    mask = where if adapter_for([where]) else arrays.as_array("where", where)
    kinds = arrays.kinds_of("where", mask)
    if kinds - set("biu") and not (isinstance(mask, np.ndarray) and not mask.size):
        raise TypeError(f"where must hold booleans, not {getattr(mask, 'dtype', 'floats')}")
    if "i" in kinds and not is_symbolic([mask]) and (to_host(mask) < 0).any():
        raise ValueError(
            "where must be true or 1 for the entries that count, but has negative entries: "
            "pass an additive mask as bias"
        )
    return mask, "i" not in kinds


def check_positions(name: str, x: Any, length: int) -> None:
    """Refuse a row so long that float32 cannot tell its positions apart."""
    is_long = length > _MAX_EXACT_IN_FLOAT32
    if is_long and arrays.float_dtype([arrays.numpy_dtype("x", x.dtype)]).itemsize < 8:
        raise ValueError(f"{name} takes rows of over 2**24 entries only in float64")


def _last_keys(inputs: Sequence[Any], axis: Any) -> Any:
    """Return, for each query, the position of the last key that it may see."""
    if not inputs or isinstance(inputs[0], Expr):
        raise FormulaError("causal needs the shape of x: pass it in a call on an array")
    x = inputs[0] if hasattr(inputs[0], "shape") else arrays.as_array("x", inputs[0])
    axes = row_axes(axis, len(x.shape))
    if len(axes) != 1 or any(size != size for size in x.shape):
        raise ValueError("causal needs one axis of keys, and an x whose shape is known")
    shape = [1] * len(x.shape)
    keys = int(x.shape[axes[0]])
    check_positions("causal", x, keys)
    if others := [i for i in range(len(shape)) if i not in axes]:
        shape[others[-1]] = int(x.shape[others[-1]])
    return np.arange(keys - math.prod(shape), keys, dtype=np.int32).reshape(shape)


def unpickled(name: str) -> Activation:
    """Return a new softmax for an unversioned pickle, which then sets its defaults."""
    made = Activation(SOFTMAXES[name].family, recipe("built-in", name))
    made._origin = SOFTMAXES[name]
    return made


SOFTMAXES = {name: Activation(Softmaxes(name), recipe("built-in", name)) for name in _DOCS}

globals()["__getattr__"] = forwarding(__name__)
