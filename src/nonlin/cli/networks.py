"""The commands for networks. `nonlin.net` is slow to import, so each does that itself."""

import dataclasses
import json
import logging
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

Model = Annotated[Path, Argument(help="A checkpoint that `train` wrote.", dir_okay=False)]
Data = Annotated[Path, Argument(help="A CSV, Parquet or .npz file.", dir_okay=False)]
Device = Annotated[str | None, Option(help="Run every layer there: cpu, webgpu or cuda:N.")]
Table = Annotated[
    list[str] | None,
    Option(help="Read CSV with another value of a table key, such as skip=1.", metavar="KEY=VALUE"),
]


def train(
    config: Annotated[Path, Argument(help="The network, in TOML or JSON.", dir_okay=False)],
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The checkpoint, saved every epoch.")],
    epochs: Annotated[int, Option(min=1, help="In all, also with --resume.")] = 20,
    batch_size: Annotated[int, Option(min=1)] = 32,
    optimizer: Annotated[Literal["adam", "sgd"] | None, Option(help="By default, adam.")] = None,
    learning_rate: Annotated[float | None, Option(help="0.001 for adam, 0.01 for sgd.")] = None,
    momentum: Annotated[float | None, Option(help="For sgd.")] = None,
    weight_decay: Annotated[float | None, Option(help="By default, 0.")] = None,
    validation: Annotated[Path | None, Option(help="Data to evaluate after each epoch.")] = None,
    patience: Annotated[int | None, Option(min=1, help="Stop early after so many epochs.")] = None,
    monitor: Annotated[str | None, Option(help="The layer that decides early stopping.")] = None,
    seed: int = 0,
    dtype: Literal["float32", "float64"] = "float32",
    resume: Annotated[
        bool, Option("--resume", help="Go on from the checkpoint, with its optimiser.")
    ] = False,
    plot: Annotated[
        Path | None, Option(help="Draw the curves and each layer's statistics: .png, .svg or .pdf.")
    ] = None,
    table: Table = None,
    device: Device = None,
) -> None:
    """Train a network. Ctrl-C keeps the last finished epoch."""
    from nonlin import net

    _refuse_to_overwrite(output, config, data, validation)
    if plot and plot.resolve() == output.resolve():
        raise ValueError(f"the plot would overwrite the checkpoint {output}")
    model = _resumed(config, output, device) if resume else net.Network(config, seed, dtype, device)
    method = _optimizer(
        model, optimizer, learning_rate=learning_rate, momentum=momentum, weight_decay=weight_decay
    )
    saved = list(_set_up(model, table).history)

    def show(epoch: Any) -> None:
        saved.append(epoch)
        print(epoch, flush=True)
        watch()

    with _plotting(model, data, plot) as watch, _explaining_ctrl_c(output, saved):
        model.fit(
            data,
            max(epochs - len(model.history), 0),
            batch_size,
            method,
            validation=validation,
            patience=patience,
            monitor=monitor,
            checkpoint=output,
            progress=True,
            on_epoch=show,
        )


def evaluate(
    model: Model,
    data: Data,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    units: Annotated[bool, Option("--units", help="Show dead and saturated units.")] = False,
    table: Table = None,
    device: Device = None,
) -> None:
    """Print each cost and validation layer's figure."""
    from nonlin import net

    network = _set_up(net.load(model, device), table)
    figures: dict[str, Any] = network.evaluate(data)
    report = network.report(data) if units else None
    if as_json:
        figures = {name: value if math.isfinite(value) else None for name, value in figures.items()}
        shares = {name: each._asdict() for name, each in (report or {}).items()}
        print(json.dumps({"figures": figures, "units": shares} if units else figures))
        return
    for name, value in figures.items():
        print(f"{name}\t{value:.6g}")
    if units:
        print(f"\n{report}")


def predict(
    model: Model,
    data: Data,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv or .npy file, in place of the screen.")
    ] = None,
    layer: Annotated[str | None, Option(help="By default, the one that the cost reads.")] = None,
    table: Table = None,
    device: Device = None,
) -> None:
    """Write a layer's output for each row, with the best label if it predicts labels."""
    from nonlin import net
    from nonlin.cli.predictions import write_predictions

    if output is not None:
        _refuse_to_overwrite(output, model, data)
        if output.suffix.lower() not in (".csv", ".npy"):
            raise ValueError(f"the output must be a .csv or .npy file, not {output}")
    network = _set_up(net.load(model, device), table)
    name = network.output_layer(layer).name
    write_predictions(network.predict(data, name), name, network.labels(name), output)


def export_network(
    model: Path,
    output: Path | None,
    layers: Sequence[str] | None,
    sparse: Sequence[str],
    nested: Sequence[str],
) -> None:
    from nonlin import net

    if output is None:
        raise typer.BadParameter("a network needs a file to go to: add -o MODEL.onnx")
    _refuse_to_overwrite(output, model)
    net.load(model, "cpu").export(output, layers or None, sparse=sparse, nested=nested)


@contextmanager
def _explaining_ctrl_c(checkpoint: Path, saved: Sequence[object]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        kept = f"{checkpoint} holds the last finished epoch; --resume goes on from it"
        print(f"interrupted: {kept if saved else 'no epoch had finished'}", file=sys.stderr)
        raise typer.Exit(130) from None


@contextmanager
def _plotting(model: Any, data: Path, path: Path | None) -> Iterator[Callable[[], None]]:
    """Gives what to call after each epoch. A run that diverges or is stopped is drawn too."""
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


def _resumed(config: Path, checkpoint: Path, device: str | None) -> Any:
    """The config must be the checkpoint's, but for the devices."""
    from nonlin import net
    from nonlin.net.checkpoint import as_json

    described, model = net.Network(config, device="cpu").config, net.load(checkpoint, device)
    if as_json(model.to("cpu").config) != as_json(described):
        raise ValueError(f"cannot resume: {checkpoint} was trained from another config")
    return model


def _optimizer(model: Any, name: str | None, **settings: float | None) -> Any:
    """What the command line leaves out stays as the network has it."""
    from nonlin.net.optimizers import OPTIMIZERS

    method: Any = model.trainer.state.optimizer.optimizer
    if name and name != method.name:
        method = OPTIMIZERS[name]()
    given = {key: value for key, value in settings.items() if value is not None}
    for key in given.keys() - {field.name for field in dataclasses.fields(method)}:
        raise typer.BadParameter(f"{method.name} has no {key}")
    return dataclasses.replace(method, **given)


def _set_up(network: Any, table: list[str] | None) -> Any:
    """Show the layers' logs, and read tables as the command line says."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("nonlin.net").setLevel(logging.INFO)
    for setting in table or ():
        key, _, text = setting.partition("=")
        try:
            value = json.loads(text)
        except ValueError:
            value = text
        network.read_tables(**{key: value})
    return network


def _refuse_to_overwrite(output: Path, *inputs: Path | None) -> None:
    for path in inputs:
        if path and path.exists() and output.exists() and path.samefile(output):
            raise ValueError(f"the output would overwrite the input {path}")
