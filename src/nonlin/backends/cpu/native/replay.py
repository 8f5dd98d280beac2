"""Repeats a call whose arguments are laid out like an earlier one's, with no Python in between.

A call's key holds each array's dtype, shape and strides, each number's value, and which string,
bool or None each other argument is. A call with any other argument has no key.
"""

from enum import IntEnum

import numpy as np

from nonlin.backends.cpu.native.abi import ArrayField, numpy_symbol, symbol
from nonlin.backends.cpu.native.allocator import POOLED_FROM
from nonlin.backends.cpu.native.objects import (
    blank_words,
    contents,
    entry,
    give,
    recycling,
    small_field,
)
from nonlin.backends.cpu.native.tasks import PlanView
from nonlin.codegen.llvm.builder import Function, Module, Value

_MAX_KEY = 512  # words
_MAX_ARGUMENT = 3 + 2 * 64


class Record(IntEnum):
    """A record is these words, then two for each of the plan's arguments, and then its results.

    The two are the position of an array in the call and 0, or else -1 and the word to pass.
    """

    PLAN = 0
    ARGUMENTS = 1
    RESULTS = 2
    HEADER = 3


class Result(IntEnum):
    DTYPE = 0
    BYTES = 1
    NDIM = 2
    SHAPE = 3  # then the strides


def write_replay(module: Module, execute: Function, cache: int) -> None:
    """key(*call), or None; and replay(records, *call): a result, a tuple of several, or None.

    `records` maps a key to a tuple of the record and whatever it points to.
    """
    key = _write_key(module)
    f, args, count = entry(module, "replay")
    wanted = f.call("i64", key, 0, args.word(1), count - 1)
    with f.when(wanted.equals(0)):
        f.leave(0)
    found = f.call("i64", symbol("PyDict_GetItem"), args[0], wanted)
    f.call("void", symbol("Py_DecRef"), wanted)
    with f.when(found.equals(0)):
        give(f, f.constant(id(None)))
    f.call("void", symbol("Py_IncRef"), found)  # another thread may clear the records meanwhile
    record = contents(f.call("i64", symbol("PyTuple_GetItem"), found, 0))
    plan, arguments = record[Record.PLAN], record[Record.ARGUMENTS]
    words, sources = blank_words(plan), record.word(Record.HEADER)
    with f.loop(0, arguments) as i:
        words[i] = sources[i * 2 + 1]
        with f.when(sources[i * 2] >= 0):
            words[i] = args[sources[i * 2] + 1][ArrayField.DATA]
    results = _allocate(found, record, sources.word(arguments * 2), words.word(arguments), cache)
    f.call("void", execute, plan, words, PlanView(plan).extents[0], 0)
    single = record[Record.RESULTS].equals(1)
    f.call("void", symbol("Py_DecRef"), found)
    with f.when(single):
        result = f.call("i64", symbol("PySequence_GetItem"), results, 0)
        f.call("void", symbol("Py_DecRef"), results)
        f.leave(result)
    f.leave(results)


def _allocate(held: Value, record: Value, first: Value, words: Value, cache: int) -> Value:
    """A tuple of new results, whose addresses go to `words`. Without memory, the call ends."""
    f = record.function

    def fail_if(condition: Value, *owned: Value) -> None:
        with f.when(condition):
            for reference in owned:
                f.call("void", symbol("Py_DecRef"), reference)
            f.leave(0)

    results, place = f.call("i64", symbol("PyTuple_New"), record[Record.RESULTS]), f.variable(first)
    fail_if(results.equals(0), held)
    with f.loop(0, record[Record.RESULTS]) as i:
        result = place.value
        dtype, ndim, shape = result[Result.DTYPE], result[Result.NDIM], result.word(Result.SHAPE)
        f.call("void", symbol("Py_IncRef"), dtype)
        with recycling(f, cache, result[Result.BYTES] >= POOLED_FROM):
            described = (id(np.ndarray), dtype, ndim, shape, shape.word(ndim))
            array = f.call("i64", numpy_symbol("NewFromDescr"), *described, 0, 0, 0)
        fail_if(array.equals(0), results, held)
        f.call("i32", symbol("PyTuple_SetItem"), results, i, array)
        words[i], place.value = array[ArrayField.DATA], shape.word(ndim * 2)
    return results


def _write_key(module: Module) -> Function:
    f, args, count = entry(module, "key")
    key, length = f.allocate("i64", _MAX_KEY), f.variable(0)

    def append(word: Value) -> None:
        key[length.value] = word
        length.value += 1

    def decline_if(condition: Value) -> None:
        with f.when(condition):
            give(f, f.constant(id(None)))

    with f.loop(0, count) as i:
        decline_if(length.value > _MAX_KEY - _MAX_ARGUMENT)
        argument, start = args[i], length.value
        kind = argument[ArrayField.TYPE]
        append(kind)
        with f.when(kind.equals(id(np.ndarray))):
            ndim = small_field(argument, ArrayField.NDIM)
            append(argument[ArrayField.DTYPE])
            append(ndim)
            with f.loop(0, ndim) as axis:
                append(argument[ArrayField.SHAPE][axis])
                append(argument[ArrayField.STRIDES][axis])
        with f.when(kind.equals(id(float))):
            append(f.call("double", symbol("PyFloat_AsDouble"), argument).cast("bitcast", "i64"))
        with f.when(kind.equals(id(int))):
            overflow = f.allocate("i32")
            append(f.call("i64", symbol("PyLong_AsLongLongAndOverflow"), argument, overflow))
            decline_if(overflow.load("i32").differs(0))
        with f.when(kind.equals(id(str)) | kind.equals(id(bool)) | kind.equals(id(type(None)))):
            append(argument)
        decline_if(length.value.equals(start + 1))
    f.leave(f.call("i64", symbol("PyBytes_FromStringAndSize"), key, length.value * 8))
    return f
