"""The base of every entry of a config: a named node with inputs, outputs and a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nonlin.net.config import NodeOptions
from nonlin.net.devices import Array, Device
from nonlin.net.errors import ConfigError, DataError
from nonlin.net.initialization import Initializer, ParameterStore
from nonlin.net.parameter import Parameter
from nonlin.net.sequences import Segments
from nonlin.net.signals import Frame, Signal


class Port(NamedTuple):
    """One output of a node, as far as it is known before there is data."""

    node: Node
    output: str

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def needs_gradient(self) -> bool:
        return self.node.needs_gradient


class Node(ABC):
    """A data layer, a layer, a cost or a validation layer. Making one checks its options."""

    Options: ClassVar[type[NodeOptions]] = NodeOptions
    arity: ClassVar[tuple[int, int | None]] = (1, 1)  # the fewest and the most inputs
    reads_sparse: ClassVar[bool] = False
    repeatable: ClassVar[bool] = False
    """Whether every batch makes the same calls to the device, and the layer does nothing else.

    Such a layer's code runs once, and the network kernel or a GPU's recording repeats its calls.
    """

    reads_ids_on_host: ClassVar[bool] = False  # which a GPU's recording cannot repeat
    runs_on: ClassVar[tuple[str, ...]] = ("cpu", "webgpu", "cuda")
    holds_ids = False

    def __init__(
        self, options: Any, inputs: Sequence[Port], device: Device, store: ParameterStore
    ) -> None:
        self.options, self.inputs, self.device = options, list(inputs), device
        self.name: str = options.name
        self.parameters: list[Parameter] = []
        self.seed, self._store = store.seed, store
        if device.kind not in self.runs_on:
            kinds = " and ".join(self.runs_on)
            raise ConfigError(f"{options.type} runs only on {kinds}, and not on {device.name!r}")
        self._check_arity()
        self.size = self.build()
        if options.size not in (None, self.size):
            raise ConfigError(f"size is {options.size}, but its inputs give {self.size}")
        self.connect()
        named = {parameter.name for parameter in self.parameters}
        for given in options.inputs:
            if given.parameter not in (None, *named):
                raise ConfigError(f"{options.type} has no use for parameter {given.parameter!r}")
        self.needs_gradient: bool = self.wants_gradient()

    @cached_property
    def logs(self) -> bool:
        """Whether this node writes to the log for every batch."""
        return self.options.show_layer_stat or getattr(self.options, "log_error_clipping", False)

    @abstractmethod
    def build(self) -> int:
        """Check the inputs, create the parameters, and return the size of the output."""

    def connect(self) -> None:  # noqa: B027
        """Finish building, now that `size` is known."""

    @abstractmethod
    def run_forward(self, frame: Frame) -> None:
        """Fill `frame.outputs`."""

    def run_backward(self, frame: Frame) -> Sequence[Array | None]:
        """Return the gradient of each input, from the gradients in `frame.outputs`."""
        return ()

    def wants_gradient(self) -> bool:
        trainable = any(not parameter.static for parameter in self.parameters)
        return trainable or any(port.needs_gradient for port in self.inputs)

    def port(self, output: str) -> Port:
        """Return one of this node's outputs. Each node that reads it calls this once."""
        if output != "output":
            raise ConfigError(f"{self.name!r} has no output {output!r}")
        return Port(self, output)

    def parameter(self, name: str, shape: tuple[int, ...], initializer: Initializer) -> Parameter:
        """Return the parameter called `name`, which is shared if another layer names it too."""
        self.parameters.append(self._store.get(name, shape, self.device, initializer))
        return self.parameters[-1]

    def weight(self, index: int, shape: tuple[int, ...], initializer: Initializer) -> Parameter:
        """Return the parameter of input `index`, under the name that the input gives it, if any."""
        name = self.options.inputs[index].parameter or f"{self.name}.w{index}"
        return self.parameter(name, shape, initializer)

    def required_size(self) -> int:
        if self.options.size is None:
            raise ConfigError("the key 'size' is missing")
        return self.options.size  # type: ignore[no-any-return]

    def expect(self, index: int, *, size: int | None = None, ids: bool = False) -> int:
        """Return the size of input `index`, after checking that it holds numbers, or else `ids`."""
        source = self.inputs[index].node
        if source.holds_ids != ids:
            fix = "a data layer with ids = true" if ids else "numbers: put an embedding between"
            raise ConfigError(f"its input {source.name!r} must be {fix}")
        if not source.size:
            raise ConfigError(f"its input {source.name!r} must have a size")
        if size not in (None, source.size):
            raise ConfigError(f"its input {source.name!r} has size {source.size}, not {size}")
        return source.size

    def common_segments(self, inputs: Sequence[Signal]) -> Segments | None:
        """Return the sequences of inputs that are read row by row, and check that they agree."""
        first, segments = inputs[0], inputs[0].segments
        for signal in inputs[1:]:
            if signal.rows != first.rows:
                raise DataError(f"its inputs have {first.rows} and {signal.rows} rows")
            if signal.segments is not None and signal.segments is not segments:
                segments = _agreed(segments, signal.segments)
        return segments

    def _check_arity(self) -> None:
        least, most = self.arity
        count = len(self.inputs)
        if count < least or (most is not None and count > most):
            span = {None: f"at least {least}", least: least}.get(most, f"{least} or {most}")
            raise ConfigError(f"{self.options.type} takes {span} inputs, not {count}")

    def __repr__(self) -> str:
        return f"<{self.options.type} {self.name!r} of size {self.size}>"


def _agreed(a: Segments | None, b: Segments) -> Segments:
    if a is None:
        return b
    nested = a.sub_offsets is not None and b.sub_offsets is not None
    if not np.array_equal(a.offsets, b.offsets) or (
        nested and not np.array_equal(np.unique(a.finest), np.unique(b.finest))
    ):
        raise DataError("its inputs are cut into different sequences")
    return b if a.sub_offsets is None else a
