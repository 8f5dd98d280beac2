"""LLVM IR with explicit vectors, for the CPU."""
