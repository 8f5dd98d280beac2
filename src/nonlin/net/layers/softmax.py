"""The epilogue of a layer whose activation reads a whole row, or a whole sequence."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from nonlin.expr import ops
from nonlin.expr.formula import Formula
from nonlin.expr.program import DY, Program, backward_from_output, forward
from nonlin.expr.walk import substitute
from nonlin.formulas.block import CLIP
from nonlin.formulas.rows import Options, X, row_formula
from nonlin.net.devices import Array, HostArray
from nonlin.net.errors import ConfigError, DataError
from nonlin.net.layers.epilogue import JOINING, Epilogue
from nonlin.net.layers.node import Node
from nonlin.net.parameter import Parameter
from nonlin.net.signals import Frame, Signal

_BIAS = ops.input("(bias)")  # in a row program, only an input can vary along the row


class SoftmaxEpilogue(Epilogue):
    def __init__(self, layer: Node, activation: Any, bias: Parameter | None) -> None:
        super().__init__(layer, activation, bias)
        name, defaults = activation.name, activation.defaults
        self.over_sequences = name == "sequence_softmax"
        if self.options.drop_rate:
            raise ConfigError(f"dropout after {name} would spoil its sum: drop its input instead")
        if self.over_sequences and layer.size != 1:
            raise ConfigError(f"sequence_softmax needs size 1, not {layer.size}")
        if defaults.get("axis", -1) not in (-1, 1):
            raise ConfigError(f"{name} runs along each row, so its axis must be -1")
        scale = defaults.get("scale", 1)
        if not isinstance(scale, int | float) or not math.isfinite(scale):
            raise ConfigError(f"the scale of {name} must be a finite number")
        self.scale = float(scale)
        self._scales = () if scale == 1 else (self.scale,)
        self._form = row_formula(name.removeprefix("sequence_"), Options(scaled=scale != 1))

    def _forward(self, frame: Frame, total: Signal, results: list[Array]) -> None:
        biases = (self.bias.array,) if self.bias else ()
        program = _forward(self._form, len(biases), len(results))
        arguments = (total.values, *self._scales, *biases)
        self.device.run_rows(program, arguments, results, self._offsets(total))

    def _backward(self, frame: Frame, incoming: Array, joining: Array | None, out: Array) -> Array:
        output, joined = frame.outputs["output"], () if joining is None else (joining,)
        clip = (self.options.error_clipping_threshold,) if self.clips(frame) else ()
        program = _backward(self._form, len(clip), len(joined))
        arguments = (output.values, incoming, *self._scales, *clip, *joined)
        self.device.run_rows(program, arguments, (out,), self._offsets(output))
        return self._summed_to_bias(out)

    def _offsets(self, signal: Signal) -> HostArray | None:
        if not self.over_sequences:
            return None
        if signal.segments is None:
            raise DataError("sequence_softmax needs sequences: feed net.Sequences(rows, offsets)")
        return signal.segments.finest


@cache
def _forward(form: Formula, bias: int, results: int) -> Program:
    plain, total = forward(form), X + _BIAS if bias else X
    both = (substitute(plain.results[0], {X: total}), total)
    return Program(plain.name, (*plain.arguments, *[_BIAS] * bias), both[:results])


@cache
def _backward(form: Formula, clip: int, joined: int) -> Program:
    plain = backward_from_output(form)
    clipped = ops.at_most(ops.at_least(DY, -CLIP), CLIP) if clip else DY
    gradient = substitute(plain.results[0], {DY: clipped})
    arguments = (*plain.arguments, *[CLIP] * clip, *[JOINING] * joined)
    return Program(plain.name, arguments, (gradient + JOINING if joined else gradient,))
