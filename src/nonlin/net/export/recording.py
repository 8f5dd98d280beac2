"""Runs a layer's forward code on symbolic rows, and passes what it computes to an exporter.

Layers write into buffers, and exporters want values that never change. So a symbolic buffer
remembers which value each of its columns holds. Arrays that do not depend on the batch, such as
weights, stay NumPy arrays on the CPU, and reach the exporter as constants.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import numpy as np

from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.program import Program
from nonlin.net.config import read_config
from nonlin.net.devices import Array, Device, Devices, HostArray
from nonlin.net.devices.cpu import Cpu
from nonlin.net.errors import ConfigError
from nonlin.net.initialization import ParameterStore
from nonlin.net.layers.node import Node
from nonlin.net.model import Model
from nonlin.net.signals import Frame, Signal
from nonlin.net.wiring import build_layers, described_layers


@dataclass(frozen=True, eq=False)
class Constant:
    """An array that is the same for every batch. Equal arrays are one `Constant`."""

    name: str
    values: HostArray


class Matrix(NamedTuple):
    """An exporter's own `value`, which has `width` numbers for each row of the batch."""

    value: Any
    width: int


class Evaluation(NamedTuple):
    """Expressions to compute on rows of `width` numbers, against which the sources broadcast."""

    width: int
    sources: Mapping[Expr, Matrix | Constant | float]
    results: Sequence[tuple[Expr, int]]
    """Each result and its width, which is 1 for a result with one value for each row."""
    down_sequences: bool = False
    """Whether reductions run down each sequence of rows, and not along each row."""


class Exporter(Protocol):
    """The operations that row-by-row layers are made of. Each returns the exporter's own value."""

    def product(self, x: Matrix, weights: Constant) -> Any: ...
    def lookup(self, table: Constant, ids: Any) -> Any: ...
    def columns(self, x: Matrix, start: int, stop: int) -> Any: ...
    def join(self, parts: Sequence[Matrix]) -> Any: ...
    def evaluate(self, evaluation: Evaluation) -> Sequence[Any]: ...


class Ids(NamedTuple):
    """An exporter's own `value`, which has an id for each row of the batch."""

    value: Any

    @property
    def shape(self) -> tuple[object]:
        return (_ROWS,)


class Recording:
    """A copy of a network's layers, whose forward passes go to `exporter`."""

    def __init__(self, model: Model, exporter: Exporter) -> None:
        self._device = device = _Recorder(model.dtype, exporter)
        config, devices = read_config(model.config), _OneDevice(device)
        values = {name: parameter.snapshot() for name, parameter in model.parameters.items()}
        store = ParameterStore(config.parameter, devices, model.seed, values)
        self._layers = build_layers(described_layers(config), devices, store)
        device.names = {id(each.array): name for name, each in store.parameters.items()}

    def forward(self, layer: Node, inputs: Sequence[Matrix | Ids]) -> dict[str, Matrix]:
        """Return each of the layer's outputs in a test pass."""
        frame = Frame(self._device)
        frame.inputs = list(map(_signal, inputs))
        try:
            self._layers[layer.name].run_forward(frame)
            return self._outputs(frame)
        except (TypeError, AttributeError) as error:
            raise ConfigError(
                f"its type {layer.options.type!r} does more than the device's products and "
                f"programs on each row by itself ({error})"
            ) from error

    def finish(self, layer: Node, total: Matrix) -> dict[str, Matrix]:
        """Return the outputs of a layer whose own sum the exporter has made by itself."""
        frame, copy = Frame(self._device), self._layers[layer.name]
        copy.epilogue.forward(frame, _signal(total))  # type: ignore[attr-defined]
        return self._outputs(frame)

    def _outputs(self, frame: Frame) -> dict[str, Matrix]:
        return {name: self._device.read(signal.values) for name, signal in frame.outputs.items()}


class _RowCount:
    """Stands for the batch's size. It is not a number, so no layer can compute with it."""

    def __repr__(self) -> str:
        return "rows"


class _Sequences:
    """Stands for the batch's sequences, and for their offsets."""

    @property
    def finest(self) -> _Sequences:
        return self


_ROWS, _SEQUENCES = _RowCount(), _Sequences()


class _Buffer:
    """The columns `span` of a symbolic matrix. `cells` has a value and its column for each."""

    def __init__(self, cells: list[tuple[Matrix, int] | None], span: range) -> None:
        self.cells, self.span, self.shape = cells, span, (_ROWS, len(span))

    @classmethod
    def empty(cls, width: int) -> _Buffer:
        return cls([None] * width, range(width))

    def __getitem__(self, key: Any) -> _Buffer:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if rows not in (slice(None), slice(_ROWS)) or columns.step not in (None, 1):
            raise TypeError("it takes some of the batch's rows, or columns with a step")
        return _Buffer(self.cells, self.span[slice(columns.start, columns.stop)])

    def write(self, value: Any) -> None:
        matrix = Matrix(value, len(self.span))
        self.cells[self.span.start : self.span.stop] = [(matrix, i) for i in range(matrix.width)]


