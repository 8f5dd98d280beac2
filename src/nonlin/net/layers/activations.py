"""How a config names a layer's activation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nonlin.expr.formula import Formula, formula
from nonlin.expr.graph import Expr
from nonlin.formulas.catalogue import FORMULAS
from nonlin.functions import registry
from nonlin.functions.activation import Activation
from nonlin.functions.configurable import Configurable
from nonlin.functions.segments import SequenceSoftmax
from nonlin.functions.softmax import SOFTMAXES
from nonlin.net.devices import HostArray
from nonlin.net.errors import ConfigError, choices

_PROBED = (-30.0, -3.0, -0.5, 0.5, 3.0, 30.0)


@formula
def identity(x: Expr) -> Expr:
    """The default activation, which a layer can skip."""
    return x


@dataclass(frozen=True)
class LayerActivation:
    """A function from a row to a row of the same size, and which of its parameters to learn."""

    function: Any
    learnable: tuple[str, ...] = ()

    @classmethod
    def of(cls, spec: Any) -> LayerActivation:
        """Read a name, an activation, or a table of either with parameters and `learnable`."""
        learnable = spec.get("learnable", ()) if isinstance(spec, Mapping) else ()
        learnable = [learnable] if isinstance(learnable, str) else learnable
        if not isinstance(learnable, list | tuple) or any(type(x) is not str for x in learnable):
            raise ConfigError("learnable must list names of the activation's parameters")
        try:
            found = cls(_function(spec), tuple(dict.fromkeys(learnable)))
            found._check()
        except (TypeError, ValueError) as error:
            raise ConfigError(f"activation: {error}") from None
        return found

    @property
    def over_sequences(self) -> bool:
        """Whether its reductions run down each sequence of rows, and not along each row."""
        return isinstance(self.function, SequenceSoftmax)

    @property
    def formula(self) -> Formula:
        own = self._on_rows.formula
        return identity if own is FORMULAS["linear"] and not self.values() else own

    @property
    def learned_leaves(self) -> list[Expr]:
        """A vector of coefficients has a leaf for each."""
        signature = self.formula.signature
        return [signature.leaves[i] for name in self.learnable for i in signature.positions(name)]

    def values(self) -> dict[Expr, Any]:
        """Return the value of each parameter that is given or learned."""
        signature, given = self._on_rows.formula.signature, self._on_rows.member.parameters
        values = [None, *signature.flatten(given)]
        names = dict.fromkeys([*given, *self.learnable])
        return {signature.leaves[i]: values[i] for name in names for i in signature.positions(name)}

    def probe(self, size: int) -> HostArray:
        """Return its values on a few rows of small and large numbers, which show its range."""
        rows = [np.resize(np.roll(_PROBED, shift), size) for shift in range(len(_PROBED))]
        return np.asarray(self._on_rows(np.array(rows)))

    @property
    def _on_rows(self) -> Activation:
        return SOFTMAXES["softmax"] if self.over_sequences else self.function

    def _check(self) -> None:
        function = self._on_rows
        if not (isinstance(function, Activation) and function.formula.is_one_to_one):
            raise ValueError(f"{function.name} does not map one row to a row of the same size")
        if function.formula.reads_rows and function.defaults.get("axis", -1) not in (-1, 1):
            raise ValueError(f"{function.name} runs along each row, so its axis must be -1")
        known = function.formula.signature.defaults
        for name in self.learnable:
            if name not in known:
                raise ValueError(f"{function.name} cannot learn {name!r}; {choices(name, known)}")


def activation_spec(activation: Any) -> dict[str, Any]:
    """Return the table that finds an activation again."""
    if isinstance(activation, Configurable):
        return {"name": activation.name, **activation.defaults}
    if isinstance(activation, Activation) and (spec := registry.spelling(activation)):
        return spec
    raise ConfigError(
        f"a checkpoint cannot hold {activation!r}: give the config the name of an activation, "
        "after nonlin.register for one of your own"
    )


def _function(spec: Any) -> Any:
    if isinstance(spec, Activation | Configurable):
        return spec
    if isinstance(spec, str):
        return registry.get(spec)
    if not isinstance(spec, Mapping) or spec.get("name") is None:
        raise TypeError("it must be a name, a table with a name, or made by nonlin")
    name = spec["name"]
    parameters = {key: value for key, value in spec.items() if key not in ("name", "learnable")}
    if isinstance(name, str):
        return registry.get(name, **parameters)
    return _function(name).with_defaults(**parameters)
