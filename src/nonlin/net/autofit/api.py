"""`fit_table`, and the steps of it that the command line shares."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nonlin.files import replacing
from nonlin.net.autofit.design import designed
from nonlin.net.autofit.kinds import Inferred, inferred
from nonlin.net.config import TableOptions
from nonlin.net.data.feeds import Feed
from nonlin.net.data.notation import Notation
from nonlin.net.errors import ConfigError
from nonlin.net.network import FilePath, Network
from nonlin.net.placement import Placement
from nonlin.net.plan import Plan


def fit_table(
    data: Any,
    target: str | None = None,
    *,
    task: str | None = None,
    query: str | None = None,
    columns: Mapping[str, str] | None = None,
    table: Mapping[str, Any] | None = None,
    config: FilePath | Mapping[str, Any] | None = None,
    write_config: FilePath | None = None,
    seed: int = 0,
    dtype: Any = "float32",
    device: Placement = None,
    verbose: bool = True,
    **training: Any,
) -> Network:
    """Train a network that predicts the column `target` from the other columns of a table.

    It infers what each column holds and what the task is, holds out some rows, stops early, and
    ends on the best epoch.

    Args:
        data: A pandas, Polars, Arrow or Dask frame, a dict of columns, or the path of a file.
        target: The column to predict.
        task: "regression", "classification" or "ranking", in place of the inferred one.
        query: For ranking, the column within whose values rows are ranked by `target`.
        columns: Overrules what was inferred. It maps names or patterns to "numbers", "categories",
            "dates", "text" or "ignore".
        table: Keys of a config's `[table]`, such as `{"missing": [-999]}`.
        config: A config to train as its `[train]` says, in place of a `target`.
        write_config: A TOML or JSON file to save the config in, for editing.
        seed: Decides the initial weights, the held-out rows and the order of the batches.
        dtype: "float32" or "float64".
        device: Where the layers run.
        verbose: Print what was inferred, and the figures on the held-out rows.
        **training: Keys of a config's `[train]`, such as `epochs`. `validation` may be a table.

    Returns:
        The trained network.
    """
    if (target is None) == (config is None):
        raise ConfigError("fit_table needs either a target or a config")
    if config is None:
        assert target is not None
        data, found, config = config_for(data, target, task, query, columns or {}, table or {})
        if verbose:
            print(f'{found}\nTo overrule it, pass columns={{"NAME": "KIND"}} or task="TASK".\n')
    elif task or query or columns or write_config:
        raise ConfigError("task, query, columns and write_config need a target, and not a config")
    if write_config is not None:
        save_config(config, table or {}, training, Path(write_config))  # type: ignore[arg-type]
    model = Network(config, seed, dtype, device)
    model.read_tables(**table or {})
    plan = Plan(model, data, training)
    plan.run(progress=verbose)
    if verbose:
        print(plan.summary())
    return model


def config_for(
    data: Any,
    target: str,
    task: str | None,
    query: str | None,
    columns: Mapping[str, str],
    table: Mapping[str, Any],
) -> tuple[Feed, Inferred, dict[str, Any]]:
    """Return the opened table, what it was found to hold, and a config for it."""
    notation = Notation(TableOptions().updated(table), {})
    feed = Feed(data, notation, dict.fromkeys([target, query or target, "*"], False), keep=True)
    found = inferred(feed, target, task, query, columns)
    return feed, found, designed(found)


def save_config(
    config: Mapping[str, Any], table: Mapping[str, Any], training: Mapping[str, Any], path: Path
) -> None:
    """Write a config that repeats a run, with the keys that were given beside it."""
    import tomli_w

    given = {key: x for key, x in training.items() if isinstance(x, int | float | str | None)}
    if isinstance(training.get("validation"), str | os.PathLike):
        given.pop("validation", None)
    train = {key: x for key, x in {**config["train"], **given}.items() if x is not None}
    keys = TableOptions().updated(table).model_dump(exclude_defaults=True)
    tree = {**({"table": keys} if keys else {}), **config, "train": train}
    if path.suffix.lower() == ".json":
        text = json.dumps(tree, indent=2, ensure_ascii=False) + "\n"
    else:
        text = "\n".join(
            f"{f'[[{key}]]' if isinstance(value, list) else f'[{key}]'}\n"
            + "".join(_toml_line(tomli_w.dumps({name: x})) for name, x in entry.items())
            for key, value in tree.items()
            for entry in (value if isinstance(value, list) else [value])
        )
    with replacing(path) as draft:
        draft.write_text(text, "utf-8")


def _toml_line(text: str) -> str:
    """Put a list, which the library writes with an item on each line, on one line."""
    return text.replace("[\n    ", "[").replace(",\n]", "]").replace(",\n    ", ", ")
