"""Other libraries' names, in words: what one means, and which mean a given function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nonlin.cli import facts
from nonlin.formulas.aliases import LIBRARIES, REQUIRED, UNPREFIXED, Alias, Choice
from nonlin.functions.registry import get

ALIASES = {
    f"{library}:{name}": alias
    for library, listed in LIBRARIES.items()
    for name, alias in listed.items()
    if name
}


def listed_as(name: str) -> str | None:
    """Return the listed spelling of an alias that is given in any letter case, or None."""
    return next((spelling for spelling in ALIASES if spelling.lower() == name.lower()), None)


def needs_values(spelling: str) -> bool:
    return REQUIRED in ALIASES[spelling].defaults.values()


def meant_by(spelling: str) -> Any:
    """Return an alias's function, with nonlin's defaults where the other library has none."""
    return get(str(ALIASES[spelling].target) if needs_values(spelling) else spelling)


def translation(spelling: str) -> tuple[str, str]:
    """Return a pair such as "smaug:lrelu(slope=0.2)", "leaky_relu(x, negative_slope=slope)"."""
    alias = ALIASES[spelling]
    renamed = {ours: theirs for theirs, (ours, _) in alias.parameters.items()}
    return _with_parameters(spelling, alias.defaults), facts.call(meant_by(spelling), **renamed)


def of(name: str) -> list[str]:
    """Return the other names of a built-in function, each with its own parameters."""
    plain = [other for other, ours in UNPREFIXED.items() if other and ours == name]
    return plain + [
        _with_parameters(spelling, defaults)
        for spelling, alias in ALIASES.items()
        for defaults in _ways_to_mean(name, alias)
    ]


def _ways_to_mean(name: str, alias: Alias) -> list[dict[str, object]]:
    target = alias.target
    if not isinstance(target, Choice):
        return [alias.defaults] if getattr(target, "name", target) == name else []
    options = [option for option, chosen in target.options.items() if chosen == name]
    return [{**alias.defaults, target.parameter: option} for option in options]


def _with_parameters(spelling: str, defaults: Mapping[str, object]) -> str:
    parameters = [p if v is REQUIRED else facts.assignment(p, v) for p, v in defaults.items()]
    return f"{spelling}({', '.join(parameters)})" if parameters else spelling
