"""A NumPy memory handler that keeps freed results for reuse.

A fresh page costs more to fault in than a kernel takes to fill it. NumPy frees through the handler
only when the owning array and all its views are gone, and always with the GIL held.
"""

import ctypes
from enum import IntEnum

from nonlin.backends.cpu.runtime.abi import capsule_pointer, numpy_symbol, symbol, word_at
from nonlin.codegen.llvm.builder import Function, Module, Value

POOLED_FROM = 32 * 1024  # bytes
_SLOTS = 64
_PAGE = 4096  # blocks start on one, so that stores do not alias the loads just ahead of them
_BASE, _CAPACITY = -1, -2  # words in front of a block


class Cache(IntEnum):
    LIMIT = 0  # bytes
    HELD = 1
    COUNT = 2
    HANDLER = 3  # the capsule
    BLOCKS = 4  # oldest first
    SIZE = BLOCKS + _SLOTS


class Handler(ctypes.Structure):
    """PyDataMem_Handler."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


class AllocatorWriter:
    """Writes `trim(bytes)` and the handler's functions, whose context is the cache."""

    def __init__(self, module: Module) -> None:
        capsule = ctypes.cast(word_at(numpy_symbol("DefaultHandler")), ctypes.py_object).value
        self._numpy = Handler.from_address(capsule_pointer(capsule, b"mem_handler"))
        self._module = module
        self._trim = self._write_trim()
        self.malloc, self._free = self._write_malloc(), self._write_free()
        self._write_calloc()
        self._write_realloc()

    def _write_trim(self) -> Function:
        f = self._module.function("cache_trim", "void", "i64", "i64")
        cache, keep = f.arguments
        with f.repeat() as stop_if:
            stop_if((cache[Cache.HELD] <= keep) & (cache[Cache.COUNT] < _SLOTS))
            self._release(_take(cache, f.constant(0)))
        return f

    def _release(self, block: Value) -> None:
        numpy = self._numpy
        size = block[_CAPACITY] + _PAGE + 16
        block.function.call("void", numpy.free, numpy.context or 0, block[_BASE], size)

    def _write_malloc(self) -> Function:
        f = self._module.function("cache_malloc", "i64", "i64", "i64")
        cache, size = f.arguments
        count = cache[Cache.COUNT]
        with f.loop(0, count) as age:
            slot = count - 1 - age
            spare = cache[slot + Cache.BLOCKS][_CAPACITY] - size
            with f.when((spare >= 0) & (spare <= size >> 2)):
                f.leave(_take(cache, slot))
        with f.loop(0, 2):
            base = f.call("i64", self._numpy.malloc, self._numpy.context or 0, size + _PAGE + 16)
            with f.when(base.differs(0)):
                block = (base + _PAGE + 15) & -_PAGE
                block[_BASE], block[_CAPACITY] = base, size
                f.leave(block)
            f.call("void", self._trim, cache, 0)
        f.leave(0)
        return f

    def _write_free(self) -> Function:
        f = self._module.function("cache_free", "void", "i64", "i64", "i64")
        cache, block, _ = f.arguments
        with f.when(block.equals(0)):
            f.leave()
        room = cache[Cache.LIMIT] - block[_CAPACITY]
        with f.when(room < 0):
            self._release(block)
            f.leave()
        f.call("void", self._trim, cache, room)
        cache[cache[Cache.COUNT] + Cache.BLOCKS] = block
        cache[Cache.COUNT] += 1
        cache[Cache.HELD] += block[_CAPACITY]
        return f

    def _write_calloc(self) -> None:
        f = self._module.function("cache_calloc", "i64", "i64", "i64", "i64")
        cache, count, size = f.arguments
        block = f.call("i64", self.malloc, cache, count * size)
        with f.when(block.differs(0)):
            f.call("i64", symbol("memset"), block, 0, count * size)
        f.leave(block)

    def _write_realloc(self) -> None:
        f = self._module.function("cache_realloc", "i64", "i64", "i64", "i64")
        cache, old, size = f.arguments
        block = f.call("i64", self.malloc, cache, size)
        with f.when(block.differs(0) & old.differs(0)):
            f.call("i64", symbol("memcpy"), block, old, f.smaller(size, old[_CAPACITY]))
            f.call("void", self._free, cache, old, 0)
        f.leave(block)


def _take(cache: Value, slot: Value) -> Value:
    blocks = cache.word(Cache.BLOCKS)
    block = blocks[slot]
    cache[Cache.COUNT] -= 1
    cache[Cache.HELD] -= block[_CAPACITY]
    with cache.function.loop(slot, cache[Cache.COUNT]) as i:
        blocks[i] = blocks[i + 1]
    return block
