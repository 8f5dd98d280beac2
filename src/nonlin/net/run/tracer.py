"""Runs layers on symbolic matrices, so that the network kernel can repeat what they did."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from nonlin.expr.program import Program
from nonlin.net.data.batches import Batch, Dataset, Fed
from nonlin.net.devices import Array, Device, HostArray
from nonlin.net.layers.data import Data
from nonlin.net.layers.node import Node
from nonlin.net.parameter import Parameter
from nonlin.net.run.passes import Pass
from nonlin.net.signals import Frame, Mode
from nonlin.netkernel import ROWS, Rows, Shared, Total, Trace, UntraceableError
from nonlin.netkernel.operands import Ids

_MAX_WEIGHT_BYTES = 2**21  # of one product; BLAS blocks a larger weight for the caches, and wins


def is_repeatable(layers: Sequence[Node], data: Dataset) -> bool:
    """Whether every batch makes the same calls, all on one device."""
    if any(fed.sparse or fed.segments is not None for fed in data.whole.values()):
        return False
    return all(x.repeatable and not x.logs and x.device is layers[0].device for x in layers)


def fed_arrays(inputs: Sequence[Data], batch: Batch) -> list[HostArray]:
    """Return each data layer's values, in the form that the kernel reads without checking."""
    return [
        np.ascontiguousarray(batch[x.name].values, np.int64 if x.holds_ids else x.device.dtype)
        for x in inputs
    ]


class _TracedIds:
    """What a data layer of ids gives while it is traced."""

    shape = (ROWS,)

    def __init__(self, trace: Trace) -> None:
        self._trace, self.ids = trace, trace.ids()

    def __getitem__(self, index: Any) -> Rows:
        if index != (slice(None), None):
            raise UntraceableError("ids can only be gathered by, or read as a column")
        return self._trace.as_floats(self.ids)


class Tracer(Device):
    """Stands in for the layers' CPU device, and records their calls in `trace`.

    The kernel's operands are the values of `inputs`, the arrays of `parameters`, the `constants`,
    and then whatever the tracer's user declares. Whatever the kernel cannot do raises
    `UntraceableError`.
    """

    kind = "cpu"

    def __init__(self, layers: Sequence[Node]) -> None:
        self._layers, self._device = layers, layers[0].device
        if self._device.kind != "cpu":
            raise UntraceableError("the network kernel runs on the CPU")
        super().__init__(self._device.name, self._device.dtype)
        self.trace = trace = Trace(self.dtype)
        self.inputs = [layer for layer in layers if isinstance(layer, Data)]
        self._batch = {
            layer.name: Fed(_TracedIds(trace) if layer.holds_ids else trace.input(layer.size))
            for layer in self.inputs
        }
        used = dict.fromkeys(parameter for layer in layers for parameter in layer.parameters)
        self.parameters = {parameter: trace.shared(parameter.shape) for parameter in used}
        self.constants: list[HostArray] = []
        self.totals: dict[Parameter, Total] = {}
        self.picked_rows: dict[Parameter, list[tuple[Ids, Rows]]] = {}
        self._shared = {p.array.ctypes.data: shared for p, shared in self.parameters.items()}
        self._run = Pass()
        self.frames = self._run.frames = {layer: Frame(self) for layer in layers}

    def forward(self, mode: Mode) -> None:
        with self._standing_in():
            self._run.forward(self._layers, self._batch, mode)

    def backward(self) -> None:
        with self._standing_in():
            self._run.backward((), ROWS)

    def operands(self, data: Dataset) -> list[HostArray]:
        """Return the kernel's first operands, for a call that may change the parameters."""
        return [
            *fed_arrays(self.inputs, data.whole),
            *(p.array if p.static else p.writable() for p in self.parameters),
            *self.constants,
        ]

    def next_term(self, parameter: Parameter) -> Total:
        """`Parameter.next_term`. Every term is the same total, because the kernel adds to it."""
        if parameter not in self.totals:
            self.totals[parameter] = self.trace.sum(parameter.shape)
        return self.totals[parameter]

    def add_rows(self, parameter: Parameter, ids: _TracedIds, rows: Rows) -> None:
        """`Parameter.add_rows`."""
        self.picked_rows.setdefault(parameter, []).append((ids.ids, rows))

    def zeros(self, shape: tuple[int, ...]) -> Array:
        if len(shape) != 2 or shape[0] != ROWS:
            raise UntraceableError("a buffer must have a row for each row of the batch")
        return self.trace.rows(shape[1])

    def from_host(self, values: Any) -> Array:
        return values if isinstance(values, Rows) else np.array(values, self.dtype, order="C")

    def copy(self, source: Array, out: Array) -> None:
        self.trace.copy(self._symbol(source), out)

    def matmul(self, a: Array, b: Array, out: Array) -> None:
        if isinstance(b, np.ndarray) and b.nbytes > _MAX_WEIGHT_BYTES:
            raise UntraceableError("this product is faster in BLAS")
        self.trace.matmul(self._symbol(a), self._symbol(b), out)

    def gather(self, rows: Array, ids: Any, out: Array) -> None:
        self.trace.gather(self._symbol(rows), getattr(ids, "ids", ids), out)

    def run(
        self,
        program: Program,
        arguments: Sequence[Array | float],
        results: Sequence[Array],
        seed: int | None = None,
    ) -> None:
        self.trace.run(program, [*map(self._symbol, arguments)], results, seed)

    def run_rows(
        self,
        program: Program,
        arguments: Sequence[Array | float],
        results: Sequence[Array],
        offsets: HostArray | None = None,
    ) -> None:
        if offsets is not None:
            self._refuse()
        self.run(program, arguments, results)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UntraceableError("the network kernel works on each row by itself")

    upload = to_host = scatter = scatter_add = segment_reduce = _segment_max = _refuse

    @contextmanager
    def _standing_in(self) -> Iterator[None]:
        self._device.recorder.tracer = self
        try:
            yield
        finally:
            self._device.recorder.tracer = None

    def _symbol(self, operand: Any) -> Any:
        """A real array is a parameter, its transpose, or a constant that the layer keeps."""
        if not isinstance(operand, np.ndarray):
            return operand
        address, c_order = operand.ctypes.data, operand.flags.c_contiguous
        shared: Shared | None = self._shared.get(address)
        if shared and c_order and operand.shape == shared.shape:
            return shared
        if shared and operand.flags.f_contiguous and operand.shape == shared.T.shape:
            return shared.T
        a_part = any(np.may_share_memory(operand, p.array) for p in self.parameters)
        if a_part or not c_order or operand.dtype != self.dtype:
            raise UntraceableError("the network kernel reads only whole arrays")
        self.constants.append(operand)
        self._shared[address] = self.trace.shared(operand.shape)
        return self._shared[address]
