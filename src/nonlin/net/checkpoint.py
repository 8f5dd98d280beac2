"""One safetensors file: the tensors, and in its metadata a format version and the rest as JSON."""

from __future__ import annotations

import dataclasses
import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from nonlin.files import replacing
from nonlin.net.data.encodings import Learned
from nonlin.net.devices import HostArray
from nonlin.net.errors import CheckpointError, ConfigError
from nonlin.net.layers.activations import activation_spec
from nonlin.net.optimizers import OPTIMIZERS, OptimizerState
from nonlin.net.placement import Placement
from nonlin.net.train.state import Best, Epoch, TrainingState

if TYPE_CHECKING:
    from nonlin.net.network import Network

FORMAT, VERSION = "nonlin.net", "1"


class Snapshot(NamedTuple):
    """Tensors are named `value/PARAMETER`, `best/PARAMETER`, or `SLOT/PARAMETER`."""

    state: dict[str, Any]
    tensors: Mapping[str, HostArray]


def snapshot(model: Network) -> Snapshot:
    training = model.trainer.state
    optimizer, best = training.optimizer.optimizer, training.best
    tensors = {f"best/{name}": value for name, value in best.values.items()} if best else {}
    for name, parameter in model.parameters.items():
        arrays = (parameter.array, *training.optimizer.slots.get(name, ()))
        for slot, array in zip(("value", *optimizer.slots), arrays, strict=False):
            tensors[f"{slot}/{name}"] = parameter.device.to_host(array)
    learned = model.preparation.learned
    state = {
        "config": model.config,
        "seed": model.seed,
        "dtype": model.dtype.name,
        "preparation": {name: each.model_dump(exclude_none=True) for name, each in learned.items()},
        "optimizer": [optimizer.name, dataclasses.asdict(optimizer)],  # type: ignore[call-overload]
        "steps": training.optimizer.steps,
        "draws": training.draws,
        "history": list(training.history),
        "best": best and [best.epoch, best.score],
    }
    return Snapshot(state, tensors)


def restore(kind: type[Network], saved: Snapshot, device: Placement = None) -> Network:
    state = saved.state
    values = _group(saved, "value")
    model = kind(state["config"], state["seed"], state["dtype"], device, _saved=values)
    learned = state["preparation"].items()
    model.preparation.learned = {name: Learned.model_validate(each) for name, each in learned}
    method, settings = state["optimizer"]
    optimizer = OptimizerState(OPTIMIZERS[method](**settings), state["steps"])
    groups = [_group(saved, slot) for slot in optimizer.optimizer.slots]
    for name in groups[0] if groups else ():
        parameter = model.parameters[name]
        optimizer.slots[name] = [parameter.on_device(group[name]) for group in groups]
    best = state["best"] and Best(*state["best"], values=_group(saved, "best"))  # type: ignore[misc]
    history = [Epoch(*epoch) for epoch in state["history"]]
    model.trainer.state = TrainingState(optimizer, state["draws"], history, best)
    return model


def write(path: str | os.PathLike[str], saved: Snapshot) -> None:
    state = as_json(saved.state)
    checksum = _checksum(state, saved.tensors)
    metadata = {"format": FORMAT, "version": VERSION, "state": state, "checksum": checksum}
    with replacing(path) as draft:
        try:
            save_file(dict(saved.tensors), draft, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def read(path: str | os.PathLike[str], kind: type[Network], device: Placement) -> Network:
    Path(path).open("rb").close()  # for the usual errors about a missing file
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError) as error:
        raise CheckpointError(f"{path} is truncated, or not a checkpoint: {error}") from None
    if metadata.get("checksum") != _checksum(metadata.get("state", ""), tensors):
        raise CheckpointError(f"{path} is damaged: its checksum does not match")
    try:
        return restore(kind, Snapshot(json.loads(metadata["state"]), tensors), device)
    except ConfigError as error:
        raise CheckpointError(f"cannot build the network in {path}: {error}") from None
    except (LookupError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} holds a state that makes no sense: {error!r}") from None


def as_json(tree: Any) -> str:
    return json.dumps(tree, sort_keys=True, default=_plain)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else activation_spec(value)


def _check_format(path: str | os.PathLike[str], metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise CheckpointError(f"{path} is a safetensors file, but not a nonlin checkpoint")
    if (version := metadata.get("version")) != VERSION:
        raise CheckpointError(
            f"{path} has format version {version}, and this nonlin reads version {VERSION}"
        )


def _checksum(state: str, tensors: Mapping[str, HostArray]) -> str:
    checksum = zlib.crc32(state.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].data, checksum)
    return f"{checksum:08x}"


def _group(saved: Snapshot, group: str) -> dict[str, HostArray]:
    prefix, tensors = f"{group}/", saved.tensors.items()
    return {key.removeprefix(prefix): value for key, value in tensors if key.startswith(prefix)}
