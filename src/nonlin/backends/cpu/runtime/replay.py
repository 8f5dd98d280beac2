"""The native tier of the call cache, which repeats a known call without running Python code.

The tier is optional. It is off if NONLIN_CALL_CACHE=0, or if it fails its self-check, and then
every call takes the portable path, through Python, to the same kernel.

A cached call is a short script of Python calls, which `engine/cached_call.py` packs into words:
the fields of `Script`, and then each step's `StepField`s followed by its operands. An operand below
`REGISTERS` is a register, and any other is the address of a constant. The first `MAX_LEAVES`
registers hold the call's leaves, and each step puts its result in the next one after those.
"""

from __future__ import annotations

import ctypes
import operator
import os
import sys
import warnings
from array import array
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.jit import Compiled, host_isa
from nonlin.backends.cpu.runtime import loader
from nonlin.backends.cpu.runtime.abi import (
    MAX_OPERANDS,
    TYPE,
    ArrayField,
    Builtin,
    forever,
    word_at,
)
from nonlin.backends.cpu.runtime.keys import MAX_LEAVES, Omit, Probes, write_key
from nonlin.backends.cpu.runtime.objects import (
    NONE,
    address_of,
    api,
    call,
    contents,
    drop,
    entry,
    give,
    integer,
    is_a,
    item,
    length,
    own,
    unless_failed,
)
from nonlin.codegen.llvm.builder import Function, Module, Value

MAX_STEPS = 128
REGISTERS = MAX_LEAVES + MAX_STEPS

# By the type of another library's array. Entries are never replaced or removed.
PROBES: dict[type, Probes] = forever({})

_OUT = sys.intern("out")


class Script(IntEnum):
    STEPS = 0
    RESULT = 1  # an operand
    HEADER = 2


class StepField(IntEnum):
    FUNCTION = 0
    IS_GUARD = 1  # if not 0, the script gives up unless the function returns True
    OPERANDS = 2
    HEADER = 3


class Tier(NamedTuple):
    """The tier's functions. The `_write_` function of the same name describes each."""

    replay: Builtin
    key: Callable[[tuple[Any, ...], dict[str, Any], int], bytes | None]
    apart: Callable[..., bool]
    pack: Callable[..., tuple[Any, ...]]


@cache
def native_tier() -> Tier | None:
    """Compile the tier, or return None if it is switched off or does not work here."""
    if os.environ.get("NONLIN_CALL_CACHE") == "0":
        return None
    if _arrays_look_as_expected() and _works(tier := _compile()):
        return tier
    message = "nonlin's native call cache failed its self-check, so small calls will be slower"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return None


def _compile() -> Tier:
    module = Module()
    _write_replay(module, write_key(module, id(PROBES)), _write_run_script(module))
    _write_apart(module)
    _write_pack(module)
    code = forever(Compiled(str(module), host_isa(), quick=True))
    replay, *others = (Builtin(name, code.address(name)) for name in Tier._fields)
    return Tier(replay, *(function.bound() for function in others))


def _arrays_look_as_expected() -> bool:
    """Compare the fields that keys read with what Python reports, and follow no pointer before."""
    x = np.zeros((3, 5), np.float32).T
    words = {TYPE: id(np.ndarray), ArrayField.DATA: x.ctypes.data, ArrayField.DTYPE: id(x.dtype)}
    halves = {ArrayField.NDIM: x.ndim, ArrayField.FLAGS: x.flags.num}
    lists = {ArrayField.SHAPE: x.shape, ArrayField.STRIDES: x.strides}
    return (
        all(word_at(id(x), i) == value for i, value in words.items())
        and all(ctypes.c_int.from_address(id(x) + 8 * i).value == n for i, n in halves.items())
        and all(word_at(word_at(id(x), i), 1) == values[1] for i, values in lists.items())
    )


def _works(tier: Tier) -> bool:
    """Cache a script that pairs a call's two leaves, and see that just the right calls reach it."""
    x, y = np.zeros((2, 2)), np.ones((2, 2))
    guard, pair = (id(operator.is_not), True, 2, 0, 1), (id(tier.pack), False, 2, 1, 0)
    script = array("q", [2, MAX_LEAVES + 1, *guard, *pair]).tobytes()
    scripts = {tier.key((x,), {"a": 1.0}, Omit.FLOATS): ((script,),)}
    replay = tier.replay.bound(({}, scripts.get))
    hit = replay((y,), {"a": 2.0})
    misses = [((y.T,), {"a": 2.0}), ((y,), {"b": 2.0}), ((y.view(np.int64),), {"a": 2.0})]
    found = type(hit) is tuple and hit[0] == 2 and hit[1] is y
    return found and all(replay(*call) is None for call in misses)


