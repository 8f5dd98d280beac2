"""Fast, accurate activation functions: one NumPy formula, fused forward and backward kernels."""

from nonlin.backends.cpu.runtime import (
    cached_memory,
    get_num_threads,
    release_memory,
    set_memory_limit,
    set_num_threads,
)
from nonlin.expr.graph import FormulaError
from nonlin.functions.activation import Activation
from nonlin.functions.authoring import activation
from nonlin.functions.dropout import dropout
from nonlin.functions.fused import FusedBlock, fused
from nonlin.functions.gates import GATES, gated
from nonlin.functions.registry import get, names, register
from nonlin.functions.softmax import SOFTMAXES
from nonlin.functions.stats import Stats, stats

for _function in (*SOFTMAXES, *GATES):
    register(_function)

globals().update({name: get(name) for name in names()})
