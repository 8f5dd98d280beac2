"""Compiles the runtime, and holds its settings: the thread count and the memory limit."""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from nonlin import system
from nonlin.backends.cpu.jit import Compiled, host_isa
from nonlin.backends.cpu.runtime import entries
from nonlin.backends.cpu.runtime.abi import MAX_THREADS, Builtin, forever, shared_words
from nonlin.backends.cpu.runtime.allocator import AllocatorWriter, FreeList, recycling_context
from nonlin.backends.cpu.runtime.pool import Pool, PoolWriter
from nonlin.codegen.llvm.builder import Module
from nonlin.codegen.llvm.isa import Isa

DEFAULT_MEMORY_LIMIT = 512 * 2**20

_pool, _free_list, _locator = shared_words(Pool.SIZE), shared_words(FreeList.SIZE), shared_words(1)
LOCATOR = ctypes.addressof(_locator)


class Runtime(NamedTuple):
    """The compiled runtime. `entries.py` and `allocator.py` describe its functions."""

    code: Compiled
    trim: Callable[[int, int], None]
    launch: Callable[..., None]
    flat: Callable[..., Any]
    empty: Callable[..., Any]


def runtime_source(isa: Isa) -> str:
    """Return the runtime's IR, which holds addresses in this process."""
    module = Module()
    execute = PoolWriter(module, isa, ctypes.addressof(_pool)).execute
    AllocatorWriter(module)
    new_array = entries.write_new_array(module, ctypes.addressof(_free_list))
    entries.write_launch(module, execute, LOCATOR)
    entries.write_flat(module, execute, new_array)
    return str(module)


@cache
def runtime() -> Runtime:
    """Compile the runtime. Two threads that race here get two copies, which share one state."""
    code = forever(Compiled(runtime_source(host_isa()), host_isa(), quick=True))
    context = recycling_context(code, ctypes.addressof(_free_list))
    _free_list[FreeList.CONTEXT] = id(forever(context))
    trim = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(code.address("pool_trim"))
    builtins = [Builtin(name, code.address(name)).bound() for name in Runtime._fields[2:]]
    return Runtime(code, trim, *builtins)


def accept_tensors(locator: int) -> None:
    """Let plans take tensors as operands. `locator` is a C function that finds one's data."""
    _locator[0] = locator


def accept_openmp(thread_count: Callable[[], int], thread_number: int) -> None:
    """Describe a library's OpenMP threads, before any plan is given an `omp_parallel`.

    `thread_count()` is the most threads that the library allows the calling thread. `thread_number`
    is the address of its `omp_get_thread_num`, or 0 if its threads cannot be borrowed.
    """
    _pool[Pool.OPENMP_COUNT], _pool[Pool.OPENMP_NUMBER] = id(forever(thread_count)), thread_number


def set_num_threads(count: int) -> None:
    """Set the most threads that one call may use, including the caller's.

    The default is OMP_NUM_THREADS if that is set. Otherwise it is the number of CPUs that the
    process may use, given its affinity and its container's quota. A call on tensors also keeps
    within `torch.get_num_threads()`. Results do not depend on the thread count.
    """
    _pool[Pool.THREADS] = min(_whole_number("count", count, 1), MAX_THREADS)


def get_num_threads() -> int:
    """Return the most threads that one call may use."""
    return int(_pool[Pool.THREADS])


def set_memory_limit(nbytes: int) -> None:
    """Limit how much memory of freed results is kept for reuse. The default is 512 MiB.

    A large tensor in recycled memory cannot be resized in place. With a limit of 0, every tensor
    comes from PyTorch's own allocator.
    """
    _free_list[FreeList.LIMIT] = min(_whole_number("nbytes", nbytes, 0), 2**62)
    _trim(memory_limit())


def memory_limit() -> int:
    """Return the limit that `set_memory_limit` set."""
    return int(_free_list[FreeList.LIMIT])


def cached_memory() -> int:
    """Return how many bytes of freed results are kept for reuse."""
    return int(_free_list[FreeList.HELD])


def release_memory() -> None:
    """Free all memory that is kept for reuse."""
    _trim(0)


def _trim(keep: int) -> None:
    if cached_memory() > keep:
        runtime().trim(ctypes.addressof(_free_list), keep)


def _whole_number(name: str, value: int, least: int) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def _default_threads() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(requested) if requested.isdecimal() and int(requested) else system.usable_cpus()


def _forget_threads() -> None:
    """A child of `fork` has none of our workers, nor OpenMP's. It starts ours anew when needed."""
    start = Pool.OPENMP_NUMBER
    ctypes.memset(ctypes.addressof(_pool) + 8 * start, 0, 8 * (Pool.SIZE - start))


set_num_threads(_default_threads())
set_memory_limit(DEFAULT_MEMORY_LIMIT)
system.at_fork(after_in_child=_forget_threads)

with suppress(ImportError, AttributeError):  # it is optional, and takes controllers from 3.2 on
    import threadpoolctl

    class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
        """Shows our pool to threadpoolctl, which knows a pool by a loaded library: here LLVM."""

        user_api = internal_api = "nonlin"
        filename_prefixes = ("libllvmlite", "llvmlite")
        get_num_threads = staticmethod(get_num_threads)

        def set_num_threads(self, count: int) -> None:
            set_num_threads(count if count > 0 else _default_threads())

        def get_version(self) -> None:
            return None

    threadpoolctl.register(_Controller)
