"""Functions and their parameters, as a command line spells them."""

from __future__ import annotations

import runpy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from nonlin.functions.activation import Activation
from nonlin.functions.registry import KINDS, get

NAME_HELP = "A name, LIBRARY:NAME, or FILE.py:NAME for an activation of your own."

Settings = Annotated[
    list[str] | None,
    typer.Option("--set", "-s", metavar="NAME=VALUE", help="Set a parameter. Repeatable."),
]


@contextmanager
def as_bad_input() -> Iterator[None]:
    """The library raises TypeError for a wrong parameter or dtype. Elsewhere it means a bug."""
    try:
        yield
    except TypeError as error:
        raise ValueError(error) from error


def find(name: str, settings: Sequence[str] | None = None) -> Any:
    """The function, with `settings` as its defaults."""
    parameters = dict(map(_setting, settings or ()))
    path, separator, own_name = name.rpartition(".py:")
    with as_bad_input():
        if separator:
            function = _defined_in(f"{path}.py", own_name).with_defaults(**parameters)
        else:
            function = get(name, **parameters)
    if isinstance(function, Activation):
        _refuse_arrays(function)
    return function


def numbers(option: str, text: str | None) -> Any:
    try:
        return tuple(map(_number, (text or "").rstrip(",").split(",")))
    except ValueError:
        raise ValueError(
            f"{option} needs numbers, with commas between, not {text or ''!r}"
        ) from None


def _number(text: str) -> float:
    return int(text) if text.strip().removeprefix("-").isdecimal() else float(text)


def _setting(text: str) -> tuple[str, Any]:
    """A number, several, None, or a word such as the "tanh" of approximate=tanh."""
    name, separator, value = text.partition("=")
    if not separator:
        raise typer.BadParameter(f"--set takes NAME=VALUE, not {text!r}")
    try:
        values = numbers(name, value)
    except ValueError:
        return name, None if (name, value.lower()) == ("axis", "none") else value
    return name, values if "," in value else values[0]


def _defined_in(path: str, name: str) -> Any:
    defined = runpy.run_path(path)
    if name not in defined:
        raise ValueError(f"{path} does not define {name}")
    if getattr(defined[name], "kind", None) not in KINDS:
        raise ValueError(f"{name} in {path} is not an activation: put @nl.activation above it")
    return defined[name]


def _refuse_arrays(function: Activation) -> None:
    """The library would broadcast one, and the commands work on pieces that have other shapes."""
    for name, default in function.formula.signature.defaults.items():
        if isinstance(value := function.defaults[name], tuple) and not isinstance(default, tuple):
            raise ValueError(f"{name} takes one number, such as 0.5, not the list {value}")
