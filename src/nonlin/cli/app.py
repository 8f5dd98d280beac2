"""Gathers the commands, and turns their errors into a message and an exit status.

Every command's module is imported at each start, so a command imports slow libraries as it runs.
"""

import sys
from typing import Annotated, Any

import typer

import nonlin
from nonlin.cli import apply, bench, catalogue, export, info, networks, plot

_COMMANDS: dict[str, list[Any]] = {
    "Functions": [catalogue.list_, catalogue.show, plot.plot, apply.apply, export.export],
    "Networks": [networks.train, networks.evaluate, networks.predict],
    "This machine": [info.info, bench.bench],
}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
    epilog="Exit status: 0 if done, 1 for bad input or a failed write, "
    "2 for a bad command line, 130 after Ctrl-C.",
)

for panel, commands in _COMMANDS.items():
    for command in commands:
        app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"nonlin {nonlin.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Fast, accurate activation functions, and small networks around them."""


def run() -> None:
    try:
        app(prog_name="nonlin")
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError as error:
        sys.exit(f"error: out of memory. {error}")
