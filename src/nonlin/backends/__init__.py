"""One for each kind of device: it compiles programs, allocates arrays and launches kernels."""
