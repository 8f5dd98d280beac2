"""What WebGPU and CUDA share: views of device memory, and plans of launches over them.

`Device.run` takes a call through these steps. `planning` or `segments` turns it into jobs. A `Plan`
cuts each job to the device's limits. `scheduling` chooses how threads share a piece, and a `Launch`
binds that piece to a kernel from `codegen.gpu`.
"""
