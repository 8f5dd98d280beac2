"""Borrows PyTorch's OpenMP threads, which spin after its operators and would starve our own."""

import ctypes

import torch

from nonlin import system
from nonlin.backends.cpu.runtime.loader import accept_openmp
from nonlin.backends.cpu.runtime.pool import NO_OPENMP
from nonlin.interop.torch import private


def _openmp_function(name: str) -> int:
    """Find a function as the dynamic linker does for PyTorch, so that a preloaded OpenMP wins."""
    if address := system.c_function(name):
        return address
    return system.c_function(name, ctypes.CDLL(private.LIBRARY)) if private.LIBRARY else 0


_PARALLEL = _openmp_function("GOMP_parallel") or NO_OPENMP

# A team hangs in a child of `fork`. The runtime sees later forks itself, but not one before now.
accept_openmp(
    torch.get_num_threads, 0 if system.was_forked() else _openmp_function("omp_get_thread_num")
)


def omp_parallel() -> int:
    """Return the argument with which a plan runs on PyTorch's threads, as far as it can."""
    return _PARALLEL
