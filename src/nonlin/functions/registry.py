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

_REGISTERED: dict[str, Named] = {}


def register(function: F, name: str | None = None) -> F:
    """Let `get` and network configs find an activation, under its own name or `name`."""
    if getattr(function, "kind", None) not in KINDS:
        raise TypeError(f"register takes an activation, not {function!r}: use @nl.activation first")
    name = function.name if name is None else name
    if not isinstance(name, str) or not name.replace(".", "_").isidentifier():
        raise ValueError(f"name must be an identifier, not {name!r}")
    if name in aliases.UNPREFIXED or name in _REGISTERED:
        raise ValueError(f"the name {name!r} is taken")
    _REGISTERED[name] = function
    return function


def names(kind: str | None = None) -> list[str]:
    """Every registered name, or those of one kind: "elementwise", "axis" or "gated"."""
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
    return sorted(name for name, f in list(_REGISTERED.items()) if kind in (None, f.kind))


def get(name: str, /, **parameters: Any) -> Any:
    """The function called `name`, or "library:name", with `parameters` as its defaults.

    `accuracy="fast"` takes a built-in's quicker form, if it has one: the error is then below
    1e-6·max(1, |f|), and the far tails are lost.
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}")
    own = getattr(_REGISTERED.get(name), "defaults", ())  # a user's parameter may have this name
    accuracy = "full" if "accuracy" in own else parameters.pop("accuracy", "full")
    if not isinstance(accuracy, str) or accuracy not in ACCURACIES:
        raise ValueError(f"accuracy must be 'full' or 'fast', not {accuracy!r}")
    library, prefixed, own_name = name.partition(":")
    target: str | Formula = aliases.UNPREFIXED.get(name, name)
    if prefixed:
        target, parameters = aliases.resolve(library, own_name, parameters)
    if isinstance(target, Formula):
        return _foreign(target.name).with_defaults(**parameters)
    if target not in _REGISTERED:
        raise ValueError(f"unknown name {name!r}{_suggestions(name)}")
    found = _fast(target) if accuracy == "fast" and target in fast.BODIES else _REGISTERED[target]
    return found.with_defaults(**parameters)


def built_in(name: str) -> Any:
    """Return the built-in function `name`, for a pickle."""
    return _REGISTERED[name]


def configured(name: str, defaults: dict[str, Any]) -> Any:
    return built_in(name).with_defaults(**defaults)


def spelling(activation: Activation) -> dict[str, Any] | None:
    """The name and the arguments with which `get` finds an activation, if it can."""
    for name in fast.BODIES:
        if activation.name == f"{name}_fast" and activation.formula is _fast(name).formula:
            return {"name": name, "accuracy": "fast", **activation.defaults}
    for name in names():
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
    register(Activation(_formula, recipe("built-in", _name)))
