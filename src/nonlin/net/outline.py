"""Rewrites a short config as plain layers, with the sizes that only the data can tell.

Everything after this step, from the kernels to the exports, sees only the plain layers.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from nonlin.net.config import Config, NodeOptions, TableOptions
from nonlin.net.data.feeds import Feed
from nonlin.net.data.learning import Learned, Moments
from nonlin.net.data.preparation import Preparation
from nonlin.net.data.roles import WITHOUT_WEIGHTS, Roles
from nonlin.net.devices import HostArray
from nonlin.net.errors import ConfigError
from nonlin.net.layers.data import DataOptions
from nonlin.net.wiring import described_layers

Layers: TypeAlias = Mapping[str, NodeOptions]
Entry: TypeAlias = dict[str, Any]  # one `[[layer]]`

_OTHER = ".other"  # ends the names in a ranker's second tower
_LARGEST_EMBEDDING = 16


def needs_data(layers: Layers) -> bool:
    """Whether the network can only be built once it has seen the training data."""
    data = (each for each in layers.values() if isinstance(each, DataOptions))
    return any(
        (each.bins and not each.holds_ids) or _has_pattern(each) or _lacks_size(each)
        for each in data
    )


def resolved(
    config: Config, layers: Layers, options: TableOptions, feed: Feed | None = None
) -> tuple[Config, Layers, dict[str, Learned]]:
    """Return the plain config, its layers, and whatever preparation was learned on the way."""
    learned: dict[str, Learned] = {}

    def then(rewritten: Config) -> tuple[Config, Layers]:
        return rewritten, layers if rewritten is config else described_layers(rewritten)

    config, layers = then(_with_one_column_each(config, layers, feed))
    if feed is not None:
        sized, learned = _with_sizes_from_data(config, Preparation(layers, options), feed)
        config, layers = then(sized)
    config, layers = then(_with_other_sizes(config, layers))
    config, layers = then(_with_second_tower(config, layers))
    copies = {name + _OTHER: each for name, each in learned.items() if name + _OTHER in layers}
    return config, layers, copies | learned


def _has_pattern(layer: DataOptions) -> bool:
    return layer.encoding == "categories" and any("*" in name for name in layer.columns or ())


def _lacks_size(layer: DataOptions) -> bool:
    if layer.has_vocabulary:
        return layer.size is None and layer.vocabulary is None
    return layer.width is None


def _with_layers(config: Config, entries: list[Entry]) -> Config:
    same = len(entries) == len(config.layer) and all(map(operator.is_, entries, config.layer))
    return config if same else config.model_copy(update={"layer": entries})


def _with_one_column_each(config: Config, layers: Layers, feed: Feed | None) -> Config:
    """Give each column of a layer of categories its own data layer, and its own embedding."""
    columns, taken = {}, [name for each in Roles(layers).data.values() for name in each.patterns]
    for name, layer in layers.items():
        if isinstance(layer, DataOptions) and layer.encoding == "categories":
            found = layer.patterns
            if feed is not None and _has_pattern(layer):
                found = feed.first.table.matching(found, taken)
            if len(found) > 1 or _has_pattern(layer):
                columns[name] = found
    if not columns:
        return config
    return _with_layers(config, [x for e in config.layer for x in _split(e, layers, columns)])


def _split(entry: Entry, layers: Layers, columns: Mapping[str, list[str]]) -> Iterator[Entry]:
    layer = layers[entry["name"]]
    source = next((port for port in layer.inputs if port.layer in columns), None)
    names = columns.get(source.layer if source else layer.name, [])
    if len(names) < 2:
        yield entry | ({"columns": names} if names and not source else {})
    elif source is None:
        yield from (entry | {"name": f"{layer.name}.{c}", "columns": [c]} for c in names)
    elif layer.type != "embedding":
        raise ConfigError(
            f"layer {layer.name!r}: only an embedding can read {source.layer!r}, "
            "which has several columns of categories"
        )
    else:
        own: Entry = {key: entry[key] for key in ("type", "size", "device") if key in entry}
        for i, column in enumerate(names):
            weights = f"{source.parameter or layer.name}.w{i}"
            port = {"layer": f"{source.layer}.{column}", "parameter": weights}
            yield {"name": f"{layer.name}.{column}", **own, "inputs": [port]}
        rest = {key: value for key, value in entry.items() if key != "size"}
        yield rest | {"type": "concat", "inputs": [f"{layer.name}.{column}" for column in names]}


def _with_sizes_from_data(
    config: Config, preparation: Preparation, feed: Feed
) -> tuple[Config, dict[str, Learned]]:
    data, twins, first = preparation.roles.data, preparation.roles.twins, feed.first
    present = {name for name in data if preparation.has(first, name)}
    unsized = [name for name in data if _lacks_size(data[name]) or data[name].bins]
    names = [n for n in data if n in present or (n in unsized and present.isdisjoint(twins[n]))]
    learned, summaries = preparation.learn(feed, names, [n for n in names if data[n].bins])
    found = preparation.found(first, names, labelled=False)[0]
    entries = {entry["name"]: entry for entry in config.layer}
    parameters: dict[str, HostArray] = {}
    for name in unsized:
        layer, entry = data[name], entries[name]
        if layer.has_vocabulary:
            size = len(learned[name].vocabulary or ()) + (layer.encoding != "labels")
        else:
            size = (
                next(found[n].width for n in twins[name] if n in found) * layer.outputs_per_column
            )
        entries[name] = {key: entry[key] for key in entry if key != "bins"} | {"size": size}
        if layer.bins and isinstance(summary := summaries[name], Moments):
            weights, bias = _ramps(summary.standardised(), layer.bins)
            shared = f"{twins[name][0]}.bins"
            parameters |= {f"{shared}.w0": weights, f"{shared}.bias": bias}
            entries = _with_bins(entries, preparation.roles, name, shared, len(bias))
    static = [{"name": name, "value": value, "static": True} for name, value in parameters.items()]
    update = {"layer": list(entries.values()), "parameter": [*config.parameter, *static]}
    return config.model_copy(update=update), learned


def _ramps(sample: HostArray, bins: int) -> tuple[HostArray, HostArray]:
    """Return an affine map to one output for each bin, which goes from -1 to 1 across that bin.

    The bins lie between quantiles. Clipped, this is the piecewise linear encoding of Gorishniy,
    Rubachev and Babenko, "On Embeddings for Numerical Features in Tabular Deep Learning" (2022).
    """
    ramps = []
    for column, values in enumerate(sample.T):
        edges = np.unique(values)
        if len(edges) > bins + 1:
            edges = np.unique(np.quantile(values, np.linspace(0, 1, bins + 1), method="nearest"))
        edges = edges[np.diff(edges, prepend=-np.inf) > 1e-5]  # float32 cannot resolve less
        ramps += [(column, low, high) for low, high in pairwise(edges)]
    columns, low, high = np.array(ramps or [(0, -1, 1)], float).T
    weights = np.zeros((sample.shape[1], len(columns)))
    weights[columns.astype(int), np.arange(len(columns))] = 2 / (high - low)
    return weights, -(high + low) / (high - low)


def _with_bins(
    entries: dict[str, Entry], roles: Roles, name: str, weights: str, size: int
) -> dict[str, Entry]:
    """Add a layer of fixed ramps after the data layer `name`, as one more input of its readers."""
    binned, port = f"{name}.bins", {"layer": name, "parameter": f"{weights}.w0"}
    keys = {"size": size, "activation": "hardtanh", "bias": f"{weights}.bias"}
    entries = {**entries, binned: {"name": binned, "type": "fc", "inputs": [port], **keys}}
    for reader, position in roles.readers.get(name, ()):
        if reader.type not in ("fc", "concat"):
            raise ConfigError(
                f"layer {reader.name!r}: only fc and concat can read a layer with bins"
            )
        inputs, shared = entries[reader.name]["inputs"], reader.inputs[position].parameter
        more = {"layer": binned, "parameter": f"{shared}.bins"} if shared else binned
        listed = [inputs] if isinstance(inputs, str | Mapping) else inputs
        entries[reader.name] = entries[reader.name] | {"inputs": [*listed, more]}
    return entries


def _with_other_sizes(config: Config, layers: Layers) -> Config:
    """Size each embedding by its vocabulary, and each `fc` that a cost reads by its label."""
    roles, sizes = Roles(layers), {}
    for name, layer in layers.items():
        if layer.size is None and layer.type == "embedding" and layer.inputs:
            if (ids := roles.data.get(layer.inputs[0].layer)) and (count := _size(ids)):
                sizes[name] = min(round(2 * count**0.5), count, _LARGEST_EMBEDDING)
        elif layer.size is None and layer.type == "fc":
            readers = {reader.type for reader, _ in roles.readers.get(name, ())}
            if "rank-cost" in readers:
                sizes[name] = 1
            elif label := roles.data.get(roles.predicted.get(name, "")):
                one_number = label.holds_ids and "multi-class-cross-entropy" not in readers
                sizes[name] = 1 if one_number else _size(label)
    sized = [e | {"size": sizes[e["name"]]} if sizes.get(e["name"]) else e for e in config.layer]
    return _with_layers(config, sized)


def _size(layer: DataOptions) -> int:
    if layer.vocabulary:
        return len(layer.vocabulary) + (layer.encoding != "labels")
    return layer.size or (0 if layer.holds_ids else layer.width or 0)


def _with_second_tower(config: Config, layers: Layers) -> Config:
    """Turn a `rank-cost` of a score, a grade and a query into one of two towers of one network."""
    entries = {entry["name"]: entry for entry in config.layer}
    for name, cost in layers.items():
        inputs = [port.layer for port in cost.inputs]
        if cost.type != "rank-cost" or len(inputs) < 3:
            continue
        if getattr(layers[inputs[2]], "encoding", None) != "groups":
            continue
        waiting = [inputs[0]]
        while waiting:
            if (own := waiting.pop()) + _OTHER not in entries:
                entries[own + _OTHER] = _copy(entries[own], layers[own])
                waiting += [port.layer for port in layers[own].inputs]
        label, check = f"{name}.label", f"{name}.pnpair"
        entries[label] = {"name": label, "type": "data", "size": 1}
        entries[check] = {"name": check, "type": "pnpair-validation", "inputs": inputs[:3]}
        entries[name] = entries[name] | {
            "inputs": [inputs[0], inputs[0] + _OTHER, label, *inputs[3:]]
        }
    return _with_layers(config, list(entries.values()))


def _copy(entry: Entry, layer: NodeOptions) -> Entry:
    if isinstance(activation := entry.get("activation"), Mapping) and activation.get("learnable"):
        raise ConfigError(f"layer {layer.name!r}: two towers cannot share a learnable activation")
    inputs = []
    for i, port in enumerate(layer.inputs):
        weights = None if layer.type in WITHOUT_WEIGHTS else port.parameter or f"{layer.name}.w{i}"
        inputs.append({"layer": port.layer + _OTHER, "output": port.output, "parameter": weights})
    copy = entry | {"name": layer.name + _OTHER, "inputs": inputs}
    return copy | ({"bias": f"{layer.name}.bias"} if getattr(layer, "bias", None) is True else {})
