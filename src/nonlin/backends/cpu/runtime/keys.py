"""Sums up a call in a key, which is the same for calls that need the same checks and plan.

A call's leaves are its arguments, with a tuple's items in place of the tuple. The key holds each
array's dtype, shape, strides and flags, which arrays are one object, and each number's value, but
not a seed's. Any other leaf goes by its address, unless its type has probes: functions whose
results stand for it. The first two take the leaf. The rest take nothing, and run once for a call.
"""

import sys
from typing import NamedTuple

import numpy as np

from nonlin.backends.cpu.runtime.abi import ArrayField, symbol
from nonlin.backends.cpu.runtime.objects import (
    call,
    drop,
    entry,
    give,
    integer,
    is_a,
    items,
    size_of,
    small_field,
    unless_failed,
)
from nonlin.codegen.llvm.builder import Function, Module, Value, Word

MAX_LEAVES = 64
SEED = sys.intern("seed")

_LEAF_PROBES = 2
_MAX_KEY = 512  # words
_MAX_ARGUMENT = 8 + 2 * 64


class Leaves(NamedTuple):
    """Two lists, each after its length: every leaf, and the distinct arrays and tensors."""

    every: Value
    arrays: Value

    @classmethod
    def on_stack(cls, f: Function) -> "Leaves":
        return cls(f.allocate("i64", MAX_LEAVES + 1), f.allocate("i64", MAX_LEAVES + 1))


def write_key(module: Module, probes: int) -> Function:
    """key(*args, **kwargs): bytes, or None. `probes` is a dict by type.

    Gives the native form, which also fills a `Leaves`.
    """
    native = _KeyWriter(module, probes).function
    f, args, count, keywords = entry(module, "key")
    f.leave(f.call("i64", native, args, count, keywords, *Leaves.on_stack(f)))
    return native


class _KeyWriter:
    def __init__(self, module: Module, probes: int) -> None:
        self.function = f = module.function("make_key", "i64", "ptr", "i64", "i64", "ptr", "ptr")
        args, count, keywords, *lists = f.arguments
        self._probes, self._leaves = probes, Leaves(*lists)
        self._key, self._length = f.allocate("i64", _MAX_KEY), f.variable(0)
        self._leaves.every[0] = self._leaves.arrays[0] = 0
        total = f.variable(count)
        with f.when(keywords.differs(0)):
            total.value += size_of(keywords)
        with f.loop(0, total.value) as i:
            name = f.variable(0)
            with f.when(i >= count):
                name.value = items(keywords)[i - count]
            self._argument(args.word(i), name.value)
        f.leave(
            f.call("i64", symbol("PyBytes_FromStringAndSize"), self._key, self._length.value * 8)
        )

    def _append(self, *words: Word) -> None:
        for word in words:
            self._key[self._length.value] = word
            self._length.value += 1

    def _decline_if(self, condition: Value) -> None:
        with self.function.when(condition):
            give(self.function, None)

    def _argument(self, place: Value, name: Value) -> None:
        f = self.function
        self._decline_if(self._length.value > _MAX_KEY - _MAX_ARGUMENT)
        first, count = f.variable(place), f.variable(1)
        self._append(name)
        with f.when(is_a(place[0], tuple)):
            first.value, count.value = items(place[0]), size_of(place[0])
            self._append(count.value ^ -1)
        with f.loop(0, count.value) as i:
            every = self._leaves.every
            self._decline_if(self._length.value > _MAX_KEY - _MAX_ARGUMENT)
            self._decline_if(every[0] >= MAX_LEAVES)
            _push(every, first.value[i])
            self._leaf(first.value.word(i), name)

    def _leaf(self, place: Value, name: Value) -> None:
        f, leaf = self.function, place[0]
        self._append(leaf[ArrayField.TYPE])
        start = self._length.value
        with f.when(is_a(leaf, np.ndarray)):
            ndim = small_field(leaf, ArrayField.NDIM)
            flags = small_field(leaf, ArrayField.FLAGS)
            self._append(self._number(leaf), leaf[ArrayField.DTYPE], flags << 8 | ndim)
            with f.loop(0, ndim) as axis:
                self._append(leaf[ArrayField.SHAPE][axis], leaf[ArrayField.STRIDES][axis])
        with f.when(is_a(leaf, float)):
            self._append(f.call("double", symbol("PyFloat_AsDouble"), leaf).cast("bitcast", "i64"))
        with f.when(is_a(leaf, int)):
            self._integer(leaf, name.equals(id(SEED)))
        with f.when(self._length.value.equals(start)):
            probes = f.call("i64", symbol("PyDict_GetItem"), self._probes, leaf[ArrayField.TYPE])
            with f.when(probes.equals(0)):
                self._append(leaf)
            with f.when(probes.differs(0)):
                self._probe(place, probes)

    def _integer(self, leaf: Value, is_seed: Value) -> None:
        f = self.function
        read = f.select(is_seed, symbol("PyLong_AsUnsignedLongLong"), symbol("PyLong_AsLongLong"))
        value = f.call("i64", read, leaf)
        with f.when(value.equals(-1)), f.when(f.call("i64", symbol("PyErr_Occurred")).differs(0)):
            f.call("void", symbol("PyErr_Clear"))
            give(f, None)
        self._append(f.select(is_seed, 0, value))

    def _probe(self, place: Value, probes: Value) -> None:
        f = self.function
        self._append(number := self._number(place[0]))
        with f.loop(0, f.select(number.equals(1), size_of(probes), _LEAF_PROBES)) as i:
            count = (i < _LEAF_PROBES).cast("zext", "i64")
            answer = unless_failed(call(items(probes)[i], place, count))
            word = f.variable(answer)
            with f.when(is_a(answer, int)):
                word.value = integer(answer)
            self._append(word.value)
            drop(answer)

    def _number(self, array: Value) -> Value:
        """Its place among the distinct arrays, counted from 1."""
        f, arrays = self.function, self._leaves.arrays
        place = f.variable(0)
        with f.loop(1, arrays[0] + 1) as i:
            place.value = f.select(arrays[i].equals(array), i, place.value)
        with f.when(place.value.equals(0)):
            _push(arrays, array)
            place.value = arrays[0]
        return place.value


def _push(listed: Value, item: Value) -> None:
    listed[0] += 1
    listed[listed[0]] = item
