"""Writes the runtime's Python functions, which allocate results and launch plans."""

import numpy as np

from nonlin.backends.cpu.runtime import abi
from nonlin.backends.cpu.runtime.abi import ArrayField
from nonlin.backends.cpu.runtime.allocator import RECYCLED_FROM, FreeList
from nonlin.backends.cpu.runtime.objects import (
    NONE,
    address_of,
    api,
    contents,
    drop,
    entry,
    float_bits,
    give,
    integer,
    is_a,
    own,
    small_field,
    unless_failed,
)
from nonlin.backends.cpu.runtime.tasks import PlanView
from nonlin.codegen.llvm.builder import Function, Module, Value


def write_launch(module: Module, execute: Function, locator: int) -> None:
    """Write `launch(plan, omp_parallel, *operands)`, for arrays, tensors, floats and integers."""
    f, args, count = entry(module, "launch")
    plan = contents(args[0])
    words = _blank_words(plan)
    with f.loop(2, count) as i:
        operand = args[i]
        is_float, is_int = is_a(operand, float), is_a(operand, int)
        with f.when(is_float):
            words[i - 2] = float_bits(operand)
        with f.when(is_int):
            words[i - 2] = integer(operand)
        with f.when((is_float | is_int) ^ 1):
            words[i - 2] = address_of(operand, locator)
    f.call("void", execute, plan, words, PlanView(plan).extents[0], integer(args[1]))
    give(f, None)


def write_new_array(module: Module, free_list: int) -> Function:
    """Write `empty(dtype, words)`, whose words are the size in bytes, ndim, shape and strides.

    Returns its native form, `new_array(dtype, size, ndim, shape, strides, fortran)`. NumPy keeps
    its memory handler in a context variable. To recycle a large array, we enter a copy of a context
    that has our handler, which is quicker than setting the variable and resetting it.
    """
    f = module.function("new_array", "i64", *["i64"] * 6)
    dtype, size, ndim, shape, strides, fortran = f.arguments

    def allocate() -> Value:
        layout = ndim, shape, strides, 0, fortran, 0
        return api(f, "PyArray_NewFromDescr", id(np.ndarray), own(dtype), *layout)

    with f.when(size < RECYCLED_FROM):
        f.leave(allocate())
    context = unless_failed(api(f, "PyContext_Copy", f.constant(free_list)[FreeList.CONTEXT]))
    api(f, "PyContext_Enter", context, returns="i32")
    array = allocate()
    api(f, "PyContext_Exit", context, returns="i32")
    drop(context)
    f.leave(array)

    empty, args, _ = entry(module, "empty")
    words = contents(args[1])
    layout = (words[0], words[1], words + 16, words + 16 + words[1] * 8)
    empty.leave(empty.call("i64", f, args[0], *layout, 0))
    return f


def write_flat(module: Module, execute: Function, new_array: Function) -> None:
    """Write `flat(plans, out, *inputs)`, which makes a whole flat call, or returns None.

    In a flat call the arrays are contiguous and alike, and `out` is None, an input, or apart from
    every input. `plans` maps a dtype to a plan whose operands are the inputs, numbers and one
    result. The dict may gain entries at any time, but must lose none.
    """
    f, args, given = entry(module, "flat")
    plans, out, inputs, count = args[0], args[1], args.word(2), given - 2

    def decline_if(condition: Value) -> None:
        with f.when(condition):
            give(f, None)

    def plan_for(array: Value) -> Value:
        decline_if(is_a(array, np.ndarray) ^ 1)
        return api(f, "PyDict_GetItem", plans, array[ArrayField.DTYPE])

    def check_alike(array: Value) -> None:
        with f.when(array.differs(first)):
            decline_if(plan_for(array).differs(found))
            decline_if(small_field(array, ArrayField.NDIM).differs(ndim))
            with f.loop(0, ndim) as axis:
                decline_if(array[ArrayField.SHAPE][axis].differs(shape[axis]))
            order.value &= small_field(array, ArrayField.FLAGS)

    first = inputs[0]
    found = plan_for(first)
    decline_if(found.equals(0))
    plan, ndim = contents(found), small_field(first, ArrayField.NDIM)
    decline_if(plan[abi.PlanField.FLAT_INPUTS].differs(count))
    shape, view, words = first[ArrayField.SHAPE], PlanView(plan), _blank_words(plan)
    order, size = f.variable(small_field(first, ArrayField.FLAGS)), f.variable(1)
    with f.loop(0, ndim) as axis:
        size.value *= shape[axis]
    with f.loop(0, count) as i:
        check_alike(inputs[i])
        words[i] = inputs[i][ArrayField.DATA]
    with f.when(out.differs(NONE)):
        check_alike(out)
    decline_if((order.value & (abi.C_ORDER | abi.F_ORDER)).equals(0))

    result, nbytes = f.variable(out), size.value * view.strides[0]
    with f.when(out.differs(NONE)):
        decline_if((small_field(out, ArrayField.FLAGS) & abi.WRITEABLE).equals(0))
        with f.loop(0, count) as i:
            apart = words[i] - out[ArrayField.DATA]
            decline_if(apart.differs(0) & (apart < nbytes) & (apart + nbytes > 0))
        own(out)
    with f.when(out.equals(NONE)):
        fortran = f.select((order.value & abi.C_ORDER).equals(0), abi.F_ORDER, 0)
        layout = (first[ArrayField.DTYPE], nbytes, ndim, shape, 0, fortran)
        result.value = unless_failed(f.call("i64", new_array, *layout))
    words[view.operands - 1] = result.value[ArrayField.DATA]
    f.call("void", execute, plan, words, size.value, 0)
    f.leave(result.value)


def _blank_words(plan: Value) -> Value:
    """Allocate a zero for each operand. One that the call does not give is just its offset."""
    words = plan.function.allocate("i64", abi.MAX_OPERANDS)
    with plan.function.loop(0, plan[abi.PlanField.OPERANDS]) as i:
        words[i] = 0
    return words
