"""Reads functions and their parameters from a command line."""

from __future__ import annotations

import runpy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from nonlin.engine.arrays import Array
from nonlin.functions.activation import Activation
from nonlin.functions.registry import KINDS, get

NAME_HELP = "A name, LIBRARY:NAME, or FILE.py:NAME for an activation of your own."

Settings = Annotated[
    list[str] | None,
    typer.Option("--set", "-s", metavar="NAME=VALUE", help="Set a parameter. Repeatable."),
]


@contextmanager
def as_bad_input() -> Iterator[None]:
    """Report the library's TypeError, which means a wrong parameter or dtype, as bad input."""
    try:
        yield
    except TypeError as error:
        raise ValueError(error) from error


def find(name: str, settings: Sequence[str] | None = None, *, vectors: bool = False) -> Any:
    """Return the function, with `settings` as its defaults.

    With `vectors`, a row function's parameter may be a .npy file, with a value for each column.
    """
    parameters = dict(map(_setting, settings or ()))
    files = {key: x for key, x in parameters.items() if str(x).lower().endswith(".npy")}
    if files and not (vectors and "axis" in find(name).defaults):
        raise ValueError(f"{min(files)} can be a file only when a row function is applied")
    parameters |= {key: _loaded(Path(path)) for key, path in files.items()}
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
    """Read NAME=VALUE. The value is a number, several, None, or a word as in approximate=tanh."""
    name, separator, value = text.partition("=")
    if not separator:
        raise typer.BadParameter(f"--set takes NAME=VALUE, not {text!r}")
    try:
        values = numbers(name, value)
    except ValueError:
        return name, None if (name, value.lower()) == ("axis", "none") else value
    return name, values if "," in value else values[0]


def _loaded(path: Path) -> Array:
    from nonlin.cli import npy

    with npy.opened(path) as (file, header):
        return np.frombuffer(file.read(), header.dtype).reshape(header.shape)


def _defined_in(path: str, name: str) -> Any:
    defined = runpy.run_path(path)
    if name not in defined:
        raise ValueError(f"{path} does not define {name}")
    if getattr(defined[name], "kind", None) not in KINDS:
        raise ValueError(f"{name} in {path} is not an activation: put @nl.activation above it")
    return defined[name]


def _refuse_arrays(function: Activation) -> None:
    """Refuse a list for one number, because it would broadcast against each tile of a file."""
    for name, default in function.formula.signature.defaults.items():
        if isinstance(value := function.defaults.get(name), tuple) and not isinstance(
            default, tuple
        ):
            raise ValueError(f"{name} takes one number, such as 0.5, not the list {value}")
