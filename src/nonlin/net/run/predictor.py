"""Runs a network in the mode "test", for any number of threads at once.

Dense rows on one CPU device go through the network kernel. Anything else runs layer by layer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nonlin.backends.cpu.plan import allocator
from nonlin.backends.layout import Layout
from nonlin.net.data.batches import Dataset, Fed
from nonlin.net.devices import HostArray
from nonlin.net.layers.node import Node, Port
from nonlin.net.layers.objective import Objective
from nonlin.net.run.multi_device import pass_for
from nonlin.net.run.passes import Pass, copied_output
from nonlin.net.run.tracer import Tracer, fed_arrays, is_repeatable
from nonlin.net.signals import Frame, Signal
from nonlin.netkernel import Binding, Kernel, UntraceableError

CALL_NANOSECONDS = 50_000_000  # of work in one call of a kernel, during which Ctrl-C must wait
_RECYCLED_FROM = 2**15  # elements; fresh pages for a larger result take longer than filling them
_FEW_ROWS = 128
_TALLIED_ELEMENTS = 2**20  # the most that an evaluation takes from a kernel at a time


class _FusedForward:
    """The network kernel that gives the values at some ports."""

    def __init__(self, layers: Sequence[Node], ports: Sequence[Port]) -> None:
        tracer = Tracer(layers)
        tracer.forward("test")
        for node, output in ports:
            tracer.trace.output(tracer.frames[node].outputs[output].values)
        self._kernel, self._dtype = Kernel(tracer.trace), tracer.dtype
        self._device, self._sizes = layers[0].device, [port.size for port in ports]
        self._parameters, self._constants = list(tracer.parameters), tracer.constants
        self.inputs = tracer.inputs
        self._name, self._size = self.inputs[0].name, self.inputs[0].size
        self._most_rows = max(int(CALL_NANOSECONDS / self._kernel.nanoseconds), 1024)
        one_input = len(self.inputs) == 1 and not self.inputs[0].holds_ids
        self._few_rows = _FEW_ROWS if one_input else 0
        # The device's version, the binding for it, and idle launchers by their most rows' exponent.
        self._bound: tuple[object, Binding, dict[int, list[Any]]] = None, Binding(()), {}

    def __call__(self, inputs: Sequence[HostArray]) -> list[HostArray]:
        rows, most, binding = len(inputs[0]), self._most_rows, self._binding()
        results = [self._empty(rows, size) for size in self._sizes]
        for start in range(0, rows, most):
            parts = [x[start : start + most] for x in (*inputs, *results)]
            self._kernel(len(parts[0]), *parts, binding=binding)
        return results

    def on_arrays(self, feed: Mapping[str, Any]) -> HostArray | None:
        """Return the first port's values, or None unless the feed is plain floats and valid ids."""
        x, (version, _, launchers) = feed.get(self._name), self._bound
        # A few rows take less time than Python does, so their case is written out in full.
        if type(x) is np.ndarray and version is self._device.version and x.ndim == 2:
            rows, size = x.shape
            fits = 0 < rows <= self._few_rows and size == self._size
            if fits and x.dtype is self._dtype and x.flags.c_contiguous:
                idle = launchers[(rows - 1).bit_length()]
                try:
                    launch = idle.pop()
                except IndexError:
                    launch = self._kernel.launcher(1 << (rows - 1).bit_length(), self._binding())
                result = np.empty((rows, self._sizes[0]), self._dtype)
                launch(rows, x, result)
                idle.append(launch)
                return result
        inputs = [self._plain(layer, feed.get(layer.name)) for layer in self.inputs]
        arrays = [x for x in inputs if x is not None]
        if len(arrays) < len(inputs) or len(set(map(len, arrays))) > 1:
            return None
        return self(arrays)[0]

    def _plain(self, layer: Node, x: Any) -> HostArray | None:
        if type(x) is not np.ndarray:
            return None
        if layer.holds_ids:
            fits = x.dtype == np.int64 and x.ndim == 1
            in_range = fits and x.view(np.uint64).max(initial=0) < layer.size
            return np.ascontiguousarray(x) if in_range else None
        if x.dtype.kind != "f" or x.shape[1:] != (layer.size,):
            return None
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(x, self._dtype)

    def _binding(self) -> Binding:
        """Look the parameters' arrays up again, if any of them has been replaced."""
        (version, binding, _), now = self._bound, self._device.version
        if version is not now:
            shared = [parameter.array for parameter in self._parameters] + self._constants
            binding = Binding([*[None] * len(self.inputs), *shared, *[None] * len(self._sizes)])
            self._bound = now, binding, defaultdict(list)
        return binding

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
            return fused(fed_arrays(fused.inputs, data.whole))[0]
        passes = self.passes(layers, data, batch_size)
        return Fed.joined([copied_output(wanted, run.frames[wanted]) for run in passes]).for_user()

    def shortcut(self, layers: Sequence[Node]) -> Callable[[Any], HostArray | None] | None:
        """After `predict`: its kernel, as a function of feeds that need no preparation."""
        fused = self._kernels.get((*layers, Port(layers[-1], "output")))
        if not fused or any(isinstance(layer, Objective) for layer in layers):
            return None
        return None if any(x.options.prepares for x in fused.inputs) else fused.on_arrays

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
            found = fused(fed_arrays(fused.inputs, batch))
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
        if not (ports and is_repeatable(layers, data)):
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
