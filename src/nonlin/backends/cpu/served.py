"""Base classes whose instances CPython calls through the runtime, without a Python frame.

Their `__call__` stays a Python method, which `torch.compile` can trace and `help` can show. After
`_serve`, native code sees each call first, and leaves to `__call__` those that it cannot serve.
"""

from __future__ import annotations

import ctypes
import sys
from typing import TYPE_CHECKING, Any

from nonlin.backends.cpu.runtime.abi import forever, python_function
from nonlin.backends.cpu.runtime.loader import runtime
from nonlin.backends.cpu.runtime.replay import Served as Field

_IS_BASE, _HAS_VECTORCALL, _BINDS_LIKE_A_FUNCTION = 1 << 10, 1 << 11, 1 << 17
_CACHED = 1 << 19  # a flag that comes and goes
_VECTORCALL_OFFSET, _FLAGS = 5, 19  # words of a PyTypeObject, after the header of every object


class _Specification(ctypes.Structure):
    """PyType_Spec."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        *((name, ctypes.c_int) for name in ("basicsize", "itemsize", "flags")),
        ("slots", ctypes.c_void_p),
    )


def _with_a_raw_word() -> Any:
    """A class whose instances have room for a pointer that is no Python object."""
    no_slots = forever((ctypes.c_int64 * 2)())
    name, size = b"nonlin.backends.cpu.served._Raw", 8 * (Field.VECTORCALL + 1)
    specification = forever(_Specification(name, size, 0, _IS_BASE, ctypes.addressof(no_slots)))
    make = python_function("PyType_FromSpec", ctypes.py_object, ctypes.c_void_p)
    return make(ctypes.addressof(specification))


if TYPE_CHECKING:
    _Raw = object
else:
    _Raw = _with_a_raw_word()


def _word(owner: object, offset: int) -> ctypes.c_uint64:
    return ctypes.c_uint64.from_address(id(owner) + offset)


def _divert(instance: object, vectorcall: int, wanted: int) -> None:
    """A class statement cannot ask for these flags."""
    kind, header = type(instance), object.__basicsize__
    if kind.__flags__ & wanted != wanted:
        flags = _word(kind, header + 8 * _FLAGS)
        if (flags.value ^ kind.__flags__) & ~_CACHED:
            raise RuntimeError("nonlin does not know how this Python lays out its classes")
        _word(kind, header + 8 * _VECTORCALL_OFFSET).value = 8 * Field.VECTORCALL
        flags.value |= wanted
    _word(instance, 8 * Field.VECTORCALL).value = vectorcall


class Served(_Raw):
    """Serves the calls that its plans or its records fit. `native/replay.py` describes both."""

    # Native code reads the slots. `torch.compile` would lose them from an object that it makes.
    __slots__ = ("__dict__", "_served_plans", "_served_records")

    def __init__(self) -> None:
        self._plans: dict[Any, bytes] = {}
        self._records: dict[Any, tuple[Any, ...]] = {}

    def _serve(self) -> None:
        self._served_plans, self._served_records = self._plans, self._records
        _divert(self, runtime().serve, _HAS_VECTORCALL)


class ServedMethod(_Raw):
    """Serves the calls for which its first argument's `attribute` gives a result, and not None."""

    __slots__ = ("_attribute", "_is_served")

    def __init__(self, attribute: str) -> None:
        self._attribute, self._is_served = sys.intern(attribute), False

    def _serve(self) -> None:
        if not self._is_served:
            _divert(self, runtime().serve_method, _HAS_VECTORCALL | _BINDS_LIKE_A_FUNCTION)
            self._is_served = True
