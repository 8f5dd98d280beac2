"""Bias, activation and dropout in one pass, and their backward in another."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nonlin.engine import arrays
from nonlin.engine.call_cache import Call, CallCache, cached_call, cached_method
from nonlin.engine.gradients import Gradients
from nonlin.engine.ranges import narrowed_arrays
from nonlin.engine.rows import operation_for
from nonlin.engine.variants import variants
from nonlin.expr.program import Program
from nonlin.formulas import block
from nonlin.functions.activation import Activation
from nonlin.functions.configurable import refuse_setting
from nonlin.functions.dropout import Scaling, random_words, rate_arguments
from nonlin.functions.registry import elementwise
from nonlin.pickling import Recipe, recipe


class FusedBlock(CallCache):
    """dropout(act(x + bias)), with no mask and no intermediate array. Made by `nonlin.fused`."""

    def __init__(
        self, act: Activation, dropout: float, error_clip: float | None, scaling: Scaling
    ) -> None:
        super().__init__()
        self._settings = act, dropout, error_clip, scaling
        rate = rate_arguments("dropout", dropout, scaling)
        self._rate = rate if dropout else ()
        self._clip = () if error_clip is None else (arrays.as_real("error_clip", error_clip),)
        if not all(limit > 0 for limit in self._clip):
            raise ValueError(f"error_clip must be positive, or None, not {error_clip}")
        signature = act.formula.signature
        if taken := {"bias", "seed"} & signature.defaults.keys():
            raise TypeError(f"{act.name} cannot be fused: rename its parameter {taken.pop()}")
        self._with_bias = replace(signature, defaults={"bias": 0.0, **signature.defaults})
        self._gradients: dict[Any, tuple[Gradients, tuple[int, ...]]] = {}
        self._backward = CallCache()

    # A block's calls are cached, so its settings are read-only. Call `nonlin.fused` for another.
    activation = property(lambda self: self._settings[0])
    dropout = property(lambda self: self._settings[1])
    error_clip = property(lambda self: self._settings[2])
    scaling = property(lambda self: self._settings[3])

    @cached_call
    def __call__(
        self,
        x: Any,
        /,
        bias: Any = None,
        *,
        seed: int | None = None,
        out: Any = None,
        **parameters: Any,
    ) -> Any:
        """Return the value. With no seed it draws a fresh one, which `backward` cannot know."""
        return self._call([x], bias, seed, out, parameters, block.forward)

    @cached_method
    def backward(
        self,
        x: Any,
        dy: Any,
        /,
        bias: Any = None,
        *,
        seed: int | None = None,
        wrt: str | Sequence[str] | None = None,
        out: Any = None,
        **parameters: Any,
    ) -> Any:
        """Clip dy, mask it and apply the slope. Gives (dx, dbias), or dx alone without a bias.

        `wrt` may name the activation's parameters too, as in `Activation.backward`.
        """
        if self._rate and seed is None:
            raise ValueError("backward needs the seed of the forward call, to draw the same mask")
        key = (bias is not None, wrt if wrt is None or isinstance(wrt, str) else tuple(wrt))
        if key not in self._gradients:
            self._gradients[key] = self._locate(self._parts(bias), wrt)
        wanted, places = self._gradients[key]
        return wanted.stacked(
            self._call([x, dy], bias, seed, out, parameters, block.backward, places)
        )

    def _parts(self, bias: Any) -> block.Parts:
        return block.Parts(bias is not None, bool(self._rate), bool(self._clip))

    def _call(
        self,
        inputs: Sequence[Any],
        bias: Any,
        seed: int | None,
        out: Any,
        parameters: Mapping[str, Any],
        build: Callable[..., Program],
        *options: Hashable,
    ) -> Call:
        self.activation.formula.signature.check_names(parameters)
        formula, _, own, repeatable = self.activation.select((), parameters)
        program, values = variants(formula, build, self._parts(bias), *options).select(own)
        operation = operation_for(program, None)
        if self._rate:
            operation = operation.drawing(random_words(seed, inputs[0]))
        arguments = (*inputs, *[bias] * (bias is not None), *self._rate, *self._clip, *values)
        repeatable = repeatable and not narrowed_arrays(program, arguments)
        return Call(operation, arguments, out, repeatable=repeatable)

    def _locate(
        self, parts: block.Parts, wrt: str | Sequence[str] | None
    ) -> tuple[Gradients, tuple[int, ...]]:
        """Find the gradients that `wrt` names, and their leaves' places in the backward program."""
        signature = self._with_bias if parts.bias else self.activation.formula.signature
        if wrt is None:
            wrt = (signature.inputs[0], "bias") if parts.bias else signature.inputs[0]
        wanted, first_parameter = Gradients(signature, wrt), 2 + len(parts.leaves)
        places = [
            0,
            *[2] * parts.bias,
            *range(first_parameter, first_parameter + len(signature.leaves)),
        ]
        return wanted, tuple(places[position] for position in wanted.positions)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_backward" in vars(self):
            refuse_setting(self, name, self._with_bias.defaults)
        super().__setattr__(name, value)

    def __reduce__(self) -> Recipe:
        return recipe("fused", *self._settings)

    def __repr__(self) -> str:
        options = f"dropout={self.dropout}, error_clip={self.error_clip}"
        return f"<fused {self.activation.name}, {options}>"


def fused(
    act: str | Activation,
    dropout: float = 0.0,
    error_clip: float | None = None,
    *,
    scaling: Scaling = "train",
) -> FusedBlock:
    """Fuse an elementwise activation with a bias before it and dropout after it.

    In the backward pass each element of the incoming gradient is first clipped to ±`error_clip`.
    """
    return FusedBlock(elementwise(act), dropout, error_clip, scaling)
