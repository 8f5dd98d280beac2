"""Fast, accurate activation functions: one NumPy formula, fused forward and backward kernels."""

from nonlin.backends.cpu.runtime import cached_memory as cached_memory
from nonlin.backends.cpu.runtime import get_num_threads as get_num_threads
from nonlin.backends.cpu.runtime import release_memory as release_memory
from nonlin.backends.cpu.runtime import set_memory_limit as set_memory_limit
from nonlin.backends.cpu.runtime import set_num_threads as set_num_threads
from nonlin.expr.graph import FormulaError as FormulaError
from nonlin.functions.activation import Activation as Activation
from nonlin.functions.authoring import activation as activation
from nonlin.functions.builtin import *  # noqa: F403
from nonlin.functions.check import check as check
from nonlin.functions.dropout import dropout as dropout
from nonlin.functions.fused import FusedBlock as FusedBlock
from nonlin.functions.fused import fused as fused
from nonlin.functions.gates import gated as gated
from nonlin.functions.registry import get as get
from nonlin.functions.registry import names as names
from nonlin.functions.registry import register as register
from nonlin.functions.stats import Stats as Stats
from nonlin.functions.stats import stats as stats

__version__ = "0.1.0"
