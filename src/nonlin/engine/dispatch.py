"""Finds the adapter for an array of another library, which is imported only when one arrives.

An adapter is a module with `apply(operation, arguments, outs)`, `stack(parts)` and `stats(x)`. It
may also have `is_symbolic(value)`, `to_host(value)`, `new_seed(x)` and `without_labels(function,
args, kwargs, forward)`. One whose calls can be cached natively has `repeat_of(operation, arguments,
outs, distinct)` and `for_any_shape(operation, arguments)`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial, wraps
from importlib import import_module
from typing import Any, ClassVar, Self, TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

# Maps the package that defines an array's type, or one of its bases, to its adapter. The first
# entry that matches any argument wins, so containers come before the arrays that they may hold.
_ADAPTERS = {
    "xarray": "xarray",
    "dask.dataframe": "dask.frames",
    "dask.array": "dask",
    "pandas": "pandas",
    "torch": "torch",
    "jax": "jax",
    "jaxlib": "jax",
    "cupy": "cupy",
    "nonlin.backends.webgpu": "webgpu",
    "scipy.sparse": "sparse",
    "numpy.ma": "masked",
}


def adapter_for(values: Iterable[object]) -> Any:
    """Return the adapter for a call with these arguments, or None if NumPy can hold them all."""
    best = None
    for value in values:
        kind: type = type(value)
        if kind is not np.ndarray and (found := _lookup(kind)):
            best = min(found, best or found)
    return best and _load(best[1])


def is_symbolic(values: Iterable[object]) -> bool:
    """Return whether any of `values` is traced, lazy or on a device, and so cannot be checked."""
    for value in values:
        test = getattr(adapter_for([value]), "is_symbolic", None)
        if test and test(value):
            return True
    return False


def to_host(value: Any) -> np.ndarray[Any, Any]:
    """Return the values of any array that is not symbolic, in order to check them."""
    return np.asarray(getattr(adapter_for([value]), "to_host", np.asarray)(value))


def library_seed(arrays: Sequence[object]) -> Any:
    """Draw a seed from the generator of the arrays' library. Return None if it has none."""
    draw = getattr(adapter_for(arrays), "new_seed", None)
    return draw(*arrays) if draw else None


class Compilable:
    """The base of objects with `compilable` methods, which `torch.compile` looks up by id."""

    alive: ClassVar[WeakValueDictionary[int, Compilable]] = WeakValueDictionary()

    def __new__(cls, *_: Any, **__: Any) -> Self:
        made = super().__new__(cls)
        Compilable.alive[id(made)] = made
        return made


def compilable(function: F) -> F:
    """Let `torch.compile` take a public function as one node, since it cannot trace our caches."""
    is_method = "." in function.__qualname__

    @wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            from nonlin.interop.torch.dynamo import call_in_graph

            return call_in_graph(function, is_method, args, kwargs)
        return function(*args, **kwargs)

    return cast(F, entry)


def by_position(method: F) -> F:
    """Decorate a method that slices its arrays, so that labels come off first and go back on.

    A `backward` also hands over its forward call, whose result has the labels that `dy` must have.
    """
    is_backward = method.__name__ == "backward"

    @wraps(method)
    def entry(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if around := getattr(adapter_for(args), "without_labels", None):
            forward = partial(self, args[0], *args[2:], **kwargs | {"out": None})
            return around(partial(entry, self), args, kwargs, forward if is_backward else None)
        return method(self, *args, **kwargs)

    return cast(F, entry)


def namespace_of(x: object) -> Any:
    """Return the array-API namespace of `x`."""
    if not adapter_for([x]):
        return np
    from array_api_compat import array_namespace

    return array_namespace(x)


def is_compiling() -> bool:
    """Return whether Dynamo is tracing the caller."""
    if "torch._dynamo" not in sys.modules:
        return False
    import torch

    return bool(torch.compiler.is_dynamo_compiling())


@lru_cache(maxsize=256)
def _lookup(kind: type) -> tuple[int, str] | None:
    for rank, (prefix, name) in enumerate(_ADAPTERS.items()):
        if any(f"{base.__module__}.".startswith(f"{prefix}.") for base in kind.__mro__):
            return rank, name
    if hasattr(kind, "__array_namespace__") and not issubclass(kind, np.ndarray | np.generic):
        return len(_ADAPTERS), "array_api"
    return None


@cache
def _load(name: str) -> Any:
    return import_module(f"nonlin.interop.{name}")
