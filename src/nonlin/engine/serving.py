"""Decorators that put a shortcut in front of a public function, which only prepares its call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper, wraps
from types import MethodType
from typing import Any, TypeVar, cast

from nonlin.backends.cpu.served import ServedMethod
from nonlin.engine.dispatch import compilable, is_compiling
from nonlin.engine.shortcuts import Call, Shortcut

F = TypeVar("F", bound=Callable[..., Any])


class _Function(Shortcut):
    __qualname__: str

    def __init__(self, prepare: Callable[..., Any]) -> None:
        super().__init__()

        @wraps(prepare)
        def function(*args: Any, **kwargs: Any) -> Any:
            return self.make(prepare(*args, **kwargs), args, kwargs)

        self._function = compilable(function)
        update_wrapper(self, prepare)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<function {self.__qualname__}>"


class _Method(ServedMethod):
    def __init__(self, prepare: Callable[..., Any]) -> None:
        super().__init__(f"_{prepare.__name__}")

        @wraps(prepare)
        def method(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            shortcut = getattr(owner, self._attribute)
            result = shortcut.make(prepare(owner, *args, **kwargs), args, kwargs)
            if shortcut.has_learnt:
                self._serve()
            return result

        self._function = compilable(method)
        update_wrapper(self, prepare)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, owner: object, _: type | None = None) -> Callable[..., Any]:
        if owner is None:
            return self._function
        return partial(self._function, owner) if is_compiling() else MethodType(self, owner)

    def __set_name__(self, owner: type, name: str) -> None:
        self._home = owner, name

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle takes a bound method apart, and pickles its function."""
        return getattr, self._home


def served(prepare: F) -> F:
    """For a function that gives a `Call`."""
    return cast(F, _Function(prepare))


def served_method(prepare: F) -> F:
    """For a method that gives a `Call`. Its owner has a `Shortcut` of the same name, after `_`."""
    return cast(F, _Method(prepare))


def served_call(prepare: F) -> F:
    """For the `__call__` of a `Shortcut`, which gives a `Call`."""

    @wraps(prepare)
    def call(self: Shortcut, /, *args: Any, **kwargs: Any) -> Any:
        made = prepare(self, *args, **kwargs)
        if type(self).__call__ is not entry and type(made) is Call:  # a subclass has its own
            made = made._replace(repeatable=False)
        return self.make(made, args, kwargs)

    entry = compilable(call)
    return cast(F, entry)
