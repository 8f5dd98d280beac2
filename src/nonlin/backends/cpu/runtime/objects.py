"""Emits the IR that handles Python objects and NumPy arrays."""

import numpy as np

from nonlin.backends.cpu.runtime.abi import TYPE, ArrayField, symbol
from nonlin.codegen.llvm.builder import Function, Module, Value, Word

NONE = id(None)


def entry(module: Module, name: str) -> tuple[Function, Value, Value]:
    """Start a function for `abi.Builtin`. Return it, with its Python arguments and their count."""
    f = module.function(name, "i64", "i64", "ptr", "i64")
    return f, f.arguments[1], f.arguments[2]


def api(f: Function, name: str, *args: Word, returns: str = "i64") -> Value:
    """Call a function of CPython's or NumPy's C interface."""
    return f.call(returns, symbol(name), *args)


def own(borrowed: Value) -> Value:
    api(borrowed.function, "Py_IncRef", borrowed, returns="void")
    return borrowed


def drop(*references: Value) -> None:
    """Release references, any of which may be null."""
    for reference in references:
        api(reference.function, "Py_DecRef", reference, returns="void")


def give(f: Function, constant: object) -> None:
    """Return a constant, such as None, from the native function."""
    f.leave(own(f.constant(id(constant))))


def unless_failed(result: Value) -> Value:
    """Pass on the exception of a call whose result is null."""
    with result.function.when(result.equals(0)):
        result.function.leave(0)
    return result


def call(function: Value, args: Word = 0, count: Word = 0) -> Value:
    return api(function.function, "PyObject_Vectorcall", function, args, count, 0)


def is_a(value: Value, kind: type) -> Value:
    """Test for exactly this type, and not a subclass."""
    return value[TYPE].equals(id(kind))


def length(of_tuple: Value) -> Value:
    return api(of_tuple.function, "PyTuple_Size", of_tuple)


def item(of_tuple: Value, index: Word) -> Value:
    return api(of_tuple.function, "PyTuple_GetItem", of_tuple, index)


def contents(of_bytes: Value) -> Value:
    return api(of_bytes.function, "PyBytes_AsString", of_bytes)


def integer(number: Value) -> Value:
    return api(number.function, "PyLong_AsUnsignedLongLongMask", number)


def float_bits(number: Value) -> Value:
    return api(number.function, "PyFloat_AsDouble", number, returns="double").cast("bitcast", "i64")


def small_field(array: Value, field: ArrayField) -> Value:
    """Read one of an array's 32-bit fields."""
    return array.word(field).load("i32").cast("zext", "i64")


def address_of(x: Value, locator: int) -> Value:
    """Find an array's first element. For a tensor, the word at `locator` is the function to ask."""
    f, address = x.function, x.function.variable(0)
    is_array = api(f, "PyType_IsSubtype", x[TYPE], id(np.ndarray), returns="i32") > 0
    with f.when(is_array):
        address.value = x[ArrayField.DATA]
    with f.when(is_array ^ 1):
        address.value = f.call("i64", f.constant(locator)[0], x)
    return address.value
