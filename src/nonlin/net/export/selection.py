"""The layers that an export holds, and errors that name the layer at fault."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from nonlin.net.errors import ConfigError, choices
from nonlin.net.layers.data import Data
from nonlin.net.layers.node import Node
from nonlin.net.layers.objective import Objective
from nonlin.net.model import Model
from nonlin.net.wiring import needed_for

Names: TypeAlias = str | Sequence[str]


class Selection:
    """The `outputs` of a model, and all the `layers` that they need, in running order."""

    def __init__(self, model: Model, outputs: Names | None) -> None:
        names = [model.output_layer().name] if outputs is None else _listed(outputs)
        if not names:
            raise ConfigError("outputs must name at least one layer")
        self.model, self.outputs = model, [model.output_layer(name) for name in names]
        self.layers = needed_for(model.layers, self.outputs)
        for layer in self.layers:
            with exporting(layer):
                if isinstance(layer, Objective):
                    raise ConfigError("a cost needs labels, so export the layer that it reads")
                if isinstance(layer, Data) and layer in self.outputs:
                    raise ConfigError("it is an input, and so cannot be an output too")

    def data_layers(self, names: Names) -> list[str]:
        """Return `names` as a list, after checking that each is a data layer's."""
        known = [name for name, layer in self.model.layers.items() if isinstance(layer, Data)]
        for name in (listed := _listed(names)):
            if name not in known:
                raise ConfigError(f"no data layer is called {name!r}; {choices(name, known)}")
        return listed


@contextmanager
def exporting(layer: Node) -> Iterator[None]:
    """Put the layer's name in any refusal."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"cannot export layer {layer.name!r}: {error}") from error.__cause__


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))
