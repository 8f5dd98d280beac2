"""Keeps a waking worker off the caller's core.

When every core looks busy, as it does while a BLAS worker spins, Linux wakes a thread on its
waker's core, where it gains nothing. So the waker bars that core, and the worker lifts the bar.
"""

import sys

from nonlin.backends.cpu.runtime.abi import symbol
from nonlin.codegen.llvm.builder import Value

_MASK_WORDS = 16  # a record is the cpu_set_t that a worker may use, then these
_THREAD, _BARRED = _MASK_WORDS, _MASK_WORDS + 1
_APPLIES = sys.platform == "linux"


def note_thread(record: Value) -> None:
    if _APPLIES:
        record[_THREAD] = record.function.call("i64", symbol("pthread_self"))


def bar_this_core(record: Value) -> None:
    """The set is read now, since the user may have pinned the worker while it slept.

    Linux refuses an empty set, so a worker with one core keeps it.
    """
    if _APPLIES:
        f = record.function
        record[_BARRED] = 0
        with f.when(_affinity("get", record, record)):
            core = f.call("i32", symbol("sched_getcpu")).cast("zext", "i64") % (64 * _MASK_WORDS)
            others = f.allocate("i64", _MASK_WORDS)
            with f.loop(0, _MASK_WORDS) as i:
                others[i] = record[i]
            others[core >> 6] &= (f.constant(1) << (core & 63)) ^ -1
            record[_BARRED] = _affinity("set", record, others).cast("zext", "i64")


def lift_bar(record: Value) -> None:
    if _APPLIES:
        with record.function.when(record[_BARRED].differs(0)):
            _affinity("set", record, record)


def _affinity(verb: str, record: Value, cores: Value) -> Value:
    """Gives whether it worked."""
    call = symbol(f"pthread_{verb}affinity_np")
    return record.function.call("i32", call, record[_THREAD], 8 * _MASK_WORDS, cores).equals(0)
