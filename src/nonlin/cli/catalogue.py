"""`nonlin list` and `nonlin show`: describe the functions."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from typer import Argument, Option

from nonlin.cli import facts, other_names
from nonlin.cli.arguments import NAME_HELP, Settings, find
from nonlin.functions.registry import get, names


def list_(
    kind: Annotated[
        Literal["elementwise", "axis", "gated", "random"] | None,
        Option(help="Only functions of this kind."),
    ] = None,
    others: Annotated[
        bool, Option("--aliases", help="Other libraries' names, and what each means.")
    ] = False,
) -> None:
    """List the functions, one to a line."""
    if others:
        kinds = {name: other_names.meant_by(name).kind for name in other_names.ALIASES}
        rows = dict(other_names.translation(name) for name in kinds if kind in (None, kinds[name]))
    else:
        functions = {} if kind == "random" else {name: get(name) for name in names(kind)}
        functions |= facts.random_functions() if kind in (None, "random") else {}
        rows = {name: facts.summary(functions[name]) for name in sorted(functions)}
    width = max(map(len, rows), default=0)
    print("\n".join(f"{name:{width}}  {text}" for name, text in rows.items()))


def show(name: Annotated[str, Argument(help=NAME_HELP)], settings: Settings = None) -> None:
    """Show a function's formula, parameters, other names and error bounds."""
    alias = None if settings else other_names.listed_as(name)
    random = None if settings else facts.random_functions().get(name)
    function = other_names.meant_by(alias) if alias else random or find(name, settings)
    requirement = getattr(getattr(function, "formula", None), "requires", None)
    unset = bool(alias and other_names.needs_values(alias))
    bounds = facts.error_bounds(function, any_parameters=unset)
    text = " ".join([definition := facts.definition(function), *bounds.values()])
    print(" is ".join(other_names.translation(alias)) if alias else facts.call(function))
    print_fields(
        {
            "formula": [definition],
            "kind": ["random" if random else function.kind],
            "needs": [requirement.text] if requirement else [],
            "other names": [] if random or ".py:" in name else other_names.of(function.name),
            **{f"{part} error": [bound] for part, bound in bounds.items()},
            "error": [] if bounds else ["No bound is promised."],
            "where": [meaning for symbol, meaning in facts.NOTATION.items() if symbol in text],
        }
    )


def print_fields(fields: Mapping[str, Sequence[str]]) -> None:
    """Print each label beside its lines, and leave out a label that has none."""
    indent, columns = max(map(len, fields)) + 4, max(shutil.get_terminal_size().columns, 40)
    for label, texts in fields.items():
        lines = [line for text in texts for line in textwrap.wrap(text, columns - indent)]
        for number, line in enumerate(lines):
            print(f"  {'' if number else label}".ljust(indent) + line)
