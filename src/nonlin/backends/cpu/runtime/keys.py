"""Writes the function that sums up a call in a key, under which the call is cached.

A call's leaves are its arguments, with a tuple's items in place of the tuple. The key holds each
array's dtype, shape, strides and flags, which arrays are the same object, and each number's value
except a seed's. Any other leaf is known by its address, unless its type has `Probes`.
"""

import struct
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.runtime.abi import TYPE, ArrayField
from nonlin.backends.cpu.runtime.objects import (
    api,
    call,
    drop,
    entry,
    float_bits,
    give,
    integer,
    is_a,
    item,
    length,
    small_field,
    unless_failed,
)
from nonlin.codegen.llvm.builder import Function, Module, Value, Word

MAX_LEAVES = 64

_SEED = sys.intern("seed")
_MAX_KEY = 512  # words
_MAX_LEAF = 8 + 2 * 64  # words, for an array with NumPy's most axes
# The bits of the magnitudes that are safely normal in float32, and so need no check of their range.
_SMALLEST, _LARGEST = struct.unpack("2q", struct.pack("2d", 2.0**-126, 2.0**127))


class Omit(IntEnum):
    """What a key leaves out, so that it covers more calls. With nothing to omit, there is none."""

    NOTHING = 0
    FLOATS = 1  # their values, if these are 0 or normal in float32
    SHAPES = 2  # the extents and strides of arrays


class Probes(NamedTuple):
    """Functions whose results stand in a key for an array of another library.

    A result must be an integer, or an object that is never freed.
    """

    with_shapes: tuple[Callable[[Any], Any], ...]  # each takes the array
    without_shapes: tuple[Callable[[Any], Any], ...]  # likewise, for `Omit.SHAPES`
    modes: tuple[Callable[[], Any], ...]  # these run once for the whole call


def write_key(module: Module, probes: int) -> Function:
    """Write `key(args, kwargs, omit)`, which returns bytes or None. `probes` is a dict by type.

    Returns its native form, whose fourth argument receives the leaves.
    """
    native = _KeyWriter(module, probes).function
    f, args, _ = entry(module, "key")
    leaves = f.allocate("i64", MAX_LEAVES)
    f.leave(f.call("i64", native, args[0], args[1], integer(args[2]), leaves))
    return native


