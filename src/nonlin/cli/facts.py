"""Describes a function in words: its call, its definition and its error bounds."""

from __future__ import annotations

import inspect
from itertools import starmap
from typing import Any

import nonlin
from nonlin import bounds
from nonlin.functions.activation import Activation
from nonlin.functions.registry import built_in, spelling

NOTATION = {
    "σ": "σ is the logistic function.",
    "Φ": "Φ is the normal distribution function.",
    " ULP": "ULP is the spacing of float32 or float64 at the true result.",
    "ULP + ": "s is how far that result moves when the input moves by one ULP.",
    " gap": "gap is max x − x, and for the top entry its lead.",
}

_SOFTMAX_BOUND = "(16 + 2 gap) ULP"
_ROW_BOUNDS = {
    **dict.fromkeys(["softmax", "log_softmax", "cross_entropy"], _SOFTMAX_BOUND),
    **dict.fromkeys(["sequence_softmax", "segment_softmax"], _SOFTMAX_BOUND),
    "logsumexp": f"{_SOFTMAX_BOUND} of max(|result|, |max x|)",
    "layer_norm": "8 ULP of |weight|·max(1, |normalised x|) + |bias|",
    **dict.fromkeys(["rms_norm", "l2_normalize"], "8 ULP"),
    "sparsemax": "8 ULP of the row's largest result",
    "entmax15": "16 ULP of the row's largest result",
    "maxout": "exact",
}
_GATES = {"glu": "sigmoid", "geglu": "gelu", "reglu": "relu", "swiglu": "silu"}


def random_functions() -> dict[str, Any]:
    """Return the public functions that take a seed. They have no place in `nl.names()`."""
    public = {name: x for name, x in vars(nonlin).items() if name[0] != "_" and callable(x)}
    return {
        name: x
        for name, x in public.items()
        if not inspect.isclass(x) and "seed" in inspect.signature(x).parameters
    }


def call(function: Any, **shown: str) -> str:
    """Return a call such as "elu(x, alpha=1)". `shown` stands in for some parameters' values."""
    arguments = inspect.signature(function).parameters.values()
    named = [x for x in arguments if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    inputs = [x.name for x in named if x.default is x.empty]
    optional = {x.name: x.default for x in named if x.name not in (*inputs, "out")}
    parameters = starmap(assignment, (getattr(function, "defaults", optional) | shown).items())
    return f"{_name(function)}({', '.join([*inputs, *parameters])})"


def assignment(name: str, value: object) -> str:
    return f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"


def definition(function: Any) -> str:
    """Return the first paragraph of the docstring, which has the formula and any kink's slope."""
    return " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())


def summary(function: Any) -> str:
    return definition(function).partition(". ")[0].rstrip(".")


def error_bounds(function: Any, *, any_parameters: bool = False) -> dict[str, str]:
    """Return the promised bounds of the "value" and the "slope". A user's function has none."""
    name = _name(function)
    if not _is_built_in(function):
        is_fast = isinstance(function, Activation) and not function.overrides
        if is_fast and (spelling(function) or {}).get("accuracy") == "fast":
            return {"value": f"{bounds.FAST:g}·max(1, |f|)", "slope": str(bounds.SLOPE)}
        return {}
    if function.kind == "axis":
        return {"value": _ROW_BOUNDS[name]} if name in _ROW_BOUNDS else {}
    at_defaults = not (any_parameters or getattr(function, "overrides", None))
    value, slope = bounds.of_value(_GATES.get(name, name), at_defaults), bounds.SLOPE
    if name in _GATES:
        value, slope = value.after_products(1), slope.after_products(2)
    return {"value": str(value), "slope": str(slope)}


def _name(function: Any) -> str:
    return str(getattr(function, "name", None) or function.__name__)


def _is_built_in(function: Any) -> bool:
    """Return whether this is a built-in, at any defaults, and not only a function of its name."""
    try:
        known = built_in(_name(function))
    except KeyError:
        return False
    return getattr(function, "family", type(function)) is getattr(known, "family", type(known))
