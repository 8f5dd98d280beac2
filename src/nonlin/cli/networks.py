"""The commands for networks. `nonlin.net` is slow to import, so each does that itself."""

import io
import json
import logging
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from nonlin.cli.outputs import earlier_file_kept, refuse_to_overwrite

Model = Annotated[Path, Argument(help="A checkpoint that `train` wrote.", dir_okay=False)]
Data = Annotated[
    Path,
    Argument(
        help="CSV, Excel, Parquet or a folder of it, JSON Lines, Feather, .npz, or - for stdin."
    ),
]
Device = Annotated[str | None, Option(help="Run every layer there: cpu, webgpu or cuda:N.")]
Table = Annotated[
    list[str] | None,
    Option(help="How the file is written, such as decimal=, or missing=-999.", metavar="KEY=VALUE"),
]


def _inferring(text: str, **others: Any) -> Any:
    return Option(help=text, rich_help_panel="Without a config", **others)


def _training(text: str, **others: Any) -> Any:
    return Option(help=text, rich_help_panel="Training (these override the config)", **others)


def train(
    files: Annotated[
        list[Path],
        Argument(
            help="A config in TOML or JSON, unless there is a --target; then the data.",
            metavar="[CONFIG] DATA",
        ),
    ],
    output: Annotated[
        Path, Option("--output", "-o", help="The checkpoint, saved every epoch.")
    ] = Path("model.safetensors"),
    target: Annotated[str | None, _inferring("The column to predict.")] = None,
    column: Annotated[
        list[str] | None,
        _inferring(
            "Read a column as numbers, categories, dates or text, or ignore it.",
            metavar="NAME=KIND",
        ),
    ] = None,
    task: Annotated[
        Literal["regression", "classification", "ranking"] | None,
        _inferring("By default, it is inferred from the target."),
    ] = None,
    query: Annotated[
        str | None, _inferring("Rank the rows that share this column's value.")
    ] = None,
    write_config: Annotated[Path | None, _inferring("Save the config, to edit it.")] = None,
    epochs: Annotated[int | None, _training("In all, also with --resume.", min=1)] = None,
    batch_size: Annotated[int | None, _training("Rows in a step.", min=1)] = None,
    optimizer: Annotated[Literal["adam", "sgd"] | None, _training("By default, adam.")] = None,
    learning_rate: Annotated[float | None, _training("The optimiser's step size.")] = None,
    momentum: Annotated[float | None, _training("For sgd.")] = None,
    weight_decay: Annotated[float | None, _training("The optimiser's weight decay.")] = None,
    validation: Annotated[
        str | None,
        _training("Data to evaluate after each epoch, or a share of the rows.", metavar="FILE|0.2"),
    ] = None,
    patience: Annotated[int | None, _training("Stop early after so many epochs.", min=1)] = None,
    monitor: Annotated[str | None, _training("The layer that decides early stopping.")] = None,
    seed: int = 0,
    dtype: Literal["float32", "float64"] = "float32",
    resume: Annotated[
        bool, Option("--resume", help="Go on from the checkpoint, with its settings.")
    ] = False,
    plot: Annotated[
        Path | None, Option(help="Draw the curves and each layer's statistics: .png, .svg or .pdf.")
    ] = None,
    table: Table = None,
    device: Device = None,
) -> None:
    """Train a network from a config, or from a table and its --target.

    Ctrl-C keeps the last finished epoch.
    """
    if len(files) != (2 if target is None else 1):
        raise typer.BadParameter(
            "give a config and the data, or the data alone and --target COLUMN"
        )
    if target is None and (column or task or query or write_config):
        raise typer.BadParameter("--column, --task, --query and --write-config need --target")
    from nonlin import net
    from nonlin.net.plan import Plan

    _show_logs()
    held_out, keys, data = _fraction_or_path(validation), _table_keys(table), files[-1]
    _check_outputs(output, [plot, write_config], [*files, held_out], resume)
    flags: dict[str, Any] = {"epochs": epochs, "batch_size": batch_size, "optimizer": optimizer}
    flags |= {"learning_rate": learning_rate, "momentum": momentum, "weight_decay": weight_decay}
    flags |= {"validation": held_out, "patience": patience, "monitor": monitor}
    given = {key: value for key, value in flags.items() if value is not None}
    if resume:
        model = _resumed(files[0], target, output, device)
    elif target is None:
        model = net.Network(files[0], seed, dtype, device)
    else:
        data, config = _inferred(data, target, task, query, column, keys, given, write_config)
        model = net.Network(config, seed, dtype, device)
    model.read_tables(**keys)
    plan = Plan(model, data, given)
    if resume and (reason := _why_not_go_on(model, plan)):
        print(f"nothing to do: {output} {reason}", file=sys.stderr)
        return
    saved = list(model.history)

    def show(epoch: Any) -> None:
        saved.append(epoch)
        if target is None:
            print(epoch, flush=True)
        watch()

    with (
        _plotting(model, plan.data, plot) as watch,
        _explaining_ctrl_c(output, saved),
        earlier_file_kept(None if resume else output),
    ):
        plan.run(checkpoint=output, progress=True, on_epoch=show)
    if target is not None:
        print(f"{plan.summary()}\n\nSaved {output}.")
    elif summary := plan.summary():
        print(summary, file=sys.stderr)


