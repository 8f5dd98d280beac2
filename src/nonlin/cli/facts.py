"""What there is to say of a function: its formula, parameters and error bounds."""

from __future__ import annotations

import inspect
from itertools import starmap
from typing import Any

from nonlin import bounds
from nonlin.formulas.catalogue import FORMULAS
from nonlin.functions.activation import Activation
from nonlin.functions.registry import get, spelling

NOTATION = {
    "σ": "σ is the logistic function.",
    "Φ": "Φ is the normal distribution function.",
    " ULP": "ULP is the spacing of float32 or float64 at the true result.",
    "ULP + ": "s is how far that result moves when the input moves by one ULP.",
    " gap": "gap is max x − x, and for the top entry its lead.",
}

_ROW_BOUND = "(16 + 2 gap) ULP"
_GATES = {"glu": "sigmoid", "geglu": "gelu", "reglu": "relu", "swiglu": "silu"}

# The functions that are not one formula: their inputs, and what they compute.
_NOT_FORMULAS = {
    "softmax": ("x", "exp(scale·x) / Σ exp(scale·x), along an axis."),
    "log_softmax": ("x", "scale·x − ln Σ exp(scale·x), along an axis."),
    "logsumexp": ("x", "ln Σ exp(scale·x), along an axis, which the result loses."),
    "sequence_softmax": ("x, offsets", "softmax over each run of rows between two offsets."),
    "segment_softmax": ("x, index", "softmax over the rows that share an id."),
    "glu": ("x", "The gated linear unit: the first half of an axis, times σ of the second."),
}


def call(function: Any, **shown: str) -> str:
    """Such as "elu(x, alpha=1)". `shown` stands in for some parameters' values."""
    if isinstance(function, Activation):
        inputs = ", ".join(function.formula.signature.inputs)
    else:
        inputs = _NOT_FORMULAS[function.name][0]
    parameters = starmap(assignment, (function.defaults | shown).items())
    return f"{function.name}({', '.join([inputs, *parameters])})"


def assignment(name: str, value: object) -> str:
    return f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"


def definition(function: Any) -> str:
    """In words and symbols, with the slope at any kink."""
    if isinstance(function, Activation):
        return " ".join(inspect.cleandoc(function.__doc__ or "").partition("\n\n")[0].split())
    return _NOT_FORMULAS[function.name][1]


def summary(function: Any) -> str:
    return definition(function).partition(". ")[0].rstrip(".")


def error_bounds(function: Any, *, any_parameters: bool = False) -> dict[str, str]:
    """Of its "value" and its "slope", as far as they are promised."""
    name = function.name
    if function.kind == "axis":
        unit = " of max(|result|, |max x|)" if name == "logsumexp" else ""
        return {"value": _ROW_BOUND + unit}
    if isinstance(function, Activation) and function.formula is not _built_in(name):
        fast = (spelling(function) or {}).get("accuracy") == "fast" and not function.overrides
        return {"value": f"{bounds.FAST:g}·max(1, |f|)", "slope": str(bounds.SLOPE)} if fast else {}
    at_defaults = not (any_parameters or getattr(function, "overrides", None))
    value, slope = bounds.of_value(_GATES.get(name, name), at_defaults), bounds.SLOPE
    if name in _GATES:
        value, slope = value.after_products(1), slope.after_products(2)
    return {"value": str(value), "slope": str(slope)}


def _built_in(name: str) -> object:
    return getattr(get(name), "formula", None) if name in _GATES else FORMULAS.get(name)
