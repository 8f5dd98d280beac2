"""Runs a network in the mode "test", for any number of threads at once.

Dense rows on one CPU device go through the network kernel. Anything else runs layer by layer.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nonlin.backends.cpu.plan import allocator
from nonlin.backends.layout import Layout
from nonlin.net.data.batches import Dataset
from nonlin.net.devices import HostArray
from nonlin.net.layers.node import Node, Port
from nonlin.net.layers.objective import Objective
from nonlin.net.run.multi_device import pass_for
from nonlin.net.run.passes import Pass, copied_output, joined
from nonlin.net.run.tracer import Tracer, is_repeatable
from nonlin.net.signals import Frame, Signal
from nonlin.netkernel import Kernel, UntraceableError

CALL_NANOSECONDS = 50_000_000  # of work in one call of a kernel, during which Ctrl-C must wait
_RECYCLED_FROM = 2**15  # elements; fresh pages for a larger result take longer than filling them
_TALLIED_ELEMENTS = 2**20  # the most that an evaluation takes from a kernel at a time


class _FusedForward:
    """The network kernel that gives the values at some ports."""

    def __init__(self, layers: Sequence[Node], ports: Sequence[Port]) -> None:
        tracer = Tracer(layers)
        tracer.forward("test")
        for node, output in ports:
            tracer.trace.output(tracer.frames[node].outputs[output].values)
        self._kernel, self._dtype = Kernel(tracer.trace), tracer.dtype
        self._parameters, self._constants = list(tracer.parameters), tracer.constants
        self._sizes = [port.size for port in ports]
        self._most_rows = max(int(CALL_NANOSECONDS / self._kernel.nanoseconds), 1024)
        self.inputs = tracer.inputs

    def __call__(self, inputs: Sequence[HostArray]) -> list[HostArray]:
        rows, most = len(inputs[0]), self._most_rows
        shared = [parameter.array for parameter in self._parameters] + self._constants
        results = [self._empty(rows, size) for size in self._sizes]
        if rows <= most:
            self._kernel(rows, *inputs, *shared, *results)
            return results
        for start in range(0, rows, most):
            given, wanted = ([x[start : start + most] for x in xs] for xs in (inputs, results))
            self._kernel(len(given[0]), *given, *shared, *wanted)
        return results

    def on_arrays(self, feed: Mapping[str, Any]) -> HostArray | None:
        """Return the first port's values, or None unless the feed is plain matrices of floats."""
        inputs: list[HostArray] = []
        for layer in self.inputs:
            x = feed.get(layer.name)
            if type(x) is not np.ndarray or x.shape[1:] != (layer.size,):
                return None
            if x.dtype is not self._dtype or not x.flags.c_contiguous:
                if x.dtype.kind != "f":
                    return None
                with np.errstate(all="ignore"):
                    x = np.ascontiguousarray(x, self._dtype)
            if inputs and len(x) != len(inputs[0]):
                return None
            inputs.append(x)
        return self(inputs)[0]

    def _empty(self, rows: int, size: int) -> HostArray:
        if rows * size < _RECYCLED_FROM:
            return np.empty((rows, size), self._dtype)
        return allocator(Layout.packed((rows, size), self._dtype))()


class Predictor:
    def __init__(self, every_layer: Collection[Node]) -> None:
        self._every_layer = every_layer
        self._idle: list[Pass] = []
        self._kernels: dict[Hashable, _FusedForward | None] = {}

    def predict(self, layers: Sequence[Node], data: Dataset, batch_size: int) -> Any:
        """Return the output of the last of `layers`."""
        wanted = layers[-1]
        data.check_batch_size(batch_size)
        if not wanted.holds_ids and (fused := self._fused(layers, data, [Port(wanted, "output")])):
            return fused([data.whole[layer.name].values for layer in fused.inputs])[0]
        passes = self.passes(layers, data, batch_size)
        return joined([copied_output(wanted, run.frames[wanted]) for run in passes])

    def shortcut(self, layers: Sequence[Node]) -> Callable[[Any], HostArray | None] | None:
        """After `predict`: its kernel, as a function of feeds that need no preparation."""
        fused = self._kernels.get((*layers, Port(layers[-1], "output")))
        if not fused or any(isinstance(layer, Objective) for layer in layers):
            return None
        prepared = any(
            layer.holds_ids or layer.options.standardize or layer.options.fill is not None
            for layer in fused.inputs
        )
        return None if prepared else fused.on_arrays

    def evaluate(
        self,
        objectives: Sequence[Objective],
        layers: Sequence[Node],
        data: Dataset,
        batch_size: int,
    ) -> list[list[Any]]:
        """Return each batch's tally for each objective."""
        data.check_batch_size(batch_size)
        ports = list(dict.fromkeys(port for each in objectives for port in each.tallied))
        numbers = [port for port in ports if not port.node.holds_ids]
        if not (fused := self._fused(layers, data, numbers)):
            passes = self.passes(layers, data, batch_size)
            return [[each.tally(run.frames[each]) for each in objectives] for run in passes]
        tallies = []
        for span in data.spans(max(_TALLIED_ELEMENTS // sum(p.size for p in numbers), 1)):
            batch = data.take(span)
            found = fused([batch[layer.name].values for layer in fused.inputs])
            values = {port: batch[port.node.name].values for port in ports if port not in numbers}
            values |= zip(numbers, found, strict=True)
            tallies.append([each.tally(_frame_of(each, values)) for each in objectives])
        return tallies

    def passes(self, layers: Sequence[Node], data: Dataset, batch_size: int) -> Iterator[Pass]:
        """Run each batch layer by layer, in buffers that no other thread has."""
        try:
            run = self._idle.pop()
        except IndexError:
            run = pass_for(self._every_layer)
        for span in data.spans(batch_size):
            with np.errstate(all="ignore"):
                run.forward(layers, data.take(span), "test")
            yield run
        run.release_data()
        self._idle.append(run)

    def _fused(
        self, layers: Sequence[Node], data: Dataset, ports: Sequence[Port]
    ) -> _FusedForward | None:
        if not (ports and is_repeatable(layers, data) and layers[0].device.kind == "cpu"):
            return None
        key = (*layers, *ports)
        if key not in self._kernels:
            try:
                self._kernels[key] = _FusedForward(layers, ports)
            except UntraceableError:
                self._kernels[key] = None
        return self._kernels[key]


def _frame_of(objective: Objective, values: Mapping[Port, HostArray]) -> Frame:
    """A frame that holds what the objective's `tally` reads."""
    frame = Frame(objective.device)
    frame.inputs = [Signal(values.get(port)) for port in objective.inputs]
    frame.outputs = {"output": Signal(values.get(Port(objective, "output")))}
    return frame
