"""One printer for C, CUDA, GLSL ES and WGSL."""
