"""Every built-in function, by its name. tools/write_stub.py gives editors their signatures."""

from nonlin.functions.gates import GATES
from nonlin.functions.losses import CROSS_ENTROPY
from nonlin.functions.maxout import Maxout
from nonlin.functions.norms import NORMS
from nonlin.functions.registry import get, names, register_built_in
from nonlin.functions.segments import SEGMENT_SOFTMAXES
from nonlin.functions.softmax import SOFTMAXES

for _function in (
    *SOFTMAXES.values(),
    CROSS_ENTROPY,
    *NORMS,
    *SEGMENT_SOFTMAXES,
    *GATES,
    Maxout(),
):
    register_built_in(_function)

__all__ = list(names())
globals().update({name: get(name) for name in __all__})
