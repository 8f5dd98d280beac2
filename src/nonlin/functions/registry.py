"""Functions by name: the catalogue's, other libraries' and users'."""

from __future__ import annotations

from functools import cache
from typing import Any, Protocol, TypeVar

import nonlin.formulas.torch_spelling  # noqa: F401  (lets formulas use PyTorch's functions)
from nonlin.expr.formula import Formula
from nonlin.formulas import aliases, fast, foreign
from nonlin.formulas.catalogue import FORMULAS
from nonlin.functions.activation import Activation
from nonlin.pickling import recipe

KINDS = ("elementwise", "axis", "gated")
ACCURACIES = ("full", "fast")


class Named(Protocol):
    name: str

    @property
    def kind(self) -> str: ...
    def with_defaults(self, **parameters: Any) -> Any: ...


F = TypeVar("F", bound=Named)

_BUILT_IN: dict[str, Named] = {}
_REGISTERED: dict[str, Named] = {}  # Users' functions, which `get` looks at first.

# Users cannot take these names, which have always been built in. They may take any later
# built-in's name, so that a new built-in never breaks a program that registered the same name.
_RESERVED = """abs brelu celu elu exponential geglu gelu gelu_tanh glu hardshrink hardsigmoid
    hardswish hardtanh identity leaky_relu linear log log1mexp log_sigmoid log_softmax logsumexp
    mish quick_gelu reciprocal reglu relu relu6 segment_softmax selu sequence_softmax sigmoid silu
    softmax softplus softrelu softshrink softsign sparse_plus sparse_sigmoid sqrt square
    squared_relu squareplus stanh swiglu tanh tanhshrink threshold"""


def register(function: F, name: str | None = None) -> F:
    """Let `get` and network configs find an activation, under its own name or `name`.

    A name that is taken is refused, except that of a built-in which is newer than version 0.1.
    `get` then gives your function, and `get("nonlin:name")` the built-in.
    """
    if getattr(function, "kind", None) not in KINDS:
        raise TypeError(f"register takes an activation, not {function!r}: use @nl.activation first")
    name = function.name if name is None else name
    if not isinstance(name, str) or not name.replace(".", "_").isidentifier():
        raise ValueError(f"name must be an identifier, not {name!r}")
    if name in _REGISTERED or name in _RESERVED.split():
        raise ValueError(f"the name {name!r} is taken")
    _REGISTERED[name] = function
    return function


def register_built_in(function: Named) -> None:
    _BUILT_IN[function.name] = function


def built_in(name: str) -> Any:
    """The built-in function `name`, even if a user has registered that name too."""
    return _BUILT_IN[name]


def names(kind: str | None = None) -> list[str]:
    """Every function's name, or those of one kind: "elementwise", "axis" or "gated"."""
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
    return sorted(name for name, f in (_BUILT_IN | _REGISTERED).items() if kind in (None, f.kind))


def get(name: str, /, **parameters: Any) -> Any:
    """The function called `name`, with `parameters` as its defaults.

    Args:
        name: A built-in or registered name, in any letter case, or another library's name as
            "library:name".
        **parameters: New defaults. `accuracy="fast"` takes a built-in's quicker form, if it has
            one: the error is then below 1e-6·max(1, |f|), and the far tails are lost.

    Example:
        >>> relu6 = nl.get("hardtanh", min_val=0, max_val=6)
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}")
    own = _users(name)
    if own and "accuracy" in getattr(own, "defaults", ()):  # It is that function's own parameter.
        return own.with_defaults(**parameters)
    accuracy = parameters.pop("accuracy", "full")
    if not isinstance(accuracy, str) or accuracy not in ACCURACIES:
        raise ValueError(f"accuracy must be 'full' or 'fast', not {accuracy!r}")
    if own:
        return own.with_defaults(**parameters)
    library, prefixed, bare = name.partition(":")
    if prefixed and library.lower() != "nonlin":
        target, parameters = aliases.resolve(library, bare, parameters)
        if isinstance(target, Formula):
            return _foreign(target.name).with_defaults(**parameters)
        found = _users(target) or _BUILT_IN.get(target)
    else:
        target, parameters = aliases.unprefixed(bare if prefixed else name, parameters)
        found = _BUILT_IN.get(target)
    if found is None:
        raise ValueError(f"unknown name {name!r}{_suggestions(name)}")
    if accuracy == "fast" and target in fast.BODIES:
        found = _fast(target)
    return found.with_defaults(**parameters)


def configured(name: str, defaults: dict[str, Any]) -> Any:
    return built_in(name).with_defaults(**defaults)


def _users(name: str) -> Named | None:
    """The user's function of that name. In another letter case, a reserved name comes first."""
    if name in _REGISTERED or name.lower() in _RESERVED.split():
        return _REGISTERED.get(name)
    if name in _BUILT_IN:
        return None
    alike = [f for known, f in list(_REGISTERED.items()) if known.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else None


def spelling(activation: Activation) -> dict[str, Any] | None:
    """The name and the arguments with which `get` finds an activation, if it can."""
    for name in fast.BODIES:
        if activation.name == f"{name}_fast" and activation.formula is _fast(name).formula:
            return {"name": name, "accuracy": "fast", **activation.defaults}
    hidden = [f"nonlin:{name}" for name in _REGISTERED.keys() & _BUILT_IN.keys()]
    for name in (*names(), *hidden):
        if getattr(get(name), "family", None) is activation.family:
            return {"name": name, **activation.defaults}
    return None


def elementwise(act: str | Activation) -> Activation:
    """An activation of one input, given itself or by name."""
    found = get(act) if isinstance(act, str) else act
    if not isinstance(found, Activation) or found.kind != "elementwise":
        raise TypeError(f"act must be an elementwise activation or the name of one, not {act!r}")
    return found


@cache
def _foreign(name: str) -> Activation:
    return Activation(getattr(foreign, name), recipe("foreign", name))


@cache
def _fast(name: str) -> Activation:
    return Activation(fast.fast_formula(name), recipe("fast", name))


def _suggestions(name: str) -> str:
    import difflib

    known = {spelling.lower(): spelling for spelling in [*aliases.spellings(), *names()]}
    nearest = difflib.get_close_matches(name.lower(), known, cutoff=0.5)
    if not nearest:
        return "; nonlin.names() lists them"
    return f"; did you mean {' or '.join(repr(known[match]) for match in nearest)}?"


for _name, _formula in FORMULAS.items():
    register_built_in(Activation(_formula, recipe("built-in", _name)))
