"""The inputs and outputs of a network's source code, and the steps that lie between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nonlin.codegen.text.names import distinct_identifiers, quoted
from nonlin.net.data.learning import Learned
from nonlin.net.errors import ConfigError
from nonlin.net.export.numbers import prepared, restored
from nonlin.net.export.recording import Ids, Matrix, Recording
from nonlin.net.export.selection import Selection, exporting
from nonlin.net.export.steps import Steps, Vector
from nonlin.net.layers.data import Data
from nonlin.net.layers.node import Node, Port
from nonlin.net.layers.sequence import Expand, Pool


@dataclass(frozen=True)
class Input:
    """An argument of the exported function: a data layer's numbers, or its id."""

    name: str
    layer: Data
    learned: Learned

    @property
    def width(self) -> int:
        """How many numbers a row of the argument has."""
        layer = self.layer
        return 1 if layer.holds_ids else layer.size // layer.options.outputs_per_column

    @property
    def may_be_empty(self) -> bool:
        return self.layer.options.fill is not None or self.layer.options.encoding == "gaps"

    @property
    def vocabulary(self) -> list[str]:
        return self.layer.options.vocabulary or self.learned.vocabulary or []

    @property
    def first_id(self) -> int:
        """The id of the vocabulary's first entry. Id 0 stands for any unknown category."""
        return int(self.layer.options.encoding == "categories")

    def describe(self) -> list[str]:
        """Return lines for the comment that opens the file."""
        layer, options = self.layer, self.layer.options
        if layer.holds_ids:
            lines = [f"an id from 0 to {layer.size - 1}, or else the row's results are NaN"]
            lines += ["0: any other category"] * self.first_id
            lines += [f"{i}: {quoted(x)}" for i, x in enumerate(self.vocabulary, self.first_id)]
        else:
            units = "days since 1970-01-01" if options.encoding == "dates" else "their own units"
            notes = [f", in {units}"] * options.prepares
            notes += ["; NaN stands for an empty cell"] * self.may_be_empty
            lines = [f"{_floats(self.width)}{''.join(notes)}"]
            columns = self.learned.columns or options.columns or ()
            lines += [f"{i}: {quoted(column)}" for i, column in enumerate(columns)]
        return _described(self.name, layer, lines)


@dataclass(frozen=True)
class Output:
    name: str
    layer: Node
    labels: Sequence[str]

    @property
    def width(self) -> int:
        return self.layer.size

    def describe(self) -> list[str]:
        labels = [f"{i}: {quoted(label)}" for i, label in enumerate(self.labels)]
        return _described(self.name, self.layer, [_floats(self.width), *labels])


class Interface:
    """The arguments are called x and y, with their layers' names added where there are several."""

    def __init__(self, selection: Selection) -> None:
        self.selection, model = selection, selection.model
        data = [layer for layer in selection.layers if isinstance(layer, Data)]
        self.inputs = [
            Input(name, layer, self._learned(layer))
            for name, layer in zip(_names("x", data), data, strict=True)
        ]
        self.outputs = [
            Output(name, layer, model.labels(layer.name) or ())
            for name, layer in zip(_names("y", selection.outputs), selection.outputs, strict=True)
        ]

    @property
    def arguments(self) -> list[Input | Output]:
        return [*self.inputs, *self.outputs]

    def describe(self) -> str:
        return "\n".join(line for x in self.arguments for line in x.describe())

    def record(self, steps: Steps, arguments: Sequence[Vector | str]) -> list[Vector]:
        """Add the steps from `arguments`, which has a vector or an id for each input."""
        recording, values = Recording(self.selection.model, steps), dict[Port, Matrix | Ids]()
        given = {x.layer: (x, value) for x, value in zip(self.inputs, arguments, strict=True)}
        for layer in self.selection.layers:
            steps.layer = quoted(layer.name)
            with exporting(layer):
                if isinstance(layer, Pool | Expand):
                    raise ConfigError("it reads whole sequences, which only ONNX can take")
                if isinstance(layer, Data):
                    outputs = {"output": self._prepared(steps, *given[layer])}
                else:
                    outputs = {**recording.forward(layer, [values[x] for x in layer.inputs])}
            values |= {Port(layer, name): value for name, value in outputs.items()}
        return [
            self._in_units(steps, y, values[Port(y.layer, "output")].value) for y in self.outputs
        ]

    def _in_units(self, steps: Steps, output: Output, y: Vector) -> Vector:
        units = self.selection.model.units(output.layer.name)
        with exporting(output.layer):
            return restored(steps, y, units.mean, units.scale) if units else y

    def _learned(self, layer: Data) -> Learned:
        learned = self.selection.model.preparation.learned
        with exporting(layer):
            if layer.options.encoding == "words":
                raise ConfigError("its sentences become sequences, which only ONNX can take")
            if layer.options.encoding == "groups":
                raise ConfigError("its groups have no ids that last beyond one feed")
            if layer.name not in learned and layer.options.needs_learning:
                raise ConfigError("it has yet to learn its preparation: call fit or prepare first")
        return learned.get(layer.name, Learned())

    def _prepared(self, steps: Steps, given: Input, argument: Vector | str) -> Matrix | Ids:
        if isinstance(argument, str):
            return Ids(argument)
        markers = self.selection.model.preparation.missing_numbers(given.layer)
        return prepared(steps, given.layer.options, given.learned, markers, argument)


def _names(letter: str, layers: Sequence[Node]) -> list[str]:
    names = distinct_identifiers([layer.name for layer in layers])
    return [f"{letter}_{name}" for name in names] if len(layers) > 1 else [letter]


def _floats(count: int) -> str:
    return f"{count} float{'s' * (count > 1)}"


def _described(name: str, layer: Node, lines: Sequence[str]) -> list[str]:
    return [f"  {name}, layer {quoted(layer.name)}: {lines[0]}", *(f"    {x}" for x in lines[1:])]
