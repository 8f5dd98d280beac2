"""What follows a layer's own sum: bias, activation and dropout, as one kernel each way."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from nonlin.caching import cached_on_owner
from nonlin.expr import ops
from nonlin.expr.autodiff import DY, OUTPUT, clipped
from nonlin.expr.formula import Formula
from nonlin.expr.graph import Expr, lift
from nonlin.expr.program import Program
from nonlin.expr.walk import ordered
from nonlin.formulas import block
from nonlin.formulas.block import BIAS, CLIP, CUT, GAIN
from nonlin.net import kernels
from nonlin.net.config import Flag, Name, NodeOptions
from nonlin.net.devices import Array, Device, HostArray
from nonlin.net.errors import ConfigError, DataError
from nonlin.net.initialization import constant
from nonlin.net.layers.activations import LayerActivation, identity
from nonlin.net.layers.logs import log_clipping
from nonlin.net.layers.node import Node
from nonlin.net.parameter import Parameter
from nonlin.net.seeds import derived_seed
from nonlin.net.signals import Frame, Signal

_JOINING = ops.input("(gradient of pre_activation)")
_KEPT_SHARE = ops.parameter("(1 - p)")
_BACKWARD_ARRAYS = 4  # the sum, its gradient, and the two gradients that come in


class LayerOptions(NodeOptions):
    """The keys of every layer that has a bias, an activation and dropout."""

    activation: Any = "linear"
    bias: Flag | Name = False
    drop_rate: Annotated[float, Field(ge=0, le=1)] = 0.0
    dropout_scaling: Literal["train", "test"] = "train"
    error_clipping_threshold: Annotated[float, Field(ge=0)] = 0.0  # 0 for none
    log_error_clipping: Flag = False


class Epilogue:
    """One stage does it all. After a row formula, dropout is a second stage."""

    def __init__(self, layer: Node, activation: LayerActivation, bias: Parameter | None) -> None:
        self.options: LayerOptions = layer.options
        self.device, self.activation = layer.device, activation
        self.keeps_pre_activation = False
        self._bias = bias
        self.values = {leaf: self._value(layer, leaf, x) for leaf, x in activation.values().items()}
        """For each given parameter of the activation: a float, an array or a `Parameter`."""
        p, scaled = self.options.drop_rate, self.options.dropout_scaling == "train"
        dropout = dict(zip((CUT, GAIN), block.dropout_arguments(p, scaled), strict=True))
        in_training, in_test = (
            dropout if p else {},
            {_KEPT_SHARE: 1.0 - p} if p and not scaled else {},
        )
        formula, key = activation.formula, derived_seed(layer.seed, "dropout", layer.name)
        own: dict[Expr, Any] = self.values | ({BIAS: bias} if bias else {})
        self._stages: dict[bool, list[_Stage]] = {}  # by whether the mode is "test"
        for is_test, last in ((False, in_training), (True, in_test)):
            parts = [(formula, own | last)]
            if formula.reads_rows:
                parts = [(formula, own), (identity, last)]
            self._stages[is_test] = [_Stage(self.device, *part, key) for part in parts]
        self._check(layer.size)

    def forward(self, frame: Frame, total: Signal) -> None:
        values, offsets = [total.values], self._offsets(total)
        pre_activation = total.values
        for i, stage in enumerate(self._stages[frame.mode == "test"]):
            results = [
                frame.buffer(("output", i), total.values.shape) if stage.acts else values[-1]
            ]
            if self.keeps_pre_activation and BIAS in stage.operands:
                results.append(pre_activation := frame.buffer("pre_activation", total.values.shape))
            if stage.acts:
                stage.forward(values[-1], results, frame.draw, offsets)
            values.append(results[0])
        frame.saved["epilogue"] = values
        frame.outputs = {"output": Signal(values[-1], total.segments)}
        if self.keeps_pre_activation:
            frame.outputs["pre_activation"] = Signal(pre_activation, total.segments)

    def backward(self, frame: Frame) -> Array | None:
        """Return the gradient of the layer's own sum, or None if no cost reads the layer."""
        output, values = frame.outputs["output"], frame.saved["epilogue"]
        joining = frame.outputs["pre_activation"].gradient if self.keeps_pre_activation else None
        if (gradient := output.gradient) is None:
            if joining is not None and self._bias and not self._bias.static:
                self.device.run(kernels.identity, (joining,), (self._bias.next_term(),))
            return joining
        threshold = self.options.error_clipping_threshold
        extra: dict[Expr, Any] = {CLIP: threshold} if self.clips(frame) else {}
        if extra and self.options.log_error_clipping:
            log_clipping(self.options.name, self.device.to_host(gradient), threshold)
        for i, stage in reversed(list(enumerate(self._stages[False]))):
            if i == 0 and joining is not None:
                extra[_JOINING] = joining
            if stage.acts or (i == 0 and extra):
                given = {**extra, DY: gradient, OUTPUT: values[i + 1]}
                gradient, extra = frame.buffer(("gradient", i), gradient.shape), {}
                stage.backward(values[i], given, gradient, frame.draw, self._offsets(output))
        return gradient

    def clips(self, frame: Frame) -> bool:
        return self.options.error_clipping_threshold > 0 and frame.mode == "train"

    def value_and_slope(self, frame: Frame) -> list[HostArray]:
        """Return an elementwise activation's value and slope on the last batch."""
        total = frame.saved["epilogue"][0]
        results = [frame.buffer(name, total.shape) for name in ("value", "slope")]
        operands = self.values | ({BIAS: self._bias} if self._bias else {})
        stage = _Stage(self.device, self.activation.formula, operands, 0)
        stage.run(_with_slope(stage.formula, stage.form({})), total, {}, results)
        return [self.device.to_host(result) for result in results]

    def _value(self, layer: Node, leaf: Expr, value: Any) -> Any:
        try:
            array = np.array(value, np.float64)
        except (TypeError, ValueError):
            array = np.array(np.nan)
        if array.shape not in ((), (1,), (layer.size,)) or np.isnan(array).any():
            raise ConfigError(
                f"each parameter of its activation must be a number, or {layer.size} of them"
            )
        if leaf in set(self.activation.learned_leaves):
            name = f"{layer.name}.activation.{leaf.attr}"
            return layer.parameter(name, (layer.size,), constant(array))
        return self.device.from_host(array) if array.size > 1 else float(array.item())

    def _check(self, size: int) -> None:
        activation, name = self.activation, self.activation.function.name
        if activation.over_sequences and size != 1:
            raise ConfigError(f"{name} needs size 1, not {size}")
        if self.options.drop_rate and activation.formula.reads_rows:
            probed = activation.probe(size)
            if any(np.allclose(x.sum(axis=1), 1) for x in (probed, np.exp(probed.clip(None, 9)))):
                raise ConfigError(
                    f"dropout after {name} would spoil its sum: drop its input instead"
                )
        arrays = sum(type(value) is not float for value in self.values.values())
        if arrays > (most := self.device.max_arrays - _BACKWARD_ARRAYS - 2 * bool(self._bias)):
            raise ConfigError(
                f"on {self.device.name!r}, at most {most} parameters of its activation can have a "
                f"value for each unit, not {arrays}"
            )
        if activation.learnable:
            stage = self._stages[False][0]
            try:
                _backward(stage.formula, stage.form({}), (0, *stage.trained))
            except ValueError as error:
                raise ConfigError(f"activation: {error}") from None

    def _offsets(self, signal: Signal) -> HostArray | None:
        if not self.activation.over_sequences:
            return None
        if signal.segments is None:
            name = self.activation.function.name
            raise DataError(f"{name} needs sequences: feed net.Sequences(rows, offsets)")
        return signal.segments.finest


