"""Imports Polars on first use, and keeps a forked process from waiting for its threads."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from nonlin.net.errors import DataError


def polars_works() -> bool:
    """False in a fork of a process that has read a file, since threads do not survive a fork."""
    return _first_reader() == os.getpid()


def polars() -> Any:
    if not polars_works():
        raise DataError(
            "Polars cannot read in a fork of a process that has used it: "
            "start the workers with multiprocessing's method 'spawn'"
        )
    import polars

    return polars


@cache
def _first_reader() -> int:
    return os.getpid()
