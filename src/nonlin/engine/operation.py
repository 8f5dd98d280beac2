"""An operation: a computation that is ready for arrays of any library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

from nonlin.engine.dispatch import adapter_for

T = TypeVar("T")

_REMEMBERED = 256


class Operation(ABC):
    """Every public function builds one of these and calls it. Adapters see nothing else."""

    def __call__(self, *arguments: Any, out: Any = None) -> tuple[Any, ...]:
        """The results. `out` is None, an array for the first, or an array or None for each."""
        outs = as_outs(out)
        if adapter := adapter_for((*arguments, *outs)):
            return tuple(adapter.apply(self, arguments, outs))
        return self.on_host(arguments, outs)

    @abstractmethod
    def on_host(
        self, arguments: Sequence[Any], outs: Sequence[Any] = (), omp_parallel: int = 0
    ) -> tuple[Any, ...]:
        """Run on NumPy arrays and numbers. `omp_parallel` is 0, or a `GOMP_parallel` to borrow."""


def as_outs(out: Any) -> tuple[Any, ...]:
    return out if isinstance(out, tuple) else () if out is None else (out,)


def remember(cache: dict[Hashable, T], key: Hashable, value: T) -> T:
    """Keep what was worked out for one set of layouts, in a cache that stays small."""
    if len(cache) >= _REMEMBERED:
        cache.clear()
    cache[key] = value
    return value
