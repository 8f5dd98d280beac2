"""Emits the runtime's calls to the operating system: the clock, threads, and their affinity."""

import ctypes

from nonlin import system
from nonlin.codegen.llvm.builder import Function, Value, Word
from nonlin.codegen.llvm.isa import Isa

SPIN_BEFORE_YIELDING = 20_000  # nanoseconds


def now(f: Function) -> Value:
    """Read a monotonic clock, in nanoseconds."""
    time = f.allocate("i64", 2)
    if not system.WINDOWS:
        _call(f, "clock_gettime", system.CLOCK, time)
        return time[0] * 10**9 + time[1]
    rate = ctypes.c_int64()
    read_rate = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    read_rate(system.c_function("QueryPerformanceFrequency"))(ctypes.byref(rate))
    _call(f, "QueryPerformanceCounter", time)
    return time[0] // rate.value * 10**9 + time[0] % rate.value * 10**9 // rate.value


def yield_core(f: Function) -> None:
    """Let any other thread that is waiting for this core run."""
    _call(f, "SwitchToThread" if system.WINDOWS else "sched_yield")


def pause(f: Function, isa: Isa, since: Value) -> Value:
    """Emit one turn of a spin-wait that began at the time `since`. Return how long it has been."""
    x86 = isa.architecture == "x86_64"
    f.call("void", *(["x86.sse2.pause"] if x86 else ["aarch64.hint", f.constant(1, "i32")]))
    waited = now(f) - since
    with f.when(waited > SPIN_BEFORE_YIELDING):
        yield_core(f)
    return waited


def start_thread(f: Function, body: Function, argument: Value) -> None:
    """Start a thread with the system's default stack, whatever `threading.stack_size` says."""
    if system.WINDOWS:
        _call(f, "CreateThread", 0, 0, f.reference(body), argument, 0, 0)
    else:
        _call(f, "pthread_create", f.allocate("i64"), 0, f.reference(body), argument)


class Affinity:
    """Keeps a waking worker off the core of the thread that wakes it.

    When every core looks busy, as it does while a BLAS worker spins, Linux wakes a thread on its
    waker's core, where it gains nothing. So the waker removes that core from the worker's affinity,
    and the worker restores it. `state` points to `WORDS` words that belong to the worker.
    """

    _MASK_WORDS = 16  # a cpu_set_t, which holds the worker's own affinity
    _THREAD, _NARROWED, WORDS = range(_MASK_WORDS, _MASK_WORDS + 3)

    def __init__(self, state: Value) -> None:
        self._state, self._f = state, state.function

    def note_thread(self) -> None:
        """For the worker, when it starts."""
        if system.LINUX:
            self._state[self._THREAD] = _call(self._f, "pthread_self", returns="i64")

    def exclude_this_core(self) -> None:
        """For the waker. It reads the affinity anew, since the user may have pinned the worker.

        Linux refuses an empty set, so a worker with a single core keeps it.
        """
        if not system.LINUX:
            return
        f, state = self._f, self._state
        state[self._NARROWED] = 0
        with f.when(self._succeeds("pthread_getaffinity_np", state)):
            core = _call(f, "sched_getcpu").cast("zext", "i64") % (64 * self._MASK_WORDS)
            others = f.allocate("i64", self._MASK_WORDS)
            with f.loop(0, self._MASK_WORDS) as i:
                others[i] = state[i]
            others[core >> 6] &= (f.constant(1) << (core & 63)) ^ -1
            narrowed = self._succeeds("pthread_setaffinity_np", others)
            state[self._NARROWED] = narrowed.cast("zext", "i64")

    def restore(self) -> None:
        """For the worker, once it is awake."""
        if system.LINUX:
            with self._f.when(self._state[self._NARROWED].differs(0)):
                self._succeeds("pthread_setaffinity_np", self._state)

    def _succeeds(self, name: str, cores: Value) -> Value:
        thread = self._state[self._THREAD]
        return _call(self._f, name, thread, 8 * self._MASK_WORDS, cores).equals(0)


def _call(f: Function, name: str, *args: Word, returns: str = "i32") -> Value:
    return f.call(returns, system.c_function(name), *args)