def evaluate(
    model: Model,
    data: Data,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    units: Annotated[bool, Option("--units", help="Show dead and saturated units.")] = False,
    table: Table = None,
    device: Device = None,
) -> None:
    """Print each cost and validation layer's figure, and the task's usual figures."""
    network = _loaded(model, device, table)
    feed = network.preparation.opened(data, keep=units)
    scores = network.score(feed)
    report = network.report(feed) if units else None
    if as_json:
        figures = {**scores, **{f"constant.{name}": x for name, x in scores.constant.items()}}
        figures = {
            name: x if math.isfinite(x) else None for name, x in (figures | scores.layers).items()
        }
        if scores.confusion is not None:
            figures.setdefault(
                "confusion", {"labels": scores.labels, "rows": scores.confusion.tolist()}
            )
        shares = {name: each._asdict() for name, each in (report or {}).items()}
        print(json.dumps({"figures": figures, "units": shares} if units else figures))
        return
    lines = "\n".join(f"{name}\t{value:.6g}" for name, value in scores.layers.items())
    print(*filter(None, [lines, str(scores), units and str(report)]), sep="\n\n")


def predict(
    model: Model,
    data: Data,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .csv, .parquet or .npy file, in place of the screen."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(help="Copy this column to the output; * stands for any text.", metavar="COLUMN"),
    ] = None,
    layer: Annotated[str | None, Option(help="By default, the one that the cost reads.")] = None,
    table: Table = None,
    device: Device = None,
) -> None:
    """Write the prediction for each row, with the best label if the network predicts labels."""
    from nonlin.cli.predictions import SUFFIXES, Headings, predicted_blocks, write_predictions

    if output is not None:
        refuse_to_overwrite(output, model, data)
        if output.suffix.lower() not in SUFFIXES:
            raise ValueError(f"the output must be a .csv, .parquet or .npy file, not {output}")
        if keep and output.suffix.lower() == ".npy":
            raise ValueError(
                "a .npy file holds only the predictions: --keep needs .csv or .parquet"
            )
    network = _loaded(model, device, table)
    name = network.output_layer(layer).name
    blocks = predicted_blocks(network, data, name, keep or ())
    write_predictions(blocks, Headings.of(network, name), output)


def _inferred(
    data: Path,
    target: str,
    task: str | None,
    query: str | None,
    columns: Sequence[str] | None,
    keys: dict[str, Any],
    given: dict[str, Any],
    config_path: Path | None,
) -> tuple[Any, dict[str, Any]]:
    """Return the opened table and a config for it, and show what was inferred."""
    from nonlin.net.autofit.api import config_for, save_config

    if any("=" not in setting for setting in columns or ()):
        raise typer.BadParameter("--column takes NAME=KIND, such as zip=categories or notes=ignore")
    kinds = dict(setting.rsplit("=", 1) for setting in columns or ())
    feed, found, config = config_for(data, target, task, query, kinds, keys)
    print(
        found,
        "To overrule it: --column NAME=numbers|categories|dates|text|ignore, or --task.\n",
        sep="\n",
        flush=True,
    )
    if config_path is not None:
        with earlier_file_kept(config_path):
            save_config(config, keys, given, config_path)
    return feed, config


