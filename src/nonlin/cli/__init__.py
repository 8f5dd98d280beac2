"""The `nonlin` command."""

import sys

_EXTRA = {"matplotlib", "rich", "typer"}


def main() -> None:
    try:
        from nonlin.cli.app import run

        run()
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package in _EXTRA:
            sys.exit(f'the command needs {package}: pip install ".[cli]" in the source folder')
        sys.exit(f"error: {error}")