class _Form(NamedTuple):
    """The leaves that a call gives, and those of them that have a value for each unit."""

    given: frozenset[Expr]
    per_unit: frozenset[Expr]


class _Stage:
    """A formula with what surrounds it. The leaves in `operands` decide what that is."""

    def __init__(
        self, device: Device, formula: Formula, operands: Mapping[Expr, Any], key: int
    ) -> None:
        self._device, self.formula, self.operands, self._key = device, formula, operands, key
        self._x, *parameters = formula.signature.leaves
        self.acts = bool(operands) or formula is not identity
        self._per_unit = frozenset(leaf for leaf, x in operands.items() if type(x) is not float)
        # By position among the leaves, where the bias shares the gradient of leaf 0.
        candidates = enumerate(map(operands.get, (BIAS, *parameters)))
        self.trained = {i: x for i, x in candidates if isinstance(x, Parameter) and not x.static}

    def form(self, more: Mapping[Expr, Any]) -> _Form:
        return _Form(frozenset([*self.operands, *more]), self._per_unit)

    def forward(self, x: Array, results: Sequence[Array], draw: int, offsets: Any) -> None:
        """Write the output and, if there is a second result, the sum with its bias."""
        program = _forward(self.formula, self.form({}), len(results))
        self.run(program, x, {}, results, draw, offsets)

    def backward(
        self, x: Array, given: Mapping[Expr, Any], out: Array, draw: int, offsets: Any
    ) -> None:
        """Write the gradient by x to `out`, and add to the parameters' gradients."""
        launches = [[(0, out), *((i, p.next_term()) for i, p in self.trained.items())]]
        if len(launches[0]) + len(self._per_unit) + _BACKWARD_ARRAYS > self._device.max_arrays:
            launches = [
                [(0, y) for i, y in launches[0] if not i],
                *([y] for y in launches[0] if y[0]),
            ]
        for launch in launches:
            wanted, results = zip(*launch, strict=True)
            program = _backward(self.formula, self.form(given), wanted)
            self.run(program, x, given, results, draw, offsets)

    def run(
        self,
        program: Program,
        x: Array,
        more: Mapping[Expr, Any],
        results: Sequence[Array],
        draw: int = 0,
        offsets: Any = None,
    ) -> None:
        known = {self._x: x, **self.operands, **more}
        values = [known[leaf] for leaf in program.arguments]
        arguments = [value.array if type(value) is Parameter else value for value in values]
        if program.reads_rows:
            self._device.run_rows(program, arguments, results, offsets)
        else:
            seed = (self._key + draw) % 2**64 if CUT in self.operands else None
            self._device.run(program, arguments, results, seed)


