"""The binary interfaces that the runtime uses: CPython's, NumPy's, and the layout of a plan."""

import ctypes
from enum import IntEnum
from typing import Any

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

MAX_OPERANDS = 256
SHARED_BYTES = 32 * 1024  # scratch memory that the passes of a plan share
MAX_THREADS = 256

_OBJECT_WORDS = object.__basicsize__ // 8
TYPE = _OBJECT_WORDS - 1  # the word of a PyObject that `Py_TYPE` reads
_FASTCALL = 0x80


class PlanField(IntEnum):
    """The 64-bit words at the start of a plan. Five lists follow them.

    The lists hold each axis's extent, its tile size, each operand's offset, its step from task to
    task, and the operands' strides, axis by axis. The innermost axis comes first.
    """

    KERNEL = 0
    OPERANDS = 1
    AXES = 2
    MAX_TASKS = 3
    PICOSECONDS = 4  # the estimated cost of one element
    STREAM_FROM = 5  # the number of elements from which stores are non-temporal
    FLAT_INPUTS = 6  # how many arrays `flat` takes, in a plan that was made for it
    PASSES = 7  # if over 1, the last two operands are the pass's number and the scratch memory
    LINEAR = 8  # if not 0, there is one row, which the kernel may take in pieces of any length
    HEADER = 9


class ArrayField(IntEnum):
    """The words of a PyArrayObject that NumPy's accessors, such as `PyArray_DATA`, read."""

    DATA = _OBJECT_WORDS
    NDIM = DATA + 1  # 32 bits
    SHAPE = DATA + 2
    STRIDES = DATA + 3
    DTYPE = DATA + 5
    FLAGS = DATA + 6  # 32 bits


C_ORDER, F_ORDER, WRITEABLE = 0x1, 0x2, 0x400

# Positions in NumPy's table of C functions, which its ABI fixes.
_NUMPY_API = {
    "PyArray_NewFromDescr": 94,
    "PyDataMem_SetHandler": 304,
    "PyDataMem_DefaultHandler": 306,
}


def symbol(name: str) -> int:
    """Return the address of an entry of CPython's or NumPy's C interface."""
    if name in _NUMPY_API:
        return word_at(capsule_pointer(_multiarray_umath._ARRAY_API, None), _NUMPY_API[name])
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def python_function(name: str, returns: Any, *types: Any) -> Any:
    """Return such an entry as a function that Python can call."""
    return ctypes.PYFUNCTYPE(returns, *types)(symbol(name))


class Builtin:
    """A native function in CPython's METH_FASTCALL convention, as `objects.entry` starts one."""

    def __init__(self, name: str, address: int) -> None:
        text = forever(ctypes.create_string_buffer(name.encode()))
        self._definition = forever(
            (ctypes.c_uint64 * 4)(ctypes.addressof(text), address, _FASTCALL, 0)
        )
        types = ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        self._new = python_function("PyCFunction_NewEx", ctypes.py_object, *types)

    def bound(self, state: object = None) -> Any:
        """Return a Python function that hands `state` to the native one with each call."""
        return self._new(self._definition, state, None)


def forever(value: Any) -> Any:
    """Never free `value`. Worker threads and arrays can outlive the interpreter's clean-up."""
    python_function("Py_IncRef", None, ctypes.py_object)(value)
    return value


def capsule_pointer(capsule: object, name: bytes | None) -> int:
    types = ctypes.py_object, ctypes.c_char_p
    return int(python_function("PyCapsule_GetPointer", ctypes.c_void_p, *types)(capsule, name))


def word_at(address: int, index: int = 0) -> int:
    return ctypes.c_uint64.from_address(address + 8 * index).value


def shared_words(count: int) -> Any:
    """Return zeroed words for the runtime's state, which start on a cache line."""
    block = forever(ctypes.create_string_buffer(8 * count + 128))
    return (ctypes.c_int64 * count).from_buffer(block, -ctypes.addressof(block) % 128)
