"""The runtime's Python functions that allocate and launch."""

from enum import IntEnum

import numpy as np

from nonlin.backends.cpu.runtime import abi
from nonlin.backends.cpu.runtime.abi import ArrayField, numpy_symbol, symbol
from nonlin.backends.cpu.runtime.allocator import POOLED_FROM, Cache
from nonlin.backends.cpu.runtime.objects import (
    NONE,
    address_of,
    blank_words,
    contents,
    entry,
    give,
    integer,
    is_a,
    own,
    size_of,
    small_field,
    unless_failed,
)
from nonlin.backends.cpu.runtime.tasks import PlanView
from nonlin.codegen.llvm.builder import Function, Module, Value


class Clash(IntEnum):
    """Two arrays share memory if the other starts more than LOW and less than HIGH from `out`."""

    OUT = 0
    OTHER = 1
    LOW = 2
    HIGH = 3
    IN_STEP = 4  # if not 0, they may start at the same place
    SIZE = 5


def write_launch(module: Module, execute: Function, locator: int) -> None:
    """launch(plan, omp_parallel, *operands). Each is an array, a tensor, a float or a word."""
    f, args, count, _ = entry(module, "launch")
    plan = contents(args[0])
    words = blank_words(plan)
    with f.loop(2, count) as i:
        operand, word = args[i], words.word(i - 2)
        is_float, is_int = is_a(operand, float), is_a(operand, int)
        with f.when(is_float):
            word.store(f.call("double", symbol("PyFloat_AsDouble"), operand))
        with f.when(is_int):
            word.store(integer(operand))
        with f.when((is_float | is_int) ^ 1):
            word.store(address_of(operand, locator))
    f.call("void", execute, plan, words, PlanView(plan).extents[0], integer(args[1]))
    give(f, None)


def write_apart(module: Module, locator: int) -> None:
    """apart(clashes, *arrays): whether none of a list of `Clash` comes true."""
    f, args, _, _ = entry(module, "apart")
    with f.loop(0, size_of(args[0]) >> 3, Clash.SIZE) as i:
        clash = contents(args[0]).word(i)
        other, out = (address_of(args[clash[k] + 1], locator) for k in (Clash.OTHER, Clash.OUT))
        distance = other - out
        shared = (distance > clash[Clash.LOW]) & (distance < clash[Clash.HIGH])
        with f.when(shared & (distance.differs(0) | clash[Clash.IN_STEP].equals(0))):
            give(f, False)
    give(f, True)


def write_new_array(module: Module, malloc: Function, cache: int) -> Function:
    """new_array(dtype, bytes, ndim, shape, strides, order), and empty(dtype, packed words).

    The words are the bytes, ndim, the shape and the strides. A large array takes a block of the
    cache, and our handler to free it: making that NumPy's current handler would take longer.
    """
    f = module.function("new_array", "i64", *["i64"] * 6)
    dtype, size, ndim, shape, strides, order = f.arguments
    new, described = numpy_symbol("NewFromDescr"), (ndim, shape, strides)
    with f.when(size < POOLED_FROM):
        f.leave(f.call("i64", new, id(np.ndarray), own(dtype), *described, 0, order, 0))
    block = f.call("i64", malloc, cache, size)
    with f.when(block.equals(0)):  # NumPy tries too, and words the error
        f.leave(f.call("i64", new, id(np.ndarray), own(dtype), *described, 0, order, 0))
    flags = order | abi.WRITEABLE
    array = unless_failed(
        f.call("i64", new, id(np.ndarray), own(dtype), *described, block, flags, 0)
    )
    array[ArrayField.HANDLER] = own(f.constant(cache)[Cache.HANDLER])
    place = array.word(ArrayField.FLAGS)
    place.store(place.load("i32") | abi.OWNS_DATA)
    f.call("i32", symbol("PyTraceMalloc_Track"), np.lib.tracemalloc_domain, block, size)
    f.leave(array)

    empty, args, _, _ = entry(module, "empty")
    words = contents(args[1])
    layout = (words[0], words[1], words + 16, words + 16 + words[1] * 8)
    empty.leave(empty.call("i64", f, args[0], *layout, 0))
    return f


def write_flat(module: Module, execute: Function, new_array: Function) -> Function:
    """flat(plans, out, *inputs): the whole of a plain call, or None if the call is not plain.

    In a plain call the arrays are contiguous and alike, and `out` is None, an input or apart from
    them all. `plans` maps a dtype to a plan whose operands are the inputs, scalars and one result.
    Gives the native form, which takes the inputs as a pointer and a count.
    """
    f = module.function("run_flat", "i64", "i64", "i64", "ptr", "i64")
    plans, out, inputs, count = f.arguments

    def decline_if(condition: Value) -> None:
        with f.when(condition):
            give(f, None)

    def plan_for(array: Value) -> Value:
        decline_if(is_a(array, np.ndarray) ^ 1)
        return f.call("i64", symbol("PyDict_GetItem"), plans, array[ArrayField.DTYPE])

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
    shape, view, words = first[ArrayField.SHAPE], PlanView(plan), blank_words(plan)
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

    flat, args, given, _ = entry(module, "flat")
    flat.leave(flat.call("i64", f, args[0], args[1], args.word(2), given - 2))
    return f
