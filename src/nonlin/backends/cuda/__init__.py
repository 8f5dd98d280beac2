"""CUDA, through NVRTC and cuda-core. The memory and the stream are PyTorch's or CuPy's."""
