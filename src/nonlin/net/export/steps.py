"""A network as steps on one row, printed as the body of a function in C, GLSL or WGSL."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nonlin.codegen.text.rows import Destination, write_row
from nonlin.codegen.text.writer import Writer
from nonlin.net.errors import ConfigError
from nonlin.net.export.recording import Constant, Evaluation, Matrix


@dataclass(eq=False)
class Vector:
    """`width` floats in an array. Unless it is an argument, it gets a `name` if a step reads it."""

    width: int
    name: str = ""
    indexed: bool = True

    def __call__(self, index: object) -> str:
        """Return the text of an element."""
        return f"{self.name}[{index}]" if self.indexed else self.name


class Step(NamedTuple):
    layer: str
    reads: Sequence[Vector]
    writes: Sequence[Vector]
    write: Callable[[str], None]
    """Prints the step, given a label for its loops."""
    in_place: bool = False
    """Whether a result may take the array of an argument that no later step reads."""


class Steps(ABC):
    """An exporter for `Recording`. A subclass says how its language multiplies by a matrix.

    `constants` prints the declarations that go before the function, and `body` its statements.
    """

    def __init__(self, constants: Writer, body: Writer, prefix: str) -> None:
        self.constants, self.body, self.prefix = constants, body, prefix
        self.layer = ""  # the quoted name of the layer that is being recorded
        self.stack_floats = self.constant_floats = 0
        self._steps: list[Step] = []
        self._declared: dict[object, str] = {}

    @abstractmethod
    def product(self, x: Matrix, weights: Constant) -> Vector:
        """Add the step that multiplies the row `x` by a matrix, and return its result."""

    def lookup(self, table: Constant, ids: str) -> Vector:
        """`ids` is the name of an integer that is within the table."""
        name, y = self.declared(table, table.values), Vector(table.values.shape[1])
        return self._copied(y, [], [(lambda i: f"{name}[{ids} * {y.width} + {i}]", y.width)])

    def columns(self, x: Matrix, start: int, stop: int) -> Vector:
        part = (lambda i: x.value(f"{start} + {i}"), stop - start)
        return self._copied(Vector(stop - start), [x.value], [part])

    def join(self, parts: Sequence[Matrix]) -> Vector:
        y = Vector(sum(part.width for part in parts))
        return self._copied(y, [part.value for part in parts], parts)

    def evaluate(self, evaluation: Evaluation) -> list[Vector]:
        if evaluation.down_sequences:
            raise ConfigError("its activation reads whole sequences, which only ONNX can take")
        width, results = evaluation.width, [Vector(count) for _, count in evaluation.results]
        vectors = {x: v.value for x, v in evaluation.sources.items() if isinstance(v, Matrix)}
        numbers = {x: v for x, v in evaluation.sources.items() if isinstance(v, int | float)}
        for leaf, x in evaluation.sources.items():
            if isinstance(x, Constant):
                vectors[leaf] = Vector(width, self.declared(x, x.values))

        def write(label: str) -> None:
            def place(x: Vector) -> Vector | str:
                return x if x.width == width else x(0)

            pairs = zip(evaluation.results, results, strict=True)
            destinations = [Destination(value, place(y)) for (value, _), y in pairs if y.name]
            sources = {leaf: place(x) for leaf, x in vectors.items()}
            write_row(self.body, label, width, {**numbers, **sources}, destinations)

        self.add(list(vectors.values()), results, write, in_place=True)
        return results

    def add(
        self,
        reads: Sequence[Vector],
        writes: Sequence[Vector],
        write: Callable[[str], None],
        in_place: bool = False,
    ) -> None:
        self._steps.append(Step(self.layer, reads, writes, write, in_place))

    def declared(self, key: object, values: np.ndarray) -> str:
        """Declare `values` as a constant array, once for each `key`, and return its name."""
        if key not in self._declared:
            self._declared[key] = name = f"{self.prefix}_w{len(self._declared)}"
            self.constants.constant_array(name, as_float32(values).ravel())
            self.constant_floats += values.size
        return self._declared[key]

    def write(self, outputs: Sequence[Vector]) -> None:
        """Print every step. To keep the stack small, arrays that are no longer read are reused."""
        last_use = {x: i for i, step in enumerate(self._steps) for x in step.reads}
        last_use |= dict.fromkeys(outputs, len(self._steps))
        live: list[Vector] = []
        for i, step in enumerate(self._steps):
            if i == 0 or step.layer != self._steps[i - 1].layer:
                self.body.line(f"// layer {step.layer}")
            for y in filter(last_use.__contains__, step.writes):
                dead = [x for x in live if last_use[x] < i + step.in_place and x.width == y.width]
                if spare := [x for x in dead if x not in step.writes]:
                    y.name = live.pop(live.index(spare[-1])).name
                else:
                    y.name = self.body.array(y.width)
                    self.stack_floats += y.width
                live.append(y)
            if any(y.name for y in step.writes):
                step.write(f"step{i + 1}")

    def _copied(
        self, y: Vector, reads: Sequence[Vector], parts: Sequence[tuple[Callable[[str], str], int]]
    ) -> Vector:
        """Add a step that fills `y` from `parts`, each of which gives a number of elements."""

        def write(label: str) -> None:
            start = 0
            for element, width in parts:
                with self.body.loop(0, width, label=f"{label}_from{start}") as i:
                    self.body.line(f"{y(f'{start} + {i}' if start else i)} = {element(i)};")
                start += width

        self.add(reads, [y], write)
        return y


def as_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    if (np.isinf(rounded) & np.isfinite(values)).any():
        raise ConfigError("it has a value that is too large for float32")
    return rounded
