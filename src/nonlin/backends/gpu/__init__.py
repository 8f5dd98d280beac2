"""What WebGPU and CUDA share: views of device memory, and plans of launches over them."""
