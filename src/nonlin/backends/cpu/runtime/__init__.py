"""The runtime that kernels share, written as LLVM IR: launcher, thread pool and allocator.

It is compiled once, on first use. Through ctypes a call would cost several times a small kernel.
"""
