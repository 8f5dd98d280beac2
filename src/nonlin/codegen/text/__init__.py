"""Prints expressions as source text in C, CUDA, GLSL ES and WGSL."""
