"""A NumPy memory handler that keeps freed results for reuse.

A fresh page costs more to fault in than a kernel takes to fill it. NumPy frees through the handler
only when the owning array and all its views are gone, so a recycled block is never shared.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context
from enum import IntEnum

from nonlin.backends.cpu.jit import Compiled
from nonlin.backends.cpu.runtime import os_calls
from nonlin.backends.cpu.runtime.abi import (
    capsule_pointer,
    forever,
    python_function,
    symbol,
    word_at,
)
from nonlin.codegen.llvm.builder import Function, Module, Value

RECYCLED_FROM = 32 * 1024  # bytes
_SLOTS = 64
_PAGE = 4096  # blocks start on one, so that stores do not alias the loads just ahead of them
_BASE, _CAPACITY = -1, -2  # words in front of a block: what NumPy's allocator gave, and the size
_MEMSET, _MEMMOVE = (
    ctypes.cast(function, ctypes.c_void_p).value or 0
    for function in (ctypes.memset, ctypes.memmove)
)


class FreeList(IntEnum):
    """The words of the allocator's state."""

    LIMIT = 0  # the most bytes to keep
    CONTEXT = 1  # a `contextvars.Context` in which NumPy allocates through this handler
    LOCK = 2  # a spin lock, which guards the words below
    HELD = 3  # bytes
    COUNT = 4
    BLOCKS = 5  # oldest first
    SIZE = BLOCKS + _SLOTS


class _Handler(ctypes.Structure):
    """NumPy's PyDataMem_Handler."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


def recycling_context(code: Compiled, free_list: int) -> Context:
    """Return a context in which NumPy allocates through the handler that `code` holds."""
    functions = [code.address(f"pool_{name}") for name in ("malloc", "calloc", "realloc", "free")]
    handler = forever(_Handler(b"nonlin", 1, free_list, *functions))
    new_capsule = python_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
    capsule = new_capsule(ctypes.addressof(handler), forever(b"mem_handler"), None)
    context = Context()
    context.run(python_function("PyDataMem_SetHandler", *[ctypes.py_object] * 2), capsule)
    return context


class AllocatorWriter:
    """Writes the handler's four functions, and `pool_trim(free_list, bytes_to_keep)`."""

    def __init__(self, module: Module) -> None:
        capsule = ctypes.cast(word_at(symbol("PyDataMem_DefaultHandler")), ctypes.py_object).value
        self._numpy = _Handler.from_address(capsule_pointer(capsule, b"mem_handler"))
        self._module = module
        self._trim = self._write_trim()
        self._malloc, self._free = self._write_malloc(), self._write_free()
        self._write_calloc()
        self._write_realloc()

    def _write_trim(self) -> Function:
        f = self._module.function("pool_trim", "void", "i64", "i64")
        state, keep = f.arguments
        with _locked(state):
            self._shrink(state, keep)
        return f

    def _shrink(self, state: Value, keep: Value) -> None:
        """Release the oldest blocks, until at most `keep` bytes are held and a slot is free."""
        f = state.function
        with f.repeat() as stop_if:
            stop_if((state[FreeList.HELD] <= keep) & (state[FreeList.COUNT] < _SLOTS))
            self._release(_take(state, f.constant(0)))

    def _release(self, block: Value) -> None:
        numpy, size = self._numpy, block[_CAPACITY] + _PAGE + 16
        block.function.call("void", numpy.free, numpy.context or 0, block[_BASE], size)

    def _write_malloc(self) -> Function:
        """Take the newest block that is at most a quarter too large, or else ask NumPy."""
        f = self._module.function("pool_malloc", "i64", "i64", "i64")
        state, size = f.arguments
        found = f.variable(0)
        with _locked(state), f.repeat() as stop_if:
            count = state[FreeList.COUNT]
            with f.loop(0, count) as age:
                slot = count - 1 - age
                spare = state[slot + FreeList.BLOCKS][_CAPACITY] - size
                with f.when((spare >= 0) & (spare <= size >> 2)):
                    found.value = _take(state, slot)
                stop_if(found.value.differs(0))
            stop_if(f.constant("true", "i1"))
        with f.when(found.value.differs(0)):
            f.leave(found.value)
        with f.loop(0, 2):  # if memory is short, release what is held and try again
            base = f.call("i64", self._numpy.malloc, self._numpy.context or 0, size + _PAGE + 16)
            with f.when(base.differs(0)):
                block = (base + _PAGE + 15) & -_PAGE
                block[_BASE], block[_CAPACITY] = base, size
                f.leave(block)
            f.call("void", self._trim, state, 0)
        f.leave(0)
        return f

    def _write_free(self) -> Function:
        f = self._module.function("pool_free", "void", "i64", "i64", "i64")
        state, block, _ = f.arguments
        with f.when(block.equals(0)):
            f.leave()
        room = state[FreeList.LIMIT] - block[_CAPACITY]
        with f.when(room < 0):
            self._release(block)
            f.leave()
        with _locked(state):
            self._shrink(state, room)
            state[state[FreeList.COUNT] + FreeList.BLOCKS] = block
            state[FreeList.COUNT] += 1
            state[FreeList.HELD] += block[_CAPACITY]
        return f

    def _write_calloc(self) -> None:
        f = self._module.function("pool_calloc", "i64", "i64", "i64", "i64")
        state, count, size = f.arguments
        block = f.call("i64", self._malloc, state, count * size)
        with f.when(block.differs(0)):
            f.call("i64", _MEMSET, block, 0, count * size)
        f.leave(block)

    def _write_realloc(self) -> None:
        f = self._module.function("pool_realloc", "i64", "i64", "i64", "i64")
        state, old, size = f.arguments
        block = f.call("i64", self._malloc, state, size)
        with f.when(block.differs(0) & old.differs(0)):
            f.call("i64", _MEMMOVE, block, old, f.smaller(size, old[_CAPACITY]))
            f.call("void", self._free, state, old, 0)
        f.leave(block)


@contextmanager
def _locked(state: Value) -> Iterator[None]:
    """Hold the lock. Only free-threaded Python ever finds it taken."""
    f, lock = state.function, state.word(FreeList.LOCK)
    with f.repeat() as stop_if:
        stop_if(lock.atomic("xchg", 1).equals(0))
        os_calls.yield_core(f)
    yield
    lock.publish(0)


def _take(state: Value, slot: Value) -> Value:
    """Remove a block from the list, and return it."""
    blocks = state.word(FreeList.BLOCKS)
    block = blocks[slot]
    state[FreeList.COUNT] -= 1
    state[FreeList.HELD] -= block[_CAPACITY]
    with state.function.loop(slot, state[FreeList.COUNT]) as i:
        blocks[i] = blocks[i + 1]
    return block