class _KeyWriter:
    def __init__(self, module: Module, probes: int) -> None:
        self.function = f = module.function("make_key", "i64", "i64", "i64", "i64", "ptr")
        args, kwargs, self._omit, self._leaves = f.arguments
        self._probes, self._key = probes, f.allocate("i64", _MAX_KEY)
        self._words, self._count = f.variable(0), f.variable(0)
        self._has_omitted = f.variable(self._omit.equals(Omit.NOTHING))
        self._has_probed = f.variable(f.constant("false", "i1"))
        self._append(self._omit)

        positional, index = length(args), f.variable(0)
        cursor, name, value = (f.allocate("i64") for _ in range(3))
        cursor[0] = name[0] = 0
        with f.repeat() as stop_if:
            with f.when(index.value < positional):
                value[0] = item(args, index.value)
            with f.when(index.value >= positional):
                stop_if(api(f, "PyDict_Next", kwargs, cursor, name, value, returns="i32").equals(0))
            self._argument(value[0], name[0])
            index.value += 1
        self._decline_if(self._has_omitted.value ^ 1)
        f.leave(api(f, "PyBytes_FromStringAndSize", self._key, self._words.value * 8))

    def _append(self, *words: Word) -> None:
        for word in words:
            self._key[self._words.value] = word
            self._words.value += 1

    def _decline_if(self, condition: Value) -> None:
        with self.function.when(condition):
            give(self.function, None)

    def _argument(self, value: Value, name: Value) -> None:
        f, is_tuple = self.function, is_a(value, tuple)
        self._decline_if(self._words.value > _MAX_KEY - _MAX_LEAF)
        self._append(name)
        count = f.variable(1)
        with f.when(is_tuple):
            count.value = length(value)
            self._append(count.value ^ -1)
        with f.loop(0, count.value) as i:
            is_full = self._words.value > _MAX_KEY - _MAX_LEAF
            self._decline_if(is_full | (self._count.value >= MAX_LEAVES))
            place = self._leaves.word(self._count.value)
            place[0] = value
            with f.when(is_tuple):
                place[0] = item(value, i)
            self._leaf(place, name)
            self._count.value += 1

    def _leaf(self, place: Value, name: Value) -> None:
        f, leaf = self.function, place[0]
        self._append(leaf[TYPE])
        start = self._words.value
        with f.when(is_a(leaf, np.ndarray)):
            self._array(leaf)
        with f.when(is_a(leaf, float)):
            self._float(leaf)
        with f.when(is_a(leaf, int)):
            self._integer(leaf, name.equals(id(_SEED)))
        with f.when(self._words.value.equals(start)):
            probes = api(f, "PyDict_GetItem", self._probes, leaf[TYPE])
            with f.when(probes.equals(0)):
                self._append(leaf)
            with f.when(probes.differs(0)):
                self._probe(place, probes)

    def _array(self, leaf: Value) -> None:
        f, omitted = self.function, self._omit.equals(Omit.SHAPES)
        ndim, flags = (small_field(leaf, field) for field in (ArrayField.NDIM, ArrayField.FLAGS))
        self._append(self._first_place(leaf), leaf[ArrayField.DTYPE], flags << 8 | ndim)
        self._has_omitted.value |= omitted
        with f.loop(0, f.select(omitted, 0, ndim)) as axis:
            self._append(leaf[ArrayField.SHAPE][axis], leaf[ArrayField.STRIDES][axis])

    def _float(self, leaf: Value) -> None:
        bits, omitted = float_bits(leaf), self._omit.equals(Omit.FLOATS)
        size = bits & (2**63 - 1)
        self._decline_if(omitted & size.differs(0) & ((size < _SMALLEST) | (size > _LARGEST)))
        self._has_omitted.value |= omitted
        self._append(self.function.select(omitted, 0, bits))

    def _integer(self, leaf: Value, is_seed: Value) -> None:
        """An integer that does not fit 64 bits, or a negative seed, has no key."""
        f, value = self.function, self.function.variable(0)
        with f.when(is_seed):
            value.value = api(f, "PyLong_AsUnsignedLongLong", leaf)
        with f.when(is_seed ^ 1):
            value.value = api(f, "PyLong_AsLongLong", leaf)
        with f.when(value.value.equals(-1)), f.when(api(f, "PyErr_Occurred").differs(0)):
            api(f, "PyErr_Clear", returns="void")
            give(f, None)
        self._append(f.select(is_seed, 0, value.value))

    def _probe(self, place: Value, probes: Value) -> None:
        f, omitted = self.function, self._omit.equals(Omit.SHAPES)
        self._has_omitted.value |= omitted
        self._append(self._first_place(place[0]))
        self._append_answers(item(probes, omitted.cast("zext", "i64")), place, 1)
        with f.when(self._has_probed.value ^ 1):
            self._append_answers(item(probes, Probes._fields.index("modes")), place, 0)
        self._has_probed.value = f.constant("true", "i1")

    def _append_answers(self, probes: Value, arguments: Value, count: int) -> None:
        f = self.function
        with f.loop(0, length(probes)) as i:
            answer = unless_failed(call(item(probes, i), arguments, count))
            word = f.variable(answer)
            with f.when(is_a(answer, int)):
                word.value = integer(answer)
            self._append(word.value)
            drop(answer)

    def _first_place(self, array: Value) -> Value:
        """Find where the same object first occurs among the leaves."""
        f, place = self.function, self.function.variable(0)
        with f.repeat() as stop_if:
            stop_if(self._leaves[place.value].equals(array))
            place.value += 1
        return place.value
