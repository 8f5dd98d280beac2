"""Borrows PyTorch's OpenMP threads. They spin after its operators, and would starve ours."""

import ctypes
import os
from functools import cache
from pathlib import Path

import torch

from nonlin.backends.cpu.runtime.loader import accept_openmp

_FORKED_WITHOUT_EXEC = 0x40  # in the flags of /proc/self/stat
_STATUS = Path("/proc/self/stat")


def omp_parallel() -> int:
    """The address of `GOMP_parallel`, or 0 for our own pool."""
    address, forked = _openmp()
    return 0 if forked and torch.get_num_threads() > 1 else address


def is_forked() -> bool:
    return _openmp()[1]


@cache
def _openmp() -> tuple[int, bool]:
    """A team hangs after `fork`. That may have come before our import, so the kernel is asked."""
    if not _STATUS.exists():
        return 0, False
    flags = int(_STATUS.read_bytes().rpartition(b")")[2].split()[6])
    library = ctypes.CDLL(torch._C.__file__)
    parallel, number = (
        ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0
        for name in ("GOMP_parallel", "omp_get_thread_num")
    )
    accept_openmp(number)
    return parallel, bool(flags & _FORKED_WITHOUT_EXEC)


os.register_at_fork(after_in_child=_openmp.cache_clear)
