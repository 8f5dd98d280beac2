"""Finds the adapter for an array of another library, which is imported only when one arrives."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

# By the start of the module that defines the array's type, or one of its bases. The first that
# matches any argument wins, so containers come before the arrays that they may hold.
_ADAPTERS = {
    "numpy.ma": "masked",
}


def adapter_for(values: Iterable[object]) -> Any:
    """A module with `apply(operation, arguments, out)`, or None if NumPy can hold all `values`."""
    best = None
    for value in values:
        if type(value) is not np.ndarray and (found := _lookup(type(value))):
            best = min(found, best or found)
    return best and import_module(f"nonlin.interop.{best[1]}")


@lru_cache(maxsize=256)
def _lookup(kind: type) -> tuple[int, str] | None:
    for rank, (prefix, name) in enumerate(_ADAPTERS.items()):
        if any(f"{base.__module__}.".startswith(f"{prefix}.") for base in kind.__mro__):
            return rank, name
    return None
