"""Builds a config's layers, each after its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from typing import Any

from nonlin.net.config import Config, NodeOptions, validated
from nonlin.net.devices import Devices
from nonlin.net.errors import ConfigError, choices
from nonlin.net.initialization import ParameterStore
from nonlin.net.layers.node import Node
from nonlin.net.layers.registry import layer_type, type_name

_INHERITED = ("device", "dropout_scaling", "show_layer_stat", "log_error_clipping")


def described_layers(config: Config) -> dict[str, NodeOptions]:
    """Check each layer's keys, and return the layers in running order."""
    described: dict[str, NodeOptions] = {}
    for position, table in enumerate(config.layer, 1):
        options = _options(config, table, position)
        if described.setdefault(options.name, options) is not options:
            raise ConfigError(f"two layers are called {options.name!r}")
    return {name: described[name] for name in _in_order(described)}


def build_layers(
    described: Mapping[str, NodeOptions], devices: Devices, store: ParameterStore
) -> dict[str, Node]:
    layers: dict[str, Node] = {}
    for name, options in described.items():
        with _blaming(f"layer {name!r}"):
            inputs = [layers[given.layer].port(given.output) for given in options.inputs]
            layers[name] = layer_type(options.type)(options, inputs, devices[options.device], store)
    store.check_all_used()
    return layers


def needed_for(layers: Mapping[str, Node], wanted: Iterable[Node]) -> list[Node]:
    """Return `wanted` and every layer that they read, in running order."""
    needed = set(wanted)
    for layer in reversed(list(layers.values())):
        if layer in needed:
            needed.update(port.node for port in layer.inputs)
    return [layer for layer in layers.values() if layer in needed]


@contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def _options(config: Config, table: Mapping[str, Any], position: int) -> NodeOptions:
    name = table.get("name")
    where = f"layer {name!r:.100}" if isinstance(name, str) else f"layer number {position}"
    with _blaming(where):
        kind = type_name(table.get("type"))
    schema = layer_type(kind).Options
    inherited = {key: getattr(config, key) for key in _INHERITED if key in schema.model_fields}
    return validated(schema, {**inherited, **table, "type": kind}, where)


def _in_order(described: Mapping[str, NodeOptions]) -> list[str]:
    """Sort the layers so that each follows its inputs. A config's own order stays if it does so."""
    reads = {name: [given.layer for given in each.inputs] for name, each in described.items()}
    positions = {name: position for position, name in enumerate(reads)}
    for name, sources in reads.items():
        for source in sources:
            if source not in reads:
                hint = choices(source, reads)
                raise ConfigError(f"layer {name!r}: its input {source!r} is not a layer; {hint}")
    if all(positions[source] < positions[name] for name in reads for source in reads[name]):
        return list(reads)
    try:
        return list(TopologicalSorter(reads).static_order())
    except CycleError as error:
        cycle = " → ".join(map(repr, error.args[1][:20]))
        raise ConfigError(f"layers read each other in a cycle: {cycle}") from None
