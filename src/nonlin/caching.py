"""A cache whose entries live exactly as long as the object that they were derived from."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def cached_on_owner(function: F) -> F:
    """Cache `function(owner, *key)` in the owner's own attributes.

    A global cache would keep a user's dropped formula alive, with all of its kernels.
    """

    @wraps(function)
    def cached(owner: Any, /, *key: Any) -> Any:
        try:
            return owner._derived[function, key]
        except (AttributeError, KeyError):
            pass
        entries = vars(owner).setdefault("_derived", {})
        return entries.setdefault((function, key), function(owner, *key))

    return cast(F, cached)
