"""Keeps a waking worker off the caller's core.

When every core looks busy, as it does while a BLAS worker spins, Linux wakes a thread on its
waker's core, where it gains nothing. So the waker bars that core, and the worker lifts the bar.
"""

import sys

from nonlin.backends.cpu.native.abi import symbol
from nonlin.codegen.llvm.builder import Value

_MASK_WORDS = 16  # a record is the cpu_set_t that a worker may use, then its pthread_t or 0
_APPLIES = sys.platform == "linux"


def note_before_sleep(record: Value) -> None:
    if _APPLIES:
        f = record.function
        thread = f.call("i64", symbol("pthread_self"))
        error = f.call("i32", symbol("pthread_getaffinity_np"), thread, 8 * _MASK_WORDS, record)
        record[_MASK_WORDS] = f.select(error.equals(0), thread, 0)


def bar_this_core(record: Value) -> None:
    """Linux refuses an empty set, so a worker with one core keeps it."""
    if _APPLIES:
        f = record.function
        core = f.call("i32", symbol("sched_getcpu")).cast("zext", "i64") % (64 * _MASK_WORDS)
        others = f.allocate("i64", _MASK_WORDS)
        with f.loop(0, _MASK_WORDS) as i:
            others[i] = record[i]
        others[core >> 6] &= (f.constant(1) << (core & 63)) ^ -1
        _allow(record, others)


def lift_bar(record: Value) -> None:
    if _APPLIES:
        _allow(record, record)


def _allow(record: Value, cores: Value) -> None:
    f, thread = record.function, record[_MASK_WORDS]
    with f.when(thread.differs(0)):
        f.call("i32", symbol("pthread_setaffinity_np"), thread, 8 * _MASK_WORDS, cores)
