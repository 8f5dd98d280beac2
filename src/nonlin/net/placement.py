"""Moves a config's layers to other devices than those that it names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from nonlin.net.config import Config
from nonlin.net.errors import ConfigError, choices

# One device for everything, or the device that takes the place of each one named.
Placement: TypeAlias = str | Mapping[str, str] | None


def placed(config: Config, placement: Placement) -> Config:
    """Return the config with its devices overridden."""
    if placement is None:
        return config
    if isinstance(placement, str):
        return _moved(config, {}, placement)
    if not isinstance(placement, Mapping) or any(type(x) is not str for x in placement.values()):
        raise ConfigError(f"device must be a name, or a dict of names, not {placement!r}")
    tables = (*config.layer, *config.parameter)
    named = sorted({config.device, *(str(x["device"]) for x in tables if x.get("device"))})
    for name in placement.keys() - named:
        raise ConfigError(f"the config names no device {name!r}; {choices(name, named)}")
    moves = {name: placement.get(name, name) for name in named}
    return _moved(config, moves, moves[config.device])


def _moved(config: Config, moves: Mapping[str, str], default: str) -> Config:
    def moved(table: Mapping[str, Any]) -> dict[str, Any]:
        rest = {key: value for key, value in table.items() if key != "device"}
        device = moves.get(str(table.get("device")))
        return rest if device is None else {**rest, "device": device}

    tables = {key: [*map(moved, getattr(config, key))] for key in ("layer", "parameter")}
    return config.model_copy(update={**tables, "device": default})
