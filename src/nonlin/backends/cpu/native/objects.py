"""Python objects and NumPy arrays, as native code handles them."""

from collections.abc import Iterator
from contextlib import contextmanager

from nonlin.backends.cpu.native import abi
from nonlin.backends.cpu.native.abi import ArrayField, numpy_symbol, symbol
from nonlin.backends.cpu.native.allocator import Cache
from nonlin.codegen.llvm.builder import Function, Module, Value


@contextmanager
def recycling(f: Function, cache: int, wanted: Value) -> Iterator[None]:
    set_handler, previous = numpy_symbol("SetHandler"), f.variable(0)
    with f.when(wanted):
        previous.value = f.call("i64", set_handler, f.constant(cache)[Cache.HANDLER])
    yield
    with f.when(previous.value.differs(0)):
        f.call("void", symbol("Py_DecRef"), f.call("i64", set_handler, previous.value))
        f.call("void", symbol("Py_DecRef"), previous.value)


def entry(module: Module, name: str) -> tuple[Function, Value, Value]:
    f = module.function(name, "i64", "i64", "ptr", "i64")
    return f, f.arguments[1], f.arguments[2]


def blank_words(plan: Value) -> Value:
    """An operand that the call does not give is just the plan's offset for it."""
    words = plan.function.allocate("i64", abi.MAX_OPERANDS)
    with plan.function.loop(0, plan[abi.PlanField.OPERANDS]) as i:
        words[i] = 0
    return words


def give(f: Function, borrowed: Value) -> None:
    f.call("void", symbol("Py_IncRef"), borrowed)
    f.leave(borrowed)


def contents(bytes_object: Value) -> Value:
    return bytes_object.function.call("i64", symbol("PyBytes_AsString"), bytes_object)


def integer(number: Value) -> Value:
    return number.function.call("i64", symbol("PyLong_AsUnsignedLongLongMask"), number)


def small_field(array: Value, field: ArrayField) -> Value:
    return array.word(field).load("i32").cast("zext", "i64")