def _write_replay(module: Module, make_key: Function, run_script: Function) -> None:
    """Write `replay(args, kwargs)`, which returns the call's result, or None on a miss.

    It is bound to a pair: the plans for `flat`, and a function from a key to None or a tuple of
    entries. An entry is a tuple of a script and whatever keeps the script's constants alive.
    """
    f, given, _ = entry(module, "replay")
    state, args, kwargs = f.arguments[0], given[0], given[1]
    _try_flat(item(state, 0), args, kwargs)
    registers, key = f.allocate("i64", REGISTERS), f.allocate("i64")
    with f.loop(0, len(Omit)) as omit:
        key[0] = unless_failed(f.call("i64", make_key, args, kwargs, omit, registers))
        entries = call(item(state, 1), key, 1)  # there is no entry for None
        drop(key[0])
        with f.when(unless_failed(entries).differs(NONE)), f.loop(0, length(entries)) as i:
            script = contents(item(item(entries, i), 0))
            _leave_unless_none(f.call("i64", run_script, script, registers), entries)
        drop(entries)
    give(f, None)


def _try_flat(plans: Value, args: Value, kwargs: Value) -> None:
    """A flat call needs no key. It has NumPy arrays by position, and no keyword but `out`."""
    f, count = plans.function, length(args)
    with f.when((count > 0) & (count <= MAX_LEAVES)), f.when(is_a(item(args, 0), np.ndarray)):
        operands, keywords = f.allocate("i64", MAX_LEAVES + 2), api(f, "PyDict_Size", kwargs)
        operands[0], operands[1] = plans, f.select(keywords.equals(0), NONE, 0)
        with f.when(keywords.equals(1)):
            operands[1] = api(f, "PyDict_GetItem", kwargs, id(_OUT))
        with f.when(operands[1].differs(0)):
            with f.loop(0, count) as i:
                operands[i + 2] = item(args, i)
            flat = loader.runtime().code.address("flat")
            _leave_unless_none(f.call("i64", flat, 0, operands, count + 2))


def _leave_unless_none(result: Value, *owned: Value) -> None:
    with result.function.when(result.differs(NONE)):
        drop(*owned)
        result.function.leave(result)
    drop(result)


def _write_run_script(module: Module) -> Function:
    """Write `run_script(script, registers)`, which returns None if a guard objects."""
    f = module.function("run_script", "i64", "i64", "ptr")
    script, registers = f.arguments
    made, arguments = registers.word(MAX_LEAVES), f.allocate("i64", MAX_OPERANDS)
    step, done, result = f.variable(script.word(Script.HEADER)), f.variable(0), f.variable(0)

    def read(operand: Value) -> Value:
        is_register = operand < REGISTERS
        return f.select(is_register, registers[f.select(is_register, operand, 0)], operand)

    with f.repeat() as stop_if:
        finished = done.value.equals(script[Script.STEPS])
        with f.when(finished):
            result.value = own(read(script[Script.RESULT]))
        stop_if(finished)
        count, operands = step.value[StepField.OPERANDS], step.value.word(StepField.HEADER)
        with f.loop(0, count) as i:
            arguments[i] = read(operands[i])
        made[done.value] = value = call(step.value[StepField.FUNCTION], arguments, count)
        stop_if(value.equals(0))
        done.value += 1
        objects = step.value[StepField.IS_GUARD].differs(0) & value.differs(id(True))
        with f.when(objects):
            result.value = own(f.constant(NONE))
        stop_if(objects)
        step.value = operands.word(count)
    with f.loop(0, done.value) as i:
        drop(made[i])
    f.leave(result.value)
    return f


def _write_apart(module: Module) -> None:
    """Write `apart(out, other, low, high, in_step)`, the guard that two arrays share no memory.

    They share some if `other` starts more than `low` and less than `high` bytes from `out`. If
    `in_step` is True, they may still start at the same address.
    """
    f, args, _ = entry(module, "apart")
    distance = address_of(args[1], loader.LOCATOR) - address_of(args[0], loader.LOCATOR)
    shared = (distance > integer(args[2])) & (distance < integer(args[3]))
    with f.when(shared & (distance.differs(0) | args[4].differs(id(True)))):
        give(f, False)
    give(f, True)


def _write_pack(module: Module) -> None:
    """Write `pack(*items)`, which returns its arguments as a tuple."""
    f, args, count = entry(module, "pack")
    packed = unless_failed(api(f, "PyTuple_New", count))
    with f.loop(0, count) as i:
        api(f, "PyTuple_SetItem", packed, i, own(args[i]), returns="i32")
    f.leave(packed)
