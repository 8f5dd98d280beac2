"""Fast, accurate activation functions: one NumPy formula, fused forward and backward kernels."""

from importlib import import_module
from typing import TYPE_CHECKING

from nonlin.backends.cpu.runtime.loader import cached_memory as cached_memory
from nonlin.backends.cpu.runtime.loader import get_num_threads as get_num_threads
from nonlin.backends.cpu.runtime.loader import release_memory as release_memory
from nonlin.backends.cpu.runtime.loader import set_memory_limit as set_memory_limit
from nonlin.backends.cpu.runtime.loader import set_num_threads as set_num_threads
from nonlin.engine.summary import Stats as Stats
from nonlin.engine.summary import stats as stats
from nonlin.expr.graph import FormulaError as FormulaError
from nonlin.functions.activation import Activation as Activation
from nonlin.functions.authoring import activation as activation
from nonlin.functions.builtin import *  # noqa: F403
from nonlin.functions.check import check as check
from nonlin.functions.dropout import dropout as dropout
from nonlin.functions.fused import FusedBlock as FusedBlock
from nonlin.functions.fused import fused as fused
from nonlin.functions.gates import gated as gated
from nonlin.functions.gumbel import gumbel_softmax as gumbel_softmax
from nonlin.functions.noisy import alpha_dropout as alpha_dropout
from nonlin.functions.noisy import rrelu as rrelu
from nonlin.functions.registry import get as get
from nonlin.functions.registry import names as names
from nonlin.functions.registry import register as register
from nonlin.functions.stop_gradient import stop_gradient as stop_gradient

__version__ = "0.1.0"

# A function is pickled by its module's name, and only this module's is stable.
dropout.__module__ = stats.__module__ = __name__

if TYPE_CHECKING:
    from nonlin.backends.webgpu.array import DeviceArray as DeviceArray
    from nonlin.exporting.api import export as export
    from nonlin.functions.placement import devices as devices
    from nonlin.functions.placement import to_device as to_device
    from nonlin.functions.quantization import Quantized as Quantized
    from nonlin.functions.quantization import quantize as quantize
else:
    # Most programs use none of these, so their modules load on first use.
    _LAZY = {
        "DeviceArray": "backends.webgpu.array",
        "export": "exporting.api",
        "devices": "functions.placement",
        "to_device": "functions.placement",
        "Quantized": "functions.quantization",
        "quantize": "functions.quantization",
    }

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'nonlin' has no attribute {name!r}")
        return getattr(import_module(f"nonlin.{_LAZY[name]}"), name)

    def __dir__():
        return [*globals(), *_LAZY]
