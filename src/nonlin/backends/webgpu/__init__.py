"""WebGPU, through wgpu: Vulkan, Metal, Direct3D and OpenGL."""
