"""A registered function whose options, such as `axis`, can be given other defaults."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any, Self

from nonlin.engine.dispatch import Compilable
from nonlin.pickling import Recipe, recipe


def refuse_setting(function: Any, name: str, parameters: Container[str]) -> None:
    """Refuse `function.alpha = 2`, which no call would read."""
    if name in parameters:
        raise AttributeError(
            f"{name} cannot be set on {function!r}: pass it in the call, or use with_defaults"
        )


class Configurable(Compilable):
    """The base of the few built-ins that are not one formula, because they slice their arrays."""

    name: str
    kind: str
    _defaults: Mapping[str, Any] = {}

    @property
    def defaults(self) -> dict[str, Any]:
        """Each option's value when a call gives none."""
        return dict(self._defaults)

    def with_defaults(self, **options: Any) -> Self:
        """Return the same function with other defaults."""
        if unknown := options.keys() - self._defaults.keys():
            known = ", ".join(self._defaults) or "none"
            raise TypeError(f"{self.name} has no parameter {unknown.pop()!r}; it has {known}")
        if all(value is self._defaults[name] for name, value in options.items()):
            return self
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._defaults = {**self._defaults, **options}
        return other

    def __setattr__(self, name: str, value: Any) -> None:
        refuse_setting(self, name, self._defaults)
        super().__setattr__(name, value)

    def __reduce__(self) -> Recipe:
        return recipe("configured", self.name, dict(self._defaults))

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._defaults.items())
        return f"<activation {self.name}{f'({options})' if options else ''}>"
