"""Runs a whole small network as one kernel.

A `Trace` records products and programs on symbolic matrices. A `Kernel` then takes one block of
rows at a time through all of them while the block stays in cache, and shares the blocks between
threads. The package knows nothing of layers or of any array library.

    trace = Trace(np.float32)
    x, w = trace.input(8), trace.shared((8, 64))
    h = trace.rows(64)
    trace.matmul(x, w, h)
    trace.run(gelu_program, [h], [h])
    trace.output(h)
    Kernel(trace)(len(rows), rows, weights, result)
"""

from nonlin.netkernel.kernel import Binding, Kernel
from nonlin.netkernel.operands import ROWS, Rows, Shared, Total, UntraceableError
from nonlin.netkernel.trace import Trace

__all__ = ["ROWS", "Binding", "Kernel", "Rows", "Shared", "Total", "Trace", "UntraceableError"]
