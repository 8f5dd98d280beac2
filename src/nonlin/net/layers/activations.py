"""How a config names an activation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nonlin.functions import registry
from nonlin.functions.activation import Activation
from nonlin.functions.configurable import Configurable
from nonlin.net.errors import ConfigError

ALONG_ROWS = ("softmax", "log_softmax", "sequence_softmax")


def find_activation(spec: Any) -> Any:
    """From a name, a table of a name and parameters, or the activation itself."""
    found: Any = spec
    if isinstance(spec, str | Mapping):
        parameters = {"name": spec} if isinstance(spec, str) else dict(spec)
        try:
            found = registry.get(parameters.pop("name", None), **parameters)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"activation: {error}") from None
    if not isinstance(found, Activation | Configurable):
        raise ConfigError("activation must be a name, a table with a name, or made by nonlin")
    if found.kind != "elementwise" and found.name not in ALONG_ROWS:
        raise ConfigError(
            f"activation {found.name} does not map a row to a row of the same size: "
            f"use an elementwise one, or one of {', '.join(ALONG_ROWS)}"
        )
    return found


def is_plain(activation: Any, name: str) -> bool:
    """Whether this is the catalogue's function `name`, with the default parameters."""
    known = registry.get(name)
    same = getattr(activation, "formula", None) is known.formula
    return same and all(
        isinstance(value, int | float) and value == known.defaults[key]
        for key, value in activation.defaults.items()
    )


def activation_spec(activation: Any) -> dict[str, Any]:
    """The table that finds an activation again."""
    if isinstance(activation, Configurable):
        return {"name": activation.name, **activation.defaults}
    if isinstance(activation, Activation) and (spec := registry.spelling(activation)):
        return spec
    raise ConfigError(
        f"a checkpoint cannot hold {activation!r}: give the config the name of an activation, "
        "after nonlin.register for one of your own"
    )
