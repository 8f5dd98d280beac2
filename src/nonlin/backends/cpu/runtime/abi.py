"""What the runtime knows of the C library, CPython and NumPy, and its own records."""

import ctypes
from enum import IntEnum
from typing import Any

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

MAX_OPERANDS = 256
SHARED_BYTES = 32 * 1024  # between the passes of a plan
MAX_THREADS = 256
OBJECT_WORDS = object.__basicsize__ // 8


class PlanField(IntEnum):
    """A plan is these words, and then five lists.

    They are each axis's extent, its tile size, each operand's offset, its step from task to task,
    and the operands' strides, axis by axis. The innermost axis comes first.
    """

    KERNEL = 0
    OPERANDS = 1
    AXES = 2
    MAX_TASKS = 3
    PICOSECONDS = 4  # for one element
    STREAM_FROM = 5  # elements
    FLAT_INPUTS = 6
    PASSES = 7  # over 1: the last two operands are the pass's number, and memory that all share
    LINEAR = 8  # not 0: there is one row, which the kernel may take in pieces of any length
    HEADER = 9


class ArrayField(IntEnum):
    """Words of NumPy's PyArrayObject, whose layout is part of its stable ABI."""

    DATA = OBJECT_WORDS
    TYPE = DATA - 1
    NDIM = DATA + 1  # 32 bits
    SHAPE = DATA + 2
    STRIDES = DATA + 3
    DTYPE = DATA + 5
    FLAGS = DATA + 6  # 32 bits
    HANDLER = DATA + 9


C_ORDER, F_ORDER, OWNS_DATA, WRITEABLE = 0x1, 0x2, 0x4, 0x400

_PROCESS = ctypes.PyDLL(None)
_NUMPY_SLOTS = {"Return": 76, "NewFromDescr": 94, "DefaultHandler": 306}


def symbol(name: str) -> int:
    """The address of a function of CPython or of the C library."""
    return ctypes.cast(_PROCESS[name], ctypes.c_void_p).value or 0


def python_function(name: str, returns: Any, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *types)(symbol(name))


def forever(value: Any) -> Any:
    """Workers and arrays outlive the interpreter's clean-up, so what they use is never freed."""
    python_function("Py_IncRef", None, ctypes.py_object)(value)
    return value


def capsule_pointer(capsule: object, name: bytes | None) -> int:
    read = python_function(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    )
    return int(read(capsule, name))


def word_at(address: int, index: int = 0) -> int:
    return ctypes.c_uint64.from_address(address + 8 * index).value


def numpy_symbol(name: str) -> int:
    return word_at(capsule_pointer(_multiarray_umath._ARRAY_API, None), _NUMPY_SLOTS[name])
