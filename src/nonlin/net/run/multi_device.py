"""A pass whose layers are on several devices. It adds up in the same order as a pass on one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any

from nonlin.net.data.batches import Batch
from nonlin.net.devices import Array, Device, HostArray
from nonlin.net.layers.node import Node, Port
from nonlin.net.optimizers import OptimizerState
from nonlin.net.parameter import Parameter
from nonlin.net.run.passes import Pass, run_layer
from nonlin.net.run.workers import Dependencies, Traversal
from nonlin.net.signals import Frame, Mode, Signal


def pass_for(layers: Collection[Node]) -> Pass:
    """Return a new pass of the kind that the layers' devices need."""
    return MultiDevicePass() if len({layer.device for layer in layers}) > 1 else Pass()


class Routes:
    """Which layers read each layer's outputs, and which layers each must wait for."""

    def __init__(self, layers: Sequence[Node]) -> None:
        self.exported: dict[Node, set[str]] = {layer: set() for layer in layers}
        # Each reader and which of its inputs, in the order in which their gradients are added.
        self.readers: dict[Node, list[tuple[Node, int]]] = {layer: [] for layer in layers}
        for layer in reversed(layers):
            for index, (source, output) in enumerate(layer.inputs):
                if layer.needs_gradient:
                    self.readers[source].append((layer, index))
                if source.device is not layer.device:
                    self.exported[source].add(output)
        self.home = next((layer.device for layer in layers), None)
        self.owners = {parameter: layer for layer in layers for parameter in layer.parameters}
        self.forward = Dependencies({x: [port.node for port in x.inputs] for x in layers})
        self.backward = self._backward([x for x in reversed(layers) if x.needs_gradient])

    def _backward(self, layers: Sequence[Node]) -> Dependencies:
        """Order the backward pass. Layers that share a parameter add to its gradient in turn."""
        awaited = {layer: [reader for reader, _ in self.readers[layer]] for layer in layers}
        last_user: dict[Parameter, Node] = {}
        for layer in layers:
            awaited[layer] += [last_user[p] for p in layer.parameters if p in last_user]
            last_user |= dict.fromkeys(layer.parameters, layer)
        return Dependencies(awaited)


class MultiDevicePass(Pass):
    """A pass in which each device's worker runs its own layers.

    An array crosses devices through the host: the sender's worker downloads it, and the reader's
    worker uploads it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._routes = Routes(())
        self._unfinished: Traversal | None = None
        self._inboxes: dict[Device, Frame] = {}
        self._forget_batch()

    def forward(self, layers: Sequence[Node], batch: Batch, mode: Mode, draw: int = 0) -> None:
        if self._unfinished:
            self._unfinished.stop()  # a second Ctrl-C can leave a layer running
        self._forget_batch()
        if layers != self.layers:
            self._routes = Routes(layers)
        self.layers, self.awaits_backward = layers, False
        for layer in layers:
            frame = self.frames.get(layer) or self.frames.setdefault(layer, Frame(layer.device))
            frame.mode, frame.draw, frame.fed = mode, draw, batch.get(layer.name)
        self._run(self._routes.forward, self._forward_layer)
        self.awaits_backward = mode != "test"

    def _backward(self) -> None:
        self._run(self._routes.backward, self._backward_layer)

    def update(self, optimizer: OptimizerState, parameters: Iterable[Parameter]) -> None:
        owned: dict[Node, list[Parameter]] = {}
        for parameter in parameters:
            if parameter.has_gradient:
                owned.setdefault(self._routes.owners[parameter], []).append(parameter)
        self._run(Dependencies(dict.fromkeys(owned, ())), lambda x: optimizer.update(owned[x]))

    def release_data(self) -> None:
        super().release_data()
        self._forget_batch()

    def _forget_batch(self) -> None:
        self._sent: dict[tuple[Node, str], HostArray] = {}
        self._received: dict[tuple[Port, Device], Signal] = {}
        self._returned: dict[tuple[Node, int], Any] = {}

    def _run(self, dependencies: Dependencies, work: Callable[[Node], None]) -> None:
        self._unfinished = Traversal(dependencies, work, self._routes.home)
        self._unfinished.run()
        self._unfinished = None

    def _forward_layer(self, layer: Node) -> None:
        frame = self.frames[layer]
        frame.inputs = [self._input(port, layer.device) for port in layer.inputs]
        run_layer(layer, frame)
        for output in self._routes.exported[layer]:
            signal = frame.outputs[output]
            if not (layer.holds_ids or signal.sparse):
                self._sent[layer, output] = layer.device.to_host(signal.values)

    def _input(self, port: Port, device: Device) -> Signal:
        """Return an input on `device`. Ids, sparse rows and offsets stay on the host."""
        signal = self.frames[port.node].outputs[port.output]
        if port.node.device is device or port not in self._sent:
            return signal
        if (port, device) not in self._received:
            values = self._receive(self._sent[port], device, port)
            self._received[port, device] = Signal(values, signal.segments)
        return self._received[port, device]

    def _backward_layer(self, layer: Node) -> None:
        frame, device = self.frames[layer], layer.device
        for reader, index in self._routes.readers[layer]:
            if (gradient := self._returned.pop((reader, index), None)) is not None:
                if reader.device is not device:
                    gradient = self._receive(gradient, device, (reader, index))
                frame.add_gradient(reader.inputs[index].output, gradient)
        gradients = layer.run_backward(frame)
        for index, (port, gradient) in enumerate(zip(layer.inputs, gradients, strict=False)):
            if gradient is not None and port.needs_gradient:
                near = port.node.device is device
                self._returned[layer, index] = gradient if near else device.to_host(gradient)

    def _receive(self, values: HostArray, device: Device, name: Hashable) -> Array:
        inbox = self._inboxes.get(device) or self._inboxes.setdefault(device, Frame(device))
        copy = inbox.buffer(name, values.shape)
        device.upload(values, copy)
        return copy
