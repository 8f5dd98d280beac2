"""The schema of a config, and the reading of one from TOML, JSON or a dict."""

from __future__ import annotations

import copy
import json
import os
import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from nonlin.net.errors import ConfigError, choices

MAX_CONFIG_BYTES = 16 * 2**20
MAX_LAYERS = 100_000
MAX_NESTING = 32

_NESTED = (dict, list, tuple)
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){64}""")


def _plain(value: Any) -> Any:
    """Convert NumPy's numbers and arrays, and tuples, to what a file would have."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else _plain(value)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | Mapping) else _plain(value)


def _words(value: Any) -> Any:
    """A number such as -999 may stand for a gap, with or without quotes and brackets."""
    listed = _listed([value] if isinstance(value, int | float | np.number) else value)
    if not isinstance(listed, list):
        return listed
    return [str(word) if isinstance(word, int | float | np.number) else word for word in listed]


def _delimiter(value: Any) -> Any:
    return "\t" if value in (r"\t", "tab") else value


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("it must be the name of a text encoding, such as cp1250") from None
    return name


def _input(value: Any) -> Any:
    return {"layer": value} if isinstance(value, str) else value


Name: TypeAlias = Annotated[str, Field(min_length=1, max_length=1000)]
Names: TypeAlias = Annotated[list[str], BeforeValidator(_listed)]
Words: TypeAlias = Annotated[list[str], BeforeValidator(_words)]
Flag: TypeAlias = Annotated[bool, BeforeValidator(_plain)]
Count: TypeAlias = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_whole)]
Size: TypeAlias = Annotated[Count, Field(gt=0)]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Input(Schema):
    layer: Name
    output: Literal["output", "pre_activation"] = "output"
    parameter: Name | None = None


class NodeOptions(Schema):
    """The keys of every `[[layer]]`. Each type adds its own."""

    name: Name
    type: str
    inputs: Annotated[
        list[Annotated[Input, BeforeValidator(_input)]], BeforeValidator(_listed)
    ] = []
    size: Size | None = None
    device: str = "cpu"
    show_layer_stat: Flag = False


class ParameterOptions(Schema):
    name: Name
    value: Any = None  # a number, or an array of the parameter's shape
    initial_mean: float | None = None
    initial_std: Annotated[float, Field(ge=0)] | None = None
    static: Flag = False
    decay: Flag = True
    shrinkage: Annotated[float, Field(ge=0)] = 0
    device: str | None = None


class TableOptions(Schema):
    """The keys of `[table]`: how files are written. What is None is found from each file."""

    delimiter: Annotated[str, Field(pattern=r'^[^\r\n"]$'), BeforeValidator(_delimiter)] | None = (
        None
    )
    decimal: Literal[".", ","] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    quoted: Flag | None = None
    sheet: Annotated[str, BeforeValidator(str)] | None = None
    skip: Count = 0
    header: Names | None = None
    missing: Words = []

    def updated(self, changes: Mapping[str, Any]) -> TableOptions:
        """Return a copy with other values. Words for a gap join the earlier ones, unless empty."""
        new = validated(TableOptions, {**self.model_dump(), **changes}, "[table]")
        missing = list(dict.fromkeys(self.missing + new.missing)) if new.missing else []
        return new.model_copy(update={"missing": missing})


class TrainOptions(Schema):
    """The keys of `[train]`: the defaults of `nonlin train` and `fit_table` for one config."""

    epochs: Size = 20
    batch_size: Size = 32
    optimizer: Literal["adam", "sgd"] | None = None
    learning_rate: float | None = None
    momentum: float | None = None
    weight_decay: float | None = None
    validation: Annotated[float, Field(gt=0, lt=1)] | None = None
    patience: Size | None = None
    average: Annotated[float, Field(gt=0, le=1)] | None = None
    monitor: str | None = None


class Config(Schema):
    layer: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=MAX_LAYERS)]
    parameter: list[dict[str, Any]] = []
    table: dict[str, Any] = {}
    train: dict[str, Any] = {}
    device: str = "cpu"  # these four are defaults for the layers
    dropout_scaling: Literal["train", "test"] = "train"
    show_layer_stat: Flag = False
    log_error_clipping: Flag = False

    def without_values(self) -> dict[str, Any]:
        """Return a copy as a dict, less the initial values, which a checkpoint has no use for."""
        tree = {key: getattr(self, key) for key in sorted(self.model_fields_set)}
        tree["parameter"] = [{k: v for k, v in p.items() if k != "value"} for p in self.parameter]
        return copy.deepcopy(tree)


S = TypeVar("S", bound=Schema)


def validated(schema: type[S], given: Any, where: str) -> S:
    """Check `given` against a schema, and word the first problem as a `ConfigError`."""
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        problems = error.errors()
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    path, wrong = problem["loc"], problem["input"]
    key = ".".join(map(str, path))
    if problem["type"] == "extra_forbidden":
        known = (schema if len(path) == 1 else Input).model_fields
        raise ConfigError(f"{where}: unknown key {key!r}; {choices(path[-1], known)}")
    if problem["type"] == "missing":
        raise ConfigError(f"{where}: the key {key!r} is missing")
    shown = f", not {wrong!r:.60}" if isinstance(wrong, str | int | float) else ""
    raise ConfigError(f"{where}: {key}: {problem['msg']}{shown}")


def read_config(source: str | os.PathLike[str] | Mapping[str, Any]) -> Config:
    if isinstance(source, Mapping):
        return _config(dict(source), "the config")
    path = Path(source)
    with path.open("rb") as file:
        content = file.read(MAX_CONFIG_BYTES + 1)
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{path} is larger than a config may be, {MAX_CONFIG_BYTES >> 20} MiB")
    is_json = path.suffix.lower() == ".json"
    try:
        text = content.decode("utf-8-sig")
        tree = json.loads(text, object_pairs_hook=_without_repeats) if is_json else _toml(text)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}") from None
    return _config(tree, str(path))


def _config(tree: Any, where: str) -> Config:
    level = [tree] if isinstance(tree, _NESTED) else []
    for _ in range(MAX_NESTING):
        children = (x.values() if isinstance(x, dict) else x for x in level)
        level = [*{id(x): x for each in children for x in each if isinstance(x, _NESTED)}.values()]
    if level:
        raise _too_deep(where)
    return validated(Config, tree, where)


def _too_deep(where: object) -> ConfigError:
    return ConfigError(f"{where} is nested too deeply: a config may have {MAX_NESTING} levels")


def _toml(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):  # the parser takes time quadratic in the parts of a dotted key
        raise RecursionError
    return tomllib.loads(text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {repeated!r} is given twice")
    return table
