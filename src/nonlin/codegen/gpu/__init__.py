"""Writes the kernels that WebGPU and CUDA devices launch."""
