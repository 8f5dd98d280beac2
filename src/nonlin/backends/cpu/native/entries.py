"""The runtime's Python functions, in CPython's fast calling convention."""

import numpy as np

from nonlin.backends.cpu.native import abi
from nonlin.backends.cpu.native.abi import ArrayField, numpy_symbol, symbol
from nonlin.backends.cpu.native.allocator import POOLED_FROM
from nonlin.backends.cpu.native.objects import (
    blank_words,
    contents,
    entry,
    give,
    integer,
    recycling,
    small_field,
)
from nonlin.backends.cpu.native.tasks import PlanView
from nonlin.codegen.llvm.builder import Function, Module, Value


def write_launch(module: Module, execute: Function) -> None:
    """launch(plan, host, *operands). An operand is an array, a float, or an integer word."""
    f, args, count = entry(module, "launch")
    plan = contents(args[0])
    words = blank_words(plan)
    with f.loop(2, count) as i:
        operand, word = args[i], words.word(i - 2)
        is_float, is_int = (operand[ArrayField.TYPE].equals(id(type)) for type in (float, int))
        with f.when(is_float):
            word.store(f.call("double", symbol("PyFloat_AsDouble"), operand))
        with f.when(is_int):
            word.store(integer(operand))
        with f.when((is_float | is_int) ^ 1):
            word.store(operand[ArrayField.DATA])
    f.call("void", execute, plan, words, PlanView(plan).extents[0], integer(args[1]))
    give(f, f.constant(id(None)))


def write_flat(module: Module, execute: Function, cache: int) -> None:
    """flat(plans, out, *inputs): the whole of a plain call, or None if the call is not plain.

    In a plain call the arrays are contiguous and alike, and `out` is None, an input or apart from
    them all. `plans` maps a dtype to a plan whose operands are the inputs, scalars and one result.
    """
    f, args, count = entry(module, "flat")
    out, first, none = args[1], args[2], f.constant(id(None))

    def decline_if(condition: Value) -> None:
        with f.when(condition):
            give(f, none)

    def plan_for(array: Value) -> Value:
        decline_if(array[ArrayField.TYPE].differs(id(np.ndarray)))
        return f.call("i64", symbol("PyDict_GetItem"), args[0], array[ArrayField.DTYPE])

    found = plan_for(first)
    decline_if(found.equals(0))
    plan, ndim, shape = (
        contents(found),
        small_field(first, ArrayField.NDIM),
        first[ArrayField.SHAPE],
    )
    view, words = PlanView(plan), blank_words(plan)
    decline_if(plan[abi.PlanField.FLAT_INPUTS].differs(count - 2))
    order, size = f.variable(small_field(first, ArrayField.FLAGS)), f.variable(1)
    with f.loop(0, ndim) as axis:
        size.value *= shape[axis]
    with f.loop(f.select(out.equals(none), 2, 1), count) as i, f.when(args[i].differs(first)):
        decline_if(plan_for(args[i]).differs(found))
        decline_if(small_field(args[i], ArrayField.NDIM).differs(ndim))
        with f.loop(0, ndim) as axis:
            decline_if(args[i][ArrayField.SHAPE][axis].differs(shape[axis]))
        order.value &= small_field(args[i], ArrayField.FLAGS)
    decline_if((order.value & abi.CONTIGUOUS).equals(0))
    with f.loop(2, count) as i:
        words[i - 2] = args[i][ArrayField.DATA]

    result, nbytes = f.variable(out), size.value * view.strides[0]
    with f.when(out.differs(none)):
        decline_if((small_field(out, ArrayField.FLAGS) & abi.WRITEABLE).equals(0))
        with f.loop(2, count) as i:
            apart = words[i - 2] - out[ArrayField.DATA]
            decline_if(apart.differs(0) & (apart < nbytes) & (apart + nbytes > 0))
        f.call("void", symbol("Py_IncRef"), out)
    with f.when(out.equals(none)):
        with recycling(f, cache, nbytes >= POOLED_FROM):
            result.value = f.call("i64", numpy_symbol("NewLikeArray"), first, abi.KEEP_ORDER, 0, 0)
        with f.when(result.value.equals(0)):
            f.leave(0)
    words[view.operands - 1] = result.value[ArrayField.DATA]
    f.call("void", execute, plan, words, size.value, 0)
    f.leave(result.value)


def write_recycled(module: Module, cache: int) -> None:
    """recycled(function, *args): call it with NumPy allocating from our cache."""
    f, args, count = entry(module, "recycled")
    with recycling(f, cache, f.constant("true", "i1")):
        result = f.call("i64", symbol("PyObject_Vectorcall"), args[0], args.word(1), count - 1, 0)
    f.leave(result)
