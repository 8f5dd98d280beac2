"""The `nonlin` command."""

import sys


def main() -> None:
    try:
        from nonlin.cli.app import run
    except ModuleNotFoundError as error:
        sys.exit(f'the command needs {error.name}: pip install ".[cli]" in the source folder')
    run()