def _check_outputs(
    checkpoint: Path, others: Sequence[Path | None], inputs: Sequence[Any], resume: bool
) -> None:
    """Refuse, before any work, to write over anything but an earlier model, plot or config."""
    from nonlin.files import check_writable
    from nonlin.net.checkpoint import is_checkpoint

    for path in filter(None, [checkpoint, *others]):
        refuse_to_overwrite(path, *(each for each in inputs if isinstance(each, Path)))
        check_writable(path)
        if path is not checkpoint and path.resolve() == checkpoint.resolve():
            raise ValueError(f"the plot or the config would overwrite the checkpoint {checkpoint}")
    in_use = checkpoint.exists() and checkpoint.stat().st_size
    if in_use and not resume and not is_checkpoint(checkpoint):
        raise ValueError(f"the output would overwrite {checkpoint}, which is not a nonlin model")


def _why_not_go_on(model: Any, plan: Any) -> str | None:
    state = model.trainer.state
    if not plan.epochs_left and state.best is None and not state.average:
        return f"has had {len(model.history)} epochs; --epochs, which counts them all, allows more"
    if plan.lacks_validation and state.best is None:
        return (
            "holds the best epoch of a run with early stopping; to go on, pass --validation again"
        )
    return None


@contextmanager
def _explaining_ctrl_c(checkpoint: Path, saved: Sequence[object]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        kept = f"{checkpoint} holds the last finished epoch; --resume goes on from it"
        print(f"interrupted: {kept if saved else 'no epoch had finished'}", file=sys.stderr)
        raise typer.Exit(130) from None


@contextmanager
def _plotting(model: Any, data: Any, path: Path | None) -> Iterator[Callable[[], None]]:
    """Give what to call after each epoch. A run that diverges or is stopped is drawn too."""
    if path is None:
        yield lambda: None
        return
    from nonlin.cli import figures, training_plot
    from nonlin.net.inspect.watching import Watcher

    figures.check_path(path)
    watcher = Watcher(model, data)
    watcher.note()
    try:
        yield watcher.note
    finally:
        if model.history:
            figures.save(training_plot.drawn(model.history, watcher), path)


def _resumed(config: Path, target: str | None, checkpoint: Path, device: str | None) -> Any:
    """Load a checkpoint, which must come from the same layers, or predict the same target."""
    from nonlin import net
    from nonlin.net.checkpoint import as_json
    from nonlin.net.config import read_config
    from nonlin.net.data.table import name_key
    from nonlin.net.placement import placed

    def layers_of(source: Any) -> str:
        tree = placed(read_config(source), "cpu").without_values()
        return as_json({key: tree[key] for key in tree.keys() - {"table", "train"}})

    model = net.load(checkpoint, device)
    if target is not None:
        if name_key(model.output_layer().name) != name_key(target):
            raise ValueError(f"cannot resume: {checkpoint} was not trained with --target {target}")
        return model
    if layers_of(config) != layers_of(model.outline):
        raise ValueError(f"cannot resume: {checkpoint} was trained from another config")
    written = read_config(config)
    model.read_tables(**written.table)
    model.config["train"] = written.train
    return model


def _loaded(path: Path, device: str | None, table: list[str] | None) -> Any:
    from nonlin import net

    _show_logs()
    network = net.load(path, device)
    network.read_tables(**_table_keys(table))
    return network


def _show_logs() -> None:
    """Show the layers' logs, and let no column's name stop a terminal that cannot show it."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("nonlin.net").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _fraction_or_path(text: str | None) -> float | Path | None:
    if text is None:
        return None
    with suppress(ValueError):
        if not Path(text).exists():
            return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    return Path(text)


def _table_keys(settings: Sequence[str] | None) -> dict[str, Any]:
    """Read each value as JSON or else as text. A list may also be plain words between commas."""
    keys: dict[str, Any] = {}
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals:
            raise typer.BadParameter(f"--table takes KEY=VALUE, such as skip=1, not {setting!r}")
        try:
            value = json.loads(text.lower() if key == "quoted" else text)
        except ValueError:
            value = text
        if key in ("header", "missing") and not isinstance(value, list):
            value = [word.strip(" '\"") for word in text.strip("[]").split(",")]
        keys[key] = [*keys.get(key, ()), *value] if key == "missing" else value
    return keys