def _signal(x: Matrix | Ids) -> Signal:
    values: Any = x
    if isinstance(x, Matrix):
        values = _Buffer.empty(x.width)
        values.write(x.value)
    return Signal(values, _SEQUENCES)  # type: ignore[arg-type]


class _Recorder(Cpu):
    """Work on symbolic buffers goes to the exporter. Any other work runs on the CPU."""

    def __init__(self, dtype: np.dtype[Any], exporter: Exporter) -> None:
        super().__init__("cpu", dtype)
        self.names: dict[int, str] = {}  # of the parameters, by the identity of their arrays
        self._exporter = exporter
        self._constants: dict[tuple[Any, ...], Constant] = {}

    def read(self, buffer: Array) -> Matrix:
        if not isinstance(buffer, _Buffer):
            raise TypeError("it takes a fixed array for the batch's rows")
        cells = [cell for i in buffer.span if (cell := buffer.cells[i])]
        if len(cells) < len(buffer.span):
            raise TypeError("it reads a buffer that it has not written")
        parts = []
        for _, run in groupby(enumerate(cells), lambda c: (id(c[1][0]), c[1][1] - c[0])):
            (_, (x, start)), *rest = run
            if (width := len(rest) + 1) < x.width:
                x = Matrix(self._exporter.columns(x, start, start + width), width)
            parts.append(x)
        if len(parts) == 1:
            return parts[0]
        buffer.write(joined := self._exporter.join(parts))
        return Matrix(joined, len(cells))

    def zeros(self, shape: tuple[Any, ...]) -> Array:
        return _Buffer.empty(shape[1]) if shape[0] is _ROWS else super().zeros(shape)

    def to_host(self, array: Array) -> Any:
        if isinstance(array, _Buffer):
            raise TypeError("it reads the batch on the host")
        return array

    def copy(self, source: Array, out: Array) -> None:
        if not isinstance(out, _Buffer):
            super().copy(self.to_host(source), out)
        elif isinstance(source, _Buffer) and source.shape == out.shape:
            out.write(self.read(source).value)
        else:
            x = ops.input("x")
            self.run(Program("copy", (x,), (x,)), [source], [out])

    def matmul(self, a: Array, b: Array, out: Array) -> None:
        if isinstance(out, _Buffer):
            out.write(self._exporter.product(self.read(a), self._constant(b)))
        else:
            super().matmul(self.to_host(a), self.to_host(b), out)

    def gather(self, rows: Array, ids: Any, out: Array) -> None:
        if isinstance(out, _Buffer):
            out.write(self._exporter.lookup(self._constant(rows), ids.value))
        else:
            super().gather(self.to_host(rows), ids, out)

    def run(
        self,
        program: Program,
        arguments: Sequence[Array | float],
        results: Sequence[Array],
        seed: int | None = None,
    ) -> None:
        if seed is not None:
            raise ConfigError("it draws random numbers in a test pass")
        if any(isinstance(x, _Buffer) for x in (*arguments, *results)):
            self._evaluate(program, arguments, results, summed=range(len(results)))
        else:
            super().run(program, arguments, results)

    def run_rows(
        self,
        program: Program,
        arguments: Sequence[Array | float],
        results: Sequence[Array],
        offsets: Any = None,
    ) -> None:
        if any(isinstance(x, _Buffer) for x in (*arguments, *results)):
            self._evaluate(program, arguments, results, program.gradient_of, offsets is not None)
        else:
            super().run_rows(program, arguments, results, offsets)

    def _evaluate(
        self,
        program: Program,
        arguments: Sequence[Any],
        results: Sequence[Array],
        summed: Any,
        down_sequences: bool = False,
    ) -> None:
        """A result whose position is in `summed` is added up along a row that is wider than it."""
        if not all(isinstance(out, _Buffer) for out in results):
            raise TypeError("it sums over the batch's rows")
        sources = dict(zip(program.arguments, map(self._source, arguments), strict=True))
        width = max(x.shape[-1] for x in (*arguments, *results) if getattr(x, "shape", ()))
        wanted = [
            (ops.row_sum(value) if i in summed and out.shape[1] < width else value, out.shape[1])
            for i, (value, out) in enumerate(zip(program.results, results, strict=True))
        ]
        evaluation = Evaluation(width, {**program.fixed, **sources}, wanted, down_sequences)
        for out, value in zip(results, self._exporter.evaluate(evaluation), strict=True):
            out.write(value)

    def _source(self, x: Any) -> Matrix | Constant | float:
        if isinstance(x, _Buffer):
            return self.read(x)
        if np.size(x) == 1:
            return float(np.asarray(x).item())
        if x.size != x.shape[-1]:
            raise TypeError("it takes a fixed array for the batch's rows")
        return self._constant(x)

    def _constant(self, array: Array) -> Constant:
        values = np.array(self.to_host(array), order="C")
        key = (values.shape, hashlib.sha256(values.data).digest())
        return self._constants.setdefault(
            key, Constant(self.names.get(id(array), "constant"), values)
        )


class _OneDevice(Devices):
    def __init__(self, device: Device) -> None:
        self._device = device

    def __missing__(self, name: str) -> Device:
        return self._device
