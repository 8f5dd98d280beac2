"""Saves a network as one safetensors file, whose metadata has a version and the state as JSON."""

from __future__ import annotations

import dataclasses
import json
import os
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from nonlin.files import replacing
from nonlin.net.data.learning import Learned
from nonlin.net.devices import HostArray
from nonlin.net.errors import CheckpointError, ConfigError
from nonlin.net.layers.activations import activation_spec
from nonlin.net.model import Model
from nonlin.net.optimizers import OPTIMIZERS, OptimizerState
from nonlin.net.placement import Placement
from nonlin.net.train.state import Best, Epoch, TrainingState

FORMAT, VERSION = "nonlin.net", "2"
_READABLE = ("1", "2")
_SINCE_VERSION_1: dict[str, Any] = {"outline": None, "best_epoch": None, "settings": {}}


M = TypeVar("M", bound=Model)


class Snapshot(NamedTuple):
    """Tensors are named `value/PARAMETER`, or likewise `best/`, `average/` or a slot's name."""

    state: dict[str, Any]
    tensors: Mapping[str, HostArray]


def snapshot(model: Model) -> Snapshot:
    training = model.trainer.state
    optimizer, best = training.optimizer.optimizer, training.best
    tensors = {f"best/{name}": value for name, value in best.values.items()} if best else {}
    tensors |= {f"average/{name}": value for name, value in training.average.items()}
    for name, parameter in model.parameters.items():
        arrays = (parameter.array, *training.optimizer.slots.get(name, ()))
        for slot, array in zip(("value", *optimizer.slots), arrays, strict=False):
            tensors[f"{slot}/{name}"] = parameter.device.to_host(array)
    learned = model.preparation.learned
    state = {
        "config": model.config,
        "outline": None if model.outline is model.config else model.outline,
        "seed": model.seed,
        "dtype": model.dtype.name,
        "preparation": {name: each.model_dump(exclude_none=True) for name, each in learned.items()},
        "optimizer": [optimizer.name, dataclasses.asdict(optimizer)],  # type: ignore[call-overload]
        "steps": training.optimizer.steps,
        "draws": training.draws,
        "history": list(training.history),
        "best": best and [best.epoch, best.score],
        "best_epoch": training.best_epoch,
        "settings": dict(training.settings),
    }
    return Snapshot(state, tensors)


def restore(kind: type[M], saved: Snapshot, device: Placement = None) -> M:
    """Build the network of a snapshot of any version."""
    state = _SINCE_VERSION_1 | saved.state
    values = _group(saved, "value")
    model = kind(state["config"], state["seed"], state["dtype"], device, _saved=values)
    model.outline = state["outline"] or model.outline
    learned = state["preparation"].items()
    model.preparation.learned = {name: Learned.model_validate(each) for name, each in learned}
    method, settings = state["optimizer"]
    optimizer = OptimizerState(OPTIMIZERS[method](**settings), state["steps"])
    _check_names(saved, model, optimizer.optimizer.slots, state["best"])
    groups = [_group(saved, slot) for slot in optimizer.optimizer.slots]
    for name in groups[0] if groups else ():
        parameter = model.parameters[name]
        optimizer.slots[name] = [parameter.on_device(group[name]) for group in groups]
    best = state["best"] and Best(*state["best"], values=_group(saved, "best"))  # type: ignore[misc]
    history = [Epoch(*epoch) for epoch in state["history"]]
    model.trainer.state = TrainingState(
        optimizer, state["draws"], history, best, state["best_epoch"], dict(state["settings"])
    )
    model.trainer.state.average = _group(saved, "average")
    return model


def write(path: str | os.PathLike[str], saved: Snapshot) -> None:
    state = as_json(saved.state)
    checksum = _checksum(state, saved.tensors, VERSION)
    metadata = {"format": FORMAT, "version": VERSION, "state": state, "checksum": checksum}
    with replacing(path) as draft:
        try:
            save_file(dict(saved.tensors), draft, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def read(path: str | os.PathLike[str], kind: type[M], device: Placement) -> M:
    Path(path).open("rb").close()  # for the usual errors about a missing file
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError) as error:
        raise CheckpointError(f"{path} is truncated, or not a checkpoint: {error}") from None
    if metadata.get("checksum") != _checksum(
        metadata.get("state", ""), tensors, metadata["version"]
    ):
        raise CheckpointError(f"{path} is damaged: its checksum does not match")
    try:
        return restore(kind, Snapshot(json.loads(metadata["state"]), tensors), device)
    except ConfigError as error:
        raise CheckpointError(f"cannot build the network in {path}: {error}") from None
    except (LookupError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} holds a state that makes no sense: {error!r}") from None


def is_checkpoint(path: str | os.PathLike[str]) -> bool:
    """Whether a file says that it is a checkpoint, of whichever version."""
    try:
        with safe_open(path, "numpy") as file:
            return bool((file.metadata() or {}).get("format") == FORMAT)
    except SafetensorError:
        return False


def as_json(tree: Any) -> str:
    return json.dumps(tree, sort_keys=True, default=_plain)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else activation_spec(value)


def _check_format(path: str | os.PathLike[str], metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise CheckpointError(f"{path} is a safetensors file, but not a nonlin checkpoint")
    if (version := metadata.get("version")) not in _READABLE:
        raise CheckpointError(
            f"{path} has format version {version}, and this nonlin reads up to {VERSION}"
        )


def _check_names(saved: Snapshot, model: Model, slots: Sequence[str], has_best: Any) -> None:
    """Every tensor must have a place. Version 1's checksum would pass one with a changed name."""
    trained = {parameter.name for parameter in model.trainer.parameters}
    stepped = model.parameters.keys() & {name for slot in slots for name in _group(saved, slot)}
    groups = {"value": model.parameters, "best": trained if has_best else ()}
    groups["average"] = trained if _group(saved, "average") else ()
    groups |= dict.fromkeys(slots, stepped)
    expected = {f"{group}/{name}": name for group, names in groups.items() for name in names}
    for key in sorted(saved.tensors.keys() ^ expected.keys()):
        raise ConfigError(
            f"the tensor {key!r} is {'missing' if key in expected else 'out of place'}"
        )
    for key, name in expected.items():
        tensor = saved.tensors[key]
        if tensor.shape != model.parameters[name].shape or tensor.dtype.kind != "f":
            raise ConfigError(f"the tensor {key!r} has another shape or dtype than its parameter")


def _checksum(state: str, tensors: Mapping[str, HostArray], version: str) -> str:
    """From version 2 on, it also covers each tensor's name, dtype and shape."""
    checksum = zlib.crc32(state.encode())
    for name in sorted(tensors):
        if version != "1":
            heading = json.dumps([name, tensors[name].dtype.name, tensors[name].shape])
            checksum = zlib.crc32(heading.encode(), checksum)
        checksum = zlib.crc32(tensors[name].data, checksum)
    return f"{checksum:08x}"


def _group(saved: Snapshot, group: str) -> dict[str, HostArray]:
    prefix, tensors = f"{group}/", saved.tensors.items()
    return {key.removeprefix(prefix): value for key, value in tensors if key.startswith(prefix)}
