"""The native runtime that all kernels share: launcher, thread pool, allocator and call replay.

It is written as LLVM IR and compiled on first use, because a call through ctypes would cost
several times as much as a small kernel. Like a C extension, it uses only the documented C
interfaces of CPython and NumPy, and it does not rely on the GIL for its own state.
"""
