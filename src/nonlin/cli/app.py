"""The commands, and how their errors end the process."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from nonlin.cli import export, networks

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

for command in (networks.train, networks.evaluate, networks.predict, export.export):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"nonlin {version('nonlin')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Fast, accurate activation functions, and small networks around them."""


def run() -> None:
    """Exits with 1 for bad input, 2 for a bad command line, and 130 after Ctrl-C."""
    try:
        app(prog_name="nonlin")
    except (ValueError, OSError, ModuleNotFoundError) as error:
        sys.exit(f"error: {error}")
    except MemoryError as error:
        sys.exit(f"error: out of memory. {error}")
