"""Loads the native runtime, and holds its settings: the thread count and the memory cache."""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from nonlin.backends.cpu.jit import Compiled, host_isa
from nonlin.backends.cpu.runtime import entries
from nonlin.backends.cpu.runtime.abi import MAX_THREADS, forever, python_function
from nonlin.backends.cpu.runtime.allocator import AllocatorWriter, Cache, Handler
from nonlin.backends.cpu.runtime.keys import write_key
from nonlin.backends.cpu.runtime.pool import Pool, PoolWriter
from nonlin.backends.cpu.runtime.replay import write_serve, write_serve_method
from nonlin.codegen.llvm.builder import Module

DEFAULT_MEMORY_LIMIT = 512 * 2**20
_FAST_CALL = 0x82  # with keywords

# For the types of other libraries' arrays: see `native/keys.py`.
PROBES: dict[type, tuple[Callable[..., Any], ...]] = forever({})


class Runtime(NamedTuple):
    """The package `native` describes these."""

    serve: int
    serve_method: int
    trim: Callable[[int, int], None]
    launch: Callable[..., None]
    flat: Callable[..., Any]
    empty: Callable[..., Any]
    apart: Callable[..., bool]
    key: Callable[..., bytes | None]


def _words(count: int) -> Any:
    """Zeroed words that start on a cache line."""
    block = forever(ctypes.create_string_buffer(8 * count + 128))
    return (ctypes.c_int64 * count).from_buffer(block, -ctypes.addressof(block) % 128)


_pool, _cache, _locator = _words(Pool.SIZE), _words(Cache.SIZE), _words(1)


@cache
def runtime() -> Runtime:
    module, isa, cache = Module(), host_isa(), ctypes.addressof(_cache)
    execute = PoolWriter(module, isa, ctypes.addressof(_pool)).execute
    new_array = entries.write_new_array(module, AllocatorWriter(module).malloc, cache)
    entries.write_launch(module, execute, ctypes.addressof(_locator))
    entries.write_apart(module, ctypes.addressof(_locator))
    flat = entries.write_flat(module, execute, new_array)
    write_serve(module, flat, write_key(module, id(PROBES)))
    write_serve_method(module)
    code = forever(Compiled(str(module), isa, quick=True))
    _cache[Cache.HANDLER] = id(forever(_memory_handler(code)))
    trim = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(code.address("cache_trim"))
    builtins = [_builtin(name, code.address(name)) for name in Runtime._fields[3:]]
    return Runtime(code.address("serve"), code.address("serve_method"), trim, *builtins)


def _builtin(name: str, address: int) -> Any:
    text = forever(ctypes.create_string_buffer(name.encode()))
    definition = forever((ctypes.c_uint64 * 4)(ctypes.addressof(text), address, _FAST_CALL, 0))
    make = python_function("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
    return make(definition, None, None)


def _memory_handler(code: Compiled) -> object:
    functions = [code.address(f"cache_{name}") for name in ("malloc", "calloc", "realloc", "free")]
    handler = forever(Handler(b"nonlin", 1, ctypes.addressof(_cache), *functions))
    make = python_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
    return make(ctypes.addressof(handler), forever(b"mem_handler"), None)


def accept_tensors(locator: int) -> None:
    """Let plans take tensors as operands. `locator` is a C function that gives one's data."""
    _locator[0] = locator


def accept_openmp(thread_number: int) -> None:
    """Call this with the host's `omp_get_thread_num`, before a plan borrows its threads."""
    _pool[Pool.HOST_NUMBER] = thread_number


def set_num_threads(count: int) -> None:
    """Set the most threads that one call may use, the caller's included."""
    _pool[Pool.THREADS] = min(_whole_number("count", count, 1), MAX_THREADS)


def get_num_threads() -> int:
    """The most threads that one call may use."""
    return int(_pool[Pool.THREADS])


def set_memory_limit(nbytes: int) -> None:
    """Cap the memory of freed results that is kept for reuse. The default is 512 MiB."""
    _cache[Cache.LIMIT] = min(_whole_number("nbytes", nbytes, 0), 2**62)
    _trim(_cache[Cache.LIMIT])


def memory_limit() -> int:
    return int(_cache[Cache.LIMIT])


def cached_memory() -> int:
    """The bytes of freed results that are kept for reuse."""
    return int(_cache[Cache.HELD])


def release_memory() -> None:
    """Give back all memory that is kept for reuse."""
    _trim(0)


def _trim(keep: int) -> None:
    if cached_memory() > keep:
        runtime().trim(ctypes.addressof(_cache), keep)


def _whole_number(name: str, value: int, least: int) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def _default_threads() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested):
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _forget_workers() -> None:
    """A child of `fork` has none. It starts its own when it needs them."""
    ctypes.memset(ctypes.addressof(_pool) + 8 * Pool.TAKEN, 0, 8 * (Pool.SIZE - Pool.TAKEN))


set_num_threads(_default_threads())
set_memory_limit(DEFAULT_MEMORY_LIMIT)
os.register_at_fork(after_in_child=_forget_workers)
