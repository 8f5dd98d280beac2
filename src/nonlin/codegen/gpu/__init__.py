"""The kernels that WebGPU and CUDA devices launch."""
