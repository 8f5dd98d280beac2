"""Serves a call that is like an earlier one, with no Python frame in between."""

import sys
from enum import IntEnum

from nonlin.backends.cpu.runtime.abi import MAX_OPERANDS, OBJECT_WORDS, numpy_symbol, symbol
from nonlin.backends.cpu.runtime.keys import Leaves
from nonlin.backends.cpu.runtime.objects import (
    NONE,
    call,
    contents,
    drop,
    entry,
    items,
    own,
    size_of,
    unless_failed,
)
from nonlin.codegen.llvm.builder import Function, Module, Value, Word

_OUT, _CALL = sys.intern("out"), sys.intern("__call__")


class Served(IntEnum):
    """The words of an object whose calls are served."""

    VECTORCALL = OBJECT_WORDS  # null until there is something to serve
    PLANS = VECTORCALL + 1  # a dict, for `flat`
    RECORDS = VECTORCALL + 2  # a dict, from a key to a tuple of records
    ATTRIBUTE = PLANS  # a method has this name in place of those two


class Record(IntEnum):
    """The items of a record, which is a tuple."""

    GUARDS = 0  # each takes the call's distinct arrays, and must give True
    RUN = 1
    ARGUMENTS = 2  # RUN's
    ROUTES = 3  # bytes: a word for each argument, which is a `Route` or the number of a leaf
    RESULTS = 4  # bytes: a word for each, its argument's place, inverted for a scalar; or None
    SINGLE = 5  # True for a result, False for a tuple of them. Without RESULTS, RUN gives the tuple


class Route(IntEnum):
    CONSTANT = -1
    MADE = -2  # the record's argument is a function and its arguments


def write_serve(module: Module, flat: Function, key: Function) -> None:
    """The vectorcall of a `Served` object. What it cannot serve goes to its `__call__`."""
    replay = _write_replay(module)
    f, args, count, keywords = entry(module, "serve")
    served = f.arguments[0]

    out, plain = f.variable(NONE), f.variable(count > 0)
    with f.when(keywords.differs(0)), f.when(size_of(keywords) > 0):
        plain.value &= size_of(keywords).equals(1) & items(keywords)[0].equals(id(_OUT))
        out.value = args[count]
    with f.when(plain.value):
        _leave_unless_none(f.call("i64", flat, served[Served.PLANS], out.value, args, count))

    leaves = Leaves.on_stack(f)
    wanted = unless_failed(f.call("i64", key, args, count, keywords, *leaves))
    records = own(f.call("i64", symbol("PyDict_GetItem"), served[Served.RECORDS], wanted))
    drop(wanted)
    with f.when(records.differs(0)), f.loop(0, size_of(records)) as i:
        _leave_unless_none(f.call("i64", replay, items(items(records)[i]), *leaves), records)
    drop(records)

    _leave_to_python(f)


def write_serve_method(module: Module) -> None:
    """The vectorcall of a method, which first tries the attribute of its first argument."""
    f, args, count, keywords = entry(module, "serve_method")
    with f.when(count > 0):
        own_one = _attribute(args[0], f.arguments[0][Served.ATTRIBUTE])
        result = call(own_one, args.word(1), count - 1, keywords)
        drop(own_one)
        _leave_unless_none(result)
    _leave_to_python(f)


def _attribute(owner: Value, name: Word) -> Value:
    return unless_failed(owner.function.call("i64", symbol("PyObject_GetAttr"), owner, name))


def _leave_unless_none(result: Value, *owned: Value) -> None:
    with result.function.when(result.differs(NONE)):
        drop(*owned)
        result.function.leave(result)
    drop(result)


def _leave_to_python(f: Function) -> None:
    method = _attribute(f.arguments[0], id(_CALL))
    result = call(method, *f.arguments[1:])
    drop(method)
    f.leave(result)


def _write_replay(module: Module) -> Function:
    """replay(record, *leaves): the call's result, or None if a guard objects."""
    f = module.function("replay", "i64", "ptr", "ptr", "ptr")
    record, every, arrays = f.arguments
    with f.loop(0, size_of(record[Record.GUARDS])) as i:
        verdict = unless_failed(call(items(record[Record.GUARDS])[i], arrays.word(1), arrays[0]))
        drop(verdict)
        with f.when(verdict.differs(id(True))):
            f.leave(own(f.constant(NONE)))

    kept, routes = items(record[Record.ARGUMENTS]), contents(record[Record.ROUTES])
    arguments, count = f.allocate("i64", MAX_OPERANDS), size_of(record[Record.ARGUMENTS])
    failed, result = f.variable(f.constant("false", "i1")), f.variable(0)
    with f.loop(0, count) as i:
        arguments[i] = f.select(routes[i].equals(Route.MADE), 0, kept[i])
        with f.when(routes[i] >= 0):
            arguments[i] = every[routes[i] + 1]
        with f.when(routes[i].equals(Route.MADE) & (failed.value ^ 1)):
            arguments[i] = f.call(
                "i64", symbol("PyObject_Call"), items(kept[i])[0], items(kept[i])[1], 0
            )
            failed.value = arguments[i].equals(0)
    with f.when(failed.value ^ 1):
        result.value = call(record[Record.RUN], arguments, count)
    with f.when(result.value.differs(0)):
        returned = result.value
        result.value = _results(record, arguments, returned)
        drop(returned)
    with f.loop(0, count) as i, f.when(routes[i].equals(Route.MADE)):
        drop(arguments[i])
    f.leave(result.value)
    return f


def _results(record: Value, arguments: Value, returned: Value) -> Value:
    f, listed = record.function, record[Record.RESULTS]
    single, result = record[Record.SINGLE].equals(id(True)), f.variable(0)

    def picked(place: Value) -> Value:
        value = f.variable(own(arguments[f.larger(place, place ^ -1)]))
        with f.when(place < 0):
            value.value = f.call("i64", numpy_symbol("Return"), value.value)
        return value.value

    with f.when(listed.equals(NONE)):
        result.value = returned
        with f.when(single):
            result.value = items(returned)[0]
        own(result.value)
    with f.when(listed.differs(NONE) & single):
        result.value = picked(contents(listed)[0])
    with f.when(listed.differs(NONE) & (single ^ 1)):
        result.value = f.call("i64", symbol("PyTuple_New"), size_of(listed) >> 3)
        with f.loop(0, size_of(listed) >> 3) as i, f.when(result.value.differs(0)):
            items(result.value)[i] = item = picked(contents(listed)[i])
            with f.when(item.equals(0)):
                drop(result.value)
                result.value = 0
    return result.value