def _primal(formula: Formula, form: _Form) -> Program:
    """The stage's value. Parameters that are not given have their defaults compiled in."""
    fused = block.forward(formula, block.Parts(BIAS in form.given, CUT in form.given, False))
    (x, *parameters), defaults = formula.signature.leaves, formula.signature.flatten({})
    pairs = zip(parameters, defaults, strict=True)
    fixed = {leaf: float(default) for leaf, default in pairs if leaf not in form.given}
    arguments = tuple(leaf for leaf in fused.arguments if leaf not in fixed)
    if not formula.reads_rows:
        return replace(fused, arguments=arguments, fixed=fixed)
    numbers = {leaf: True for leaf in arguments if leaf is not x and leaf not in form.per_unit}
    return replace(fused, arguments=arguments, fixed=fixed, row_arguments=numbers, nan_sources=())


@cached_on_owner
def _forward(formula: Formula, form: _Form, results: int) -> Program:
    primal, damping = _primal(formula, form), [_KEPT_SHARE] * (_KEPT_SHARE in form.given)
    output = primal.source[0] * _KEPT_SHARE if damping else primal.source[0]
    both = (output, primal.arguments[0] + BIAS)
    return replace(primal, arguments=(*primal.arguments, *damping), results=both[:results])


@cached_on_owner
def _backward(formula: Formula, form: _Form, wanted: tuple[int, ...]) -> Program:
    """Gives a gradient for each of the formula's leaves in `wanted`. A second 0 is the bias's."""
    primal, leaves = _primal(formula, form), formula.signature.leaves
    places = {leaf: i for i, leaf in enumerate(primal.arguments)}
    dy = clipped(DY, CLIP) if CLIP in form.given else DY
    found = primal.gradients([places[leaves[i]] for i in wanted], {0: dy}, {0: OUTPUT})
    joins = _JOINING in form.given
    results = [y + _JOINING if joins and not i else y for i, y in zip(wanted, found, strict=True)]
    targets = {j: leaves[i] if i else BIAS for j, i in enumerate(wanted) if i or j}
    read = {DY, *ordered(results), *targets.values()}
    arguments = [leaf for leaf in (*places, OUTPUT, DY, CLIP, _JOINING) if leaf in read]
    places = {leaf: i for i, leaf in enumerate(arguments)}
    return Program(
        f"{primal.name}.backward",
        tuple(arguments),
        tuple(results),
        {j: places[leaf] for j, leaf in targets.items()},
        primal.fixed,
        row_arguments={leaf: True for leaf in (*primal.row_arguments, CLIP) if leaf in read},
        row_results={},
    )


@cached_on_owner
def _with_slope(formula: Formula, form: _Form) -> Program:
    primal = _primal(formula, form)
    return replace(primal, results=(*primal.source, *primal.gradients([0], {0: lift(1)})))
