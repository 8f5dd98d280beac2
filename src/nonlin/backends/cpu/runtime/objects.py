"""Python objects and NumPy arrays, as native code handles them."""

import numpy as np

from nonlin.backends.cpu.runtime import abi
from nonlin.backends.cpu.runtime.abi import ArrayField, symbol
from nonlin.codegen.llvm.builder import Function, Module, Value, Word

NONE = id(None)


def entry(module: Module, name: str) -> tuple[Function, Value, Value, Value]:
    """A function in CPython's vectorcall convention, its arguments, their count and keywords."""
    f = module.function(name, "i64", "i64", "ptr", "i64", "i64")
    return f, f.arguments[1], f.arguments[2] & (2**63 - 1), f.arguments[3]


def blank_words(plan: Value) -> Value:
    """An operand that the call does not give is just the plan's offset for it."""
    words = plan.function.allocate("i64", abi.MAX_OPERANDS)
    with plan.function.loop(0, plan[abi.PlanField.OPERANDS]) as i:
        words[i] = 0
    return words


def own(borrowed: Value) -> Value:
    borrowed.function.call("void", symbol("Py_IncRef"), borrowed)
    return borrowed


def drop(*references: Value) -> None:
    """Any of them may be null."""
    for reference in references:
        reference.function.call("void", symbol("Py_DecRef"), reference)


def give(f: Function, constant: object) -> None:
    f.leave(own(f.constant(id(constant))))


def unless_failed(result: Value, *owned: Value) -> Value:
    """A null result has set an exception, and ends the call."""
    with result.function.when(result.equals(0)):
        drop(*owned)
        result.function.leave(0)
    return result


def call(function: Value, args: Word = 0, count: Word = 0, keywords: Word = 0) -> Value:
    return function.function.call(
        "i64", symbol("PyObject_Vectorcall"), function, args, count, keywords
    )


def is_a(value: Value, kind: type) -> Value:
    return value[ArrayField.TYPE].equals(id(kind))


def size_of(sequence: Value) -> Value:
    """Of a tuple, a list or bytes."""
    return sequence[abi.OBJECT_WORDS]


def items(of_tuple: Value) -> Value:
    return of_tuple.word(tuple.__basicsize__ // 8)


def contents(of_bytes: Value) -> Value:
    return of_bytes + (bytes.__basicsize__ - 1)


def integer(number: Value) -> Value:
    return number.function.call("i64", symbol("PyLong_AsUnsignedLongLongMask"), number)


def small_field(array: Value, field: ArrayField) -> Value:
    return array.word(field).load("i32").cast("zext", "i64")


def address_of(x: Value, locator: int) -> Value:
    """Where the elements start. For a tensor, the word at `locator` is the function to ask."""
    f, address = x.function, x.function.variable(0)
    is_array = f.call("i32", symbol("PyType_IsSubtype"), x[ArrayField.TYPE], id(np.ndarray)) > 0
    with f.when(is_array):
        address.value = x[ArrayField.DATA]
    with f.when(is_array ^ 1):
        address.value = f.call("i64", f.constant(locator)[0], x)
    return address.value
