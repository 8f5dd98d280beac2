"""The `nonlin` command."""

import sys


def main() -> None:
    try:
        from nonlin.cli.app import run
    except ModuleNotFoundError as error:
        sys.exit(f"the nonlin command needs {error.name}: pip install 'nonlin[cli]'")
    run()
