"""Turns an activation into a table of its results for all 256 values of an 8-bit code."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.plan import allocator
from nonlin.backends.cpu.runtime.loader import runtime
from nonlin.backends.cpu.table import plan_flat_lookup, plan_lookup
from nonlin.backends.layout import Layout
from nonlin.engine import arrays
from nonlin.engine.arrays import Array, DType
from nonlin.engine.shapes import check_outs
from nonlin.functions.activation import Activation
from nonlin.functions.registry import elementwise
from nonlin.pickling import recipe


class Coding(NamedTuple):
    """A code q stands for (q - zero_point)·scale."""

    scale: float
    zero_point: int


class Quantized:
    """An activation on int8 or uint8 codes, made by `nonlin.quantize`. Call it on an array."""

    def __init__(self, name: str, table: Array, input: Coding, output: Coding) -> None:
        self.name, self.dtype = name, table.dtype
        self.input, self.output = Coding(*input), Coding(*output)
        self._table, self._flat = table.copy(), runtime().flat
        self._plans = {self.dtype: plan_flat_lookup(self._table.ctypes.data).words}

    @property
    def table(self) -> Array:
        """A copy of the table. `table[q]` is the result for the code q, even if q is negative."""
        return self._table.copy()

    def __call__(self, codes: Any, /, *, out: Any = None) -> Any:
        """Look up each code, and return the results' codes as a NumPy array."""
        result = self._flat(self._plans, out, codes)
        return self._in_any_layout(codes, out) if result is None else result

    def _in_any_layout(self, codes: Any, out: Any) -> Any:
        x, mask = self._read(codes), np.ma.getmask(codes)
        if out is not None:
            check_outs([arrays.check_out_kind(out)], [x])
            arrays.check_no_self_overlap(out)
            if mask.any() and not np.ma.isMaskedArray(out):
                raise TypeError("out must be a masked array, since codes is one")
            x = arrays.unaffected_by(out, x)
        run, allocate = _prepare(Layout.of(x), None if out is None else Layout.of(out))
        run(0, x, self._table, result := allocate() if out is None else out)
        if out is None:
            result = arrays.like_input(result, [codes])
        if np.ma.isMaskedArray(result):
            result.mask = mask.copy()
        return result

    def _read(self, codes: Any) -> Array:
        array = arrays.as_array("codes", codes)
        if array.dtype == self.dtype:
            return array
        if hasattr(codes, "dtype") or (array.size and array.dtype.kind not in "iu"):
            raise TypeError(f"codes must be {self.dtype}, not {array.dtype}")
        if (array.astype(self.dtype) != array).any():
            raise ValueError(f"codes must lie in the range of {self.dtype}")
        return array.astype(self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return recipe("quantized", self.name, self._table, tuple(self.input), tuple(self.output))

    def __repr__(self) -> str:
        return f"<{self.dtype} {self.name} from {tuple(self.input)} to {tuple(self.output)}>"


def quantize(
    act: str | Activation,
    /,
    input: tuple[float, int],
    output: tuple[float, int],
    dtype: Any = "int8",
    **parameters: Any,
) -> Quantized:
    """Turn an elementwise activation into a lookup table on int8 or uint8 codes.

    `input` and `output` are each a pair (scale, zero point), by which a code q stands for
    (q - zero point)·scale. Each entry is computed in float64, rounded half to even and saturated.
    Further keywords set the activation's parameters.

        gelu = nl.quantize("gelu", input=(0.05, 0), output=(0.02, -100))
        codes = gelu(np.int8([-128, 0, 127]))
    """
    activation, dtype = elementwise(act).with_defaults(**parameters), _code_type(dtype)
    given, wanted = _coding("input", input, dtype), _coding("output", output, dtype)
    scalar_parameters(activation)
    codes, limits = np.arange(256, dtype=np.uint8).view(dtype), np.iinfo(dtype)
    with np.errstate(over="ignore"):
        x = (codes.astype(np.float64) - given.zero_point) * given.scale
        steps = np.rint(activation(x) / wanted.scale) + wanted.zero_point
    if (undefined := np.flatnonzero(np.isnan(steps))).size:
        raise ValueError(
            f"{activation.name} is NaN at {x[undefined[0]]:g}, the input code "
            f"{codes[undefined[0]]}: choose a zero point that keeps every code in its domain"
        )
    return Quantized(
        activation.name, steps.clip(limits.min, limits.max).astype(dtype), given, wanted
    )


def scalar_parameters(activation: Activation) -> list[float]:
    """Return the number for each parameter leaf, and refuse a parameter that is an array."""
    signature = activation.formula.signature
    values = signature.flatten(activation.defaults)
    for leaf, value in zip(signature.leaves[len(signature.inputs) :], values, strict=True):
        if np.ndim(value):
            raise ValueError(f"{leaf.attr} must be a number here, not shape {np.shape(value)}")
    return [float(value) for value in values]


@lru_cache(maxsize=256)
def _prepare(codes: Layout, out: Layout | None) -> tuple[Callable[..., None], Callable[[], Array]]:
    fresh = Layout.packed(codes.shape, codes.dtype, codes.order())
    return plan_lookup(codes, out or fresh), allocator(fresh)


def _code_type(dtype: Any) -> DType:
    if (name := getattr(dtype, "__name__", str(dtype))) not in ("int8", "uint8"):
        raise ValueError(f"dtype must be int8 or uint8, not {name}")
    return np.dtype(name)


def _coding(name: str, pair: Any, dtype: DType) -> Coding:
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise TypeError(f"{name} must be a pair (scale, zero point), not {pair!r}")
    scale, zero, limits = arrays.as_real(f"the {name} scale", pair[0]), pair[1], np.iinfo(dtype)
    if not 0 < scale < math.inf:
        raise ValueError(f"the {name} scale must be positive and finite, not {scale}")
    if not isinstance(zero, numbers.Real) or zero not in range(limits.min, limits.max + 1):
        span = f"from {limits.min} to {limits.max}"
        raise ValueError(f"the {name} zero point must be an integer {span}, not {zero!r}")
    return Coding(scale, int(float(zero)))
